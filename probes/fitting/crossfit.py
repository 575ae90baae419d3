"""Fitting a linear map out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool

from secondthoughts.probes.features import Feature
from secondthoughts.probes.fitting.anchor import FADES, Anchor, fit_starts, has_starts
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.tuning import VIEWS, Blend, Tuned, with_places
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.splits import FOLDS, TooFewTraces
from secondthoughts.probes.targets import Rows


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Ridge fits on many features, tuned and blended without the groups that they are applied to."""

    rows: Rows
    learns: Bool[np.ndarray, " row"]
    """The rows that it is for. All but those of the `test` split have a say."""
    fits: dict[Feature, Tuned]
    firsts: dict[int, Tuned]
    """By layer, the anchor's fits at cut 0, if there is one."""

    @classmethod
    def of(cls, rows: Rows, features: Sequence[Feature]) -> Self:
        return cls.with_sides(rows, features, [])[0]

    @classmethod
    def with_sides(
        cls, rows: Rows, features: Sequence[Feature], sides: Sequence[Bool[np.ndarray, " row"]], anchored: bool = False
    ) -> list[Self]:
        """One on all rows and one for each side, from one reading of the residuals.

        An anchor reads each layer that has a feature for the token itself.
        """
        folds, subsets = rows.folds, [np.ones(len(rows.targets), bool), *sides]
        if not features:
            raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
        results = [cls(rows, learns, {}, {}) for learns in subsets]
        for feature, spool in feature_rows(rows.traces, rows.cuts, features):
            fits = Tuned.with_sides(spool, rows.targets, folds, subsets, traces=rows.trace)
            for result, fit in zip(results, fits, strict=True):
                result.fits[feature] = fit
            if anchored and feature == Feature(feature.layer) and has_starts(rows):
                starts = np.vstack([chunk[rows.positions[place] == 0] for chunk, place in with_places(spool)])
                for result, fit in zip(results, fit_starts(rows, starts, subsets), strict=True):
                    result.firsts[feature.layer] = fit
        return results

    @property
    def groups(self) -> dict[str, int]:
        """Each item group's fold."""
        return self.rows.group_folds

    def only(self, layer: int) -> Self:
        """As it would be, had there been just this layer."""
        fits = {feature: fit for feature, fit in self.fits.items() if feature.layer == layer}
        return replace(self, fits=fits, firsts={own: fit for own, fit in self.firsts.items() if own == layer})

    def without_test(self) -> Self:
        """The same fits, without the rows that are only scored."""
        kept, starts = self.rows.fitted, self.rows.fitted[self.rows.positions == 0]
        fits = {feature: replace(fit, estimates=fit.estimates[:, kept]) for feature, fit in self.fits.items()}
        firsts = {layer: replace(fit, estimates=fit.estimates[:, starts]) for layer, fit in self.firsts.items()}
        return replace(self, rows=self.rows.only(kept), learns=self.learns[kept], fits=fits, firsts=firsts)

    @cached_property
    def _blend(self) -> Blend:
        estimates, rows = [fit.estimates for fit in self.fits.values()], self.rows
        return Blend.of(estimates, rows.targets, rows.folds, self.learns, rows.trace)

    @cached_property
    def _anchor(self) -> Anchor:
        return Anchor.of(self.rows, self._blend, list(self.firsts.values()), self.learns)

    @property
    def blend(self) -> Blend:
        return self._anchor.blend if self.firsts else self._blend

    @cached_property
    def maps(self) -> list[LinearMap]:
        """One without each fold, and last the one that was fitted on all five."""
        return [self._anchored(view) if self.firsts else self._blended(view) for view in range(VIEWS)]

    def _blended(self, view: int) -> LinearMap:
        features, fits, shares = list(self.fits), list(self.fits.values()), self._blend.shares[view]
        fitted = self.learns & self.rows.fitted
        sizes = shares.sum(axis=0) * [fit.estimates[view, fitted].std() for fit in fits]
        used = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(shares.any(axis=0)), 1)]
        weight = np.stack([fits[index].weight[view].T * shares[:, index] for index in used]).astype(np.float32)
        bias = self._blend.bias[view] + sum(fits[index].bias[view] * shares[:, index] for index in used)
        return LinearMap(tuple(features[index] for index in used), weight, bias)

    def _anchored(self, view: int) -> LinearMap:
        others, first, blend = self._blended(view), self._anchor.first, self._anchor.blend
        firsts = list(zip(self.firsts.items(), first.shares[view].T, strict=True))
        first_bias = first.bias[view] + sum(fit.bias[view] * share for (_, fit), share in firsts)
        scale, *fades = blend.shares[view].T
        terms = {feature: weight * scale for feature, weight in zip(others.features, others.weight, strict=True)}
        offsets = {}
        for half_life, ours, theirs in zip(FADES, fades[::2], fades[1::2], strict=True):
            parts = [(layer, fit.weight[view].T * share * ours) for (layer, fit), share in firsts]
            # At cut 0 every average is the state itself.
            parts += [
                (feature.layer, -weight * theirs * (not feature.from_start))
                for feature, weight in zip(others.features, others.weight, strict=True)
            ]
            for layer, weight in [part for part in parts if part[1].any()] or parts[:1]:
                feature = Feature(layer, half_life, start_only=True)
                terms[feature] = terms.get(feature, 0) + weight
            offsets[feature] = first_bias * ours - others.bias * theirs
        weight, bias = np.stack(list(terms.values())).astype(np.float32), others.bias * scale + blend.bias[view]
        return LinearMap(tuple(terms), weight, bias, np.stack([offsets.get(one, 0 * bias) for one in terms]))

    def without(self, group: str) -> LinearMap:
        """A map that never saw this group."""
        return self.maps[self.groups.get(group, FOLDS)]

    def best_alone(self, view: int) -> Feature:
        """The feature that does best for the first output, in the folds that a view keeps."""
        return min(self.fits, key=lambda feature: self.fits[feature].error[view, 0])
