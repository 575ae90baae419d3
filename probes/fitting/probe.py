"""Fitting a probe on a run, by ridge or in the same folds by another estimator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from sklearn.base import is_classifier

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.probes.features import Feature, usual_features
from secondthoughts.probes.fitting.crossfit import CrossFit, Side, best_feature, fit_features, linear_maps
from secondthoughts.probes.fitting.domains import domain_layer, fit_domains, origin_of
from secondthoughts.probes.fitting.estimators import LinearProbe, LogisticProbe, MeanDifferenceProbe, RidgeProbe
from secondthoughts.probes.fitting.spool import Spool, feature_rows
from secondthoughts.probes.fitting.targets import TARGETS, Rows
from secondthoughts.probes.fitting.tuning import VIEWS, TunedRidge, learning, with_places
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.probe import Probe
from secondthoughts.probes.splits import FOLDS, TooFewTraces

ESTIMATORS: dict[str, Callable[[float], LinearProbe]] = {
    "ridge": RidgeProbe,
    # The log loss bends at most a quarter as much as the squared error, so this is the same penalty.
    "logistic": lambda penalty: LogisticProbe(penalty / 4, tol=1e-3),
    "mean-difference": lambda _: MeanDifferenceProbe(),
}
"""Each makes its estimator from the penalty that suited ridge."""


def check_names(target: str, method: str) -> None:
    """Raises a `UserError` that lists the choices, if there is no such target or method."""
    for kind, name, known in (("target", target, TARGETS), ("method", method, ESTIMATORS)):
        if name not in known:
            raise UserError(f"There is no {kind} {name!r}. The {kind}s are {', '.join(known)}.")


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A `probe` for new traces, and for each of the run's own traces a probe that never saw its item group."""

    probe: Probe
    ridge: CrossFit[Feature]
    maps: Mapping[Side, Mapping[int, LinearMap]]
    """By side, the chosen method's map without each fold, and last the probe's own."""

    @classmethod
    def of(
        cls, run: Run, target: str = "current", *, method: str = "ridge", features: Sequence[Feature] | None = None
    ) -> Self:
        """Fits an answer probe for a target: `current`, `final`, `cancelled`, `options` or `shuffled`.

        All are about the forced answer: `cancelled` tells one that was abandoned from one that was never held.
        The method `ridge` blends all features, and anchors the usual ones at cut 0. `logistic` and `mean-difference`
        take the one feature that suits ridge best. It raises `TooFewTraces` if the run cannot support the fit.
        """
        check_names(target, method)
        rows, chosen = TARGETS[target](run.traces), usual_features(run.layers) if features is None else features
        ridge, maps = fit_features(rows, chosen, by_side=True, anchored=features is None), {}
        for side, learns in ridge.subsets.items():
            if method == "ridge":
                maps[side] = dict(enumerate(linear_maps(ridge, side)))
            elif len(views := refit(rows, ridge.fits[side], [method], learns)[method].maps) == VIEWS:
                maps[side] = views
        if None not in maps:
            raise TooFewTraces(f"The {method} method needs every class in every training set, and one lacks a class.")
        about = origin_of(run, rows.traces), rows.traces[0].item.reading, target, rows.options
        by_side = {side: views[FOLDS] for side, views in maps.items() if side is not None}
        layer = domain_layer([feature.layer for feature in chosen], run.manifest.model.n_layers)
        domains = fit_domains(rows.traces, layer, by_option=not rows.options)
        return cls(Probe(maps[None][FOLDS], *about, by_side, domains), ridge, maps)

    @property
    def rows(self) -> Rows:
        """The cuts that it was fitted and scored on, with their targets."""
        return self.ridge.rows

    @cached_property
    def out_of_fold(self) -> Float[np.ndarray, "row output"]:
        """Ridge's estimate for each of `rows`, by a fit that never saw the row's item group."""
        return self.ridge.out_of_fold()

    @cached_property
    def _by_layer(self) -> Callable[[Side, int], list[LinearMap]]:
        return cache(partial(linear_maps, self.ridge))

    def track(self, trace: Trace, layer: int | None = None, *, sides: bool = True) -> Float[np.ndarray, " token"]:
        """Returns the log-odds after 0, 1, 2, ... thinking tokens, by a probe that never saw the trace's item group.

        With a `layer` they are by ridge on that layer alone, and without `sides` by the one map for all questions.
        """
        side = self.probe.side_of(trace.item) if sides else None
        maps = self.maps[side] if layer is None else self._by_layer(side, layer)
        return replace(self.probe, map=maps[self.rows.view_without(trace)], sides={}).track(trace)


@dataclass(frozen=True, eq=False)
class Refit:
    """One estimator's fits in the folds of a ridge fit."""

    maps: dict[int, LinearMap]
    """The map of each view. A view whose training rows all have one target has none."""
    out_of_fold: np.ndarray
    """Each row's estimate, which is NaN where its view has no map."""


@dataclass(frozen=True, eq=False)
class _Selection:
    """The kept rows of a spool with their targets, as a stream that can be read several times."""

    spool: Spool
    targets: np.ndarray
    kept: np.ndarray

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, place in with_places(self.spool):
            if (kept := self.kept[place]).any():
                yield rows[kept], self.targets[place][kept]


def refit(
    rows: Rows,
    fits: Mapping[Feature, TunedRidge],
    methods: Sequence[str],
    learns: Bool[np.ndarray, " row"] | bool = True,
    views: int = VIEWS,
) -> dict[str, Refit]:
    """Returns each method's fits in the first so many views, on the feature and penalty that suit ridge there."""
    best = [best_feature(fits, view) for view in range(views)]
    results = {name: Refit({}, np.full(rows.targets.shape, np.nan)) for name in methods}
    classes = rows.targets.argmax(axis=1) if rows.options else rows.targets[:, 0] > 0
    outputs = rows.targets.shape[1]
    for feature, spool in feature_rows(rows.traces, rows.cuts, list(dict.fromkeys(best))):
        for view in (view for view in range(views) if best[view] == feature):
            for name in methods:
                estimator = ESTIMATORS[name](fits[feature].penalty[view, 0])
                targets = classes if is_classifier(estimator) else rows.targets
                kept = learns & learning(rows.folds, view)
                if len(np.unique(targets[kept], axis=0)) < (max(outputs, 2) if is_classifier(estimator) else 2):
                    continue
                estimator.fit_stream(_Selection(spool, targets, kept))
                weight, bias = estimator.coef_.T, estimator.intercept_
                if len(bias) < outputs:  # two options are given as the log-odds of the second
                    weight, bias = weight * [-0.5, 0.5], bias * [-0.5, 0.5]
                weight = weight.astype(np.float32)
                results[name].maps[view] = LinearMap((feature,), weight[None], bias)
                estimates = np.concatenate([part @ weight + bias for part in spool])
                results[name].out_of_fold[rows.folds == view] = estimates[rows.folds == view]
    return results
