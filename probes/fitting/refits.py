"""Further fits in the same folds, by other estimators."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import is_classifier

from secondthoughts.probes.fitting.crossfit import CrossFit
from secondthoughts.probes.fitting.estimators import LinearProbe, LogisticProbe, MeanDifferenceProbe, RidgeProbe
from secondthoughts.probes.fitting.spool import Spool, feature_rows
from secondthoughts.probes.fitting.tuning import VIEWS, learning, with_places
from secondthoughts.probes.linear import LinearMap

ESTIMATORS: dict[str, Callable[[float], LinearProbe]] = {
    "ridge": RidgeProbe,
    # The log loss bends at most a quarter as much as the squared error, so this is the same penalty.
    "logistic": lambda penalty: LogisticProbe(penalty / 4, tol=1e-3),
    "mean-difference": lambda _: MeanDifferenceProbe(),
}
"""Each makes its estimator from the penalty that suited ridge."""


@dataclass(frozen=True, eq=False)
class Refit:
    maps: dict[int, LinearMap]
    """By view. A view whose training rows all have one target has none."""
    out_of_fold: np.ndarray
    """NaN where a row's view has no map."""


@dataclass(frozen=True, eq=False)
class _Selection:
    spool: Spool
    targets: np.ndarray
    kept: np.ndarray

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, place in with_places(self.spool):
            if (kept := self.kept[place]).any():
                yield rows[kept], self.targets[place][kept]


def refit(fit: CrossFit, methods: Sequence[str], views: int = VIEWS) -> dict[str, Refit]:
    """In the first so many views, each on the one feature that it finds best."""
    rows, best = fit.rows, [fit.best_alone(view) for view in range(views)]
    results = {name: Refit({}, np.full(rows.targets.shape, np.nan)) for name in methods}
    classes = rows.targets.argmax(axis=1) if rows.options else rows.targets[:, 0] > 0
    outputs = rows.targets.shape[1]
    for feature, spool in feature_rows(rows.traces, rows.cuts, list(dict.fromkeys(best))):
        for view in (view for view in range(views) if best[view] == feature):
            for name in methods:
                estimator = ESTIMATORS[name](fit.fits[feature].penalty[view, 0])
                targets = classes if is_classifier(estimator) else rows.targets
                kept = fit.learns & learning(rows.folds, view)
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
