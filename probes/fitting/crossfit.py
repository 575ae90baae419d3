"""Nested cross-validation on many features: for probes, readouts, baselines and transfer tables alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from secondthoughts.probes.features import Feature, fading
from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.fitting.tuning import VIEWS, Blend, TunedRidge, fit_blend, tune_subsets, with_places
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.splits import TooFewTraces

FADES = (16.0, 128.0)
"""The half-lives, in tokens, with which an anchor fades."""
ANCHOR_DAMPING = 1e-4
"""Where the anchor and the others agree at cut 0, their difference is rounding, which a free blend would blow up."""

Key = TypeVar("Key")
Side = str | None
"""The option that positive log-odds stand for in some of the rows, or None for all rows together."""


class CrossFit(Generic[Key]):
    """Ridge fits on many features, tuned and blended without the item groups that they are applied to.

    It learns from the `kept` rows outside the `test` split: from all together, and if `by_side` from each side apart.
    """

    def __init__(
        self, rows: Rows, kept: Bool[np.ndarray, " row"] | bool = True, by_side: bool = True, standardise: bool = True
    ) -> None:
        self.rows, self._standardise = rows, standardise
        self.subsets: dict[Side, np.ndarray] = {None: kept & np.ones(len(rows.targets), bool)}
        if by_side:
            self.subsets.update(rows.sides(kept).items())
        self.fits: dict[Side, dict[Key, TunedRidge]] = {side: {} for side in self.subsets}
        self.anchors: dict[Side, dict[Key, TunedRidge]] = {side: {} for side in self.subsets}

    def add(self, key: Key, chunks: Iterable[Matrix]) -> None:
        """Fits one more feature, whose rows come in chunks that can be read several times."""
        rows, subsets = self.rows, list(self.subsets.values())
        tuned = tune_subsets(chunks, rows.targets, rows.folds, subsets, self._standardise, rows.trace)
        for fits, fit in zip(self.fits.values(), tuned, strict=True):
            fits[key] = fit

    def add_anchor(self, key: Key, states: Matrix) -> None:
        """Fits the targets at cut 0 from a row for each trace. It does nothing unless every trace has that cut.

        The state before any thinking is one token in every trace, and differs so little between them that a fit on all
        cuts passes it over. So it gets fits of its own, which replace the others' estimate there and then fade.
        """
        rows, starts = self.rows, self.rows.positions == 0
        if starts.sum() == len(rows.traces):
            subsets = [subset[starts] for subset in self.subsets.values()]
            tuned = tune_subsets([states], rows.targets[starts], rows.folds[starts], subsets, self._standardise)
            for anchors, fit in zip(self.anchors.values(), tuned, strict=True):
                anchors[key] = fit

    def out_of_fold(self) -> Float[np.ndarray, "row output"]:
        """Returns an estimate for every row, kept or not, from the features so far. A side's rows get its own blend."""
        estimates = np.empty(self.rows.targets.shape)
        for side, learns in self.subsets.items():
            blend, anchor = _blend(self.rows, learns, self.fits[side], self.anchors[side])
            served = slice(None) if side is None else self.rows.answers == side
            estimates[served] = (anchor.total if anchor else blend).out_of_fold[served]
        return estimates


def estimate(rows: Rows, feature: Matrix, standardise: bool = True) -> Float[np.ndarray, "row output"]:
    """Returns the out-of-fold estimates from one feature whose rows are all in memory."""
    fit = CrossFit[str](rows, standardise=standardise)
    fit.add("feature", [feature])
    return fit.out_of_fold()


def fit_features(
    rows: Rows, features: Sequence[Feature], *, by_side: bool = False, anchored: bool = False
) -> CrossFit[Feature]:
    """Returns the fits on these features, from one reading of the residuals.

    If `anchored`, each layer that has a feature for the token itself gets an anchor.
    """
    fit = CrossFit[Feature](rows, by_side=by_side)
    if not features:
        raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
    for feature, spool in feature_rows(rows.traces, rows.cuts, features):
        fit.add(feature, spool)
        if anchored and feature == Feature(feature.layer):
            starts = [chunk[rows.positions[place] == 0] for chunk, place in with_places(spool)]
            fit.add_anchor(feature, np.vstack(starts))
    return fit


def best_feature(fits: Mapping[Feature, TunedRidge], view: int) -> Feature:
    """Returns the feature that does best alone for the first output, in the folds that a view keeps."""
    return min(fits, key=lambda feature: fits[feature].error[view, 0])


def linear_maps(fit: CrossFit[Feature], side: Side = None, layer: int | None = None) -> list[LinearMap]:
    """Returns a side's blend as a map without each fold, and last as one that was fitted on all five.

    With a `layer` they are what they would be had there been just that one.
    """
    fits, anchors = (
        {feature: tuned for feature, tuned in by_side[side].items() if layer in (None, feature.layer)}
        for by_side in (fit.fits, fit.anchors)
    )
    blend, anchor = _blend(fit.rows, fit.subsets[side], fits, anchors)
    maps = [_blended_map(fits, blend, view, fit.subsets[side] & fit.rows.fitted) for view in range(VIEWS)]
    return [_anchored_map(map_, anchors, anchor, view) for view, map_ in enumerate(maps)] if anchor else maps


class _Anchor(NamedTuple):
    first: Blend
    """The blend of the fits at cut 0, with a row for each trace."""
    total: Blend
    """The blend of the others' estimate, then for each fade of `first` and of the opposite of the others' at cut 0."""


def _blend(
    rows: Rows, learns: Bool[np.ndarray, " row"], fits: Mapping[Key, TunedRidge], anchors: Mapping[Key, TunedRidge]
) -> tuple[Blend, _Anchor | None]:
    others = fit_blend([fit.estimates for fit in fits.values()], rows.targets, rows.folds, learns, rows.trace)
    if not anchors:
        return others, None
    starts, estimates = rows.positions == 0, [fit.estimates for fit in anchors.values()]
    first = fit_blend(estimates, rows.targets[starts], rows.folds[starts], learns[starts])
    both = first.estimates[:, rows.trace], -others.estimates[:, starts][:, rows.trace]
    terms = [term * fading(rows.positions, half_life)[:, None] for half_life in FADES for term in both]
    # This blend is not centred, since it is there to set the level.
    total = fit_blend([others.estimates, *terms], rows.targets, rows.folds, learns, damping=ANCHOR_DAMPING)
    return others, _Anchor(first, total)


def _blended_map(
    by_feature: Mapping[Feature, TunedRidge], blend: Blend, view: int, fitted: Bool[np.ndarray, " row"]
) -> LinearMap:
    features, fits, shares = list(by_feature), list(by_feature.values()), blend.shares[view]
    sizes = shares.sum(axis=0) * [fit.estimates[view, fitted].std() for fit in fits]
    used = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(shares.any(axis=0)), 1)]
    weight = np.stack([fits[index].weight[view].T * shares[:, index] for index in used]).astype(np.float32)
    bias = blend.bias[view] + sum(fits[index].bias[view] * shares[:, index] for index in used)
    return LinearMap(tuple(features[index] for index in used), weight, bias)


def _anchored_map(others: LinearMap, fits: Mapping[Feature, TunedRidge], anchor: _Anchor, view: int) -> LinearMap:
    firsts = list(zip(fits.items(), anchor.first.shares[view].T, strict=True))
    first_bias = anchor.first.bias[view] + sum(fit.bias[view] * share for (_, fit), share in firsts)
    scale, *fades = anchor.total.shares[view].T
    terms = {feature: weight * scale for feature, weight in zip(others.features, others.weight, strict=True)}
    offsets = {}
    for half_life, added, removed in zip(FADES, fades[::2], fades[1::2], strict=True):
        parts = [(feature.layer, fit.weight[view].T * share * added) for (feature, fit), share in firsts]
        # At cut 0 every average is the state itself.
        parts += [
            (feature.layer, -weight * removed * (not feature.from_start))
            for feature, weight in zip(others.features, others.weight, strict=True)
        ]
        for layer, weight in [part for part in parts if part[1].any()] or parts[:1]:
            feature = Feature(layer, half_life, start_only=True)
            terms[feature] = terms.get(feature, 0) + weight
        offsets[feature] = first_bias * added - others.bias * removed
    weight, bias = np.stack(list(terms.values())).astype(np.float32), others.bias * scale + anchor.total.bias[view]
    return LinearMap(tuple(terms), weight, bias, np.stack([offsets.get(feature, 0 * bias) for feature in terms]))
