"""The log-odds of a label with two classes, from many features, by nested cross-validation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.linear_model import LogisticRegression

from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.tuning import VIEWS, TunedRidge, learning, tune

Key = TypeVar("Key")
HEAVIEST = 10.0
"""No row counts more often than this, so that a rare pairing of labels cannot take over a fit."""


def balancing_weights(
    classes: np.ndarray, others: np.ndarray, counted: Bool[np.ndarray, " row"], folds: Int[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """Returns weights under which two labels of the counted rows are independent: P(a) P(b) / P(a, b).

    Each fold is balanced by itself, so that its labels have no say in a fit that leaves it out.
    """
    first, second = (np.unique(labels, return_inverse=True)[1] for labels in (classes, others))
    table = np.zeros((folds.max() + 1, first.max() + 1, second.max() + 1))
    np.add.at(table, (folds[counted], first[counted], second[counted]), 1)
    by_first, by_second, total = (table.sum(axis=axis, keepdims=True) for axis in (2, 1, (1, 2)))
    return np.minimum(by_first * by_second / np.maximum(total * table, 1), HEAVIEST)[folds, first, second]


@dataclass(frozen=True, eq=False)
class Stacked(Generic[Key]):
    """A weighted sum of ridge fits, for each view of the folds."""

    fits: Mapping[Key, TunedRidge]
    shares: Float[np.ndarray, "view term"]
    """One for each fit, and then one for any further term."""
    intercept: Float[np.ndarray, " view"]
    estimates: Float[np.ndarray, "view row"]
    out_of_fold: Float[np.ndarray, " row"]
    """Each row's estimate by the view that left out its fold. The `test` split has the last view."""

    def weights(self, view: int) -> dict[Key, np.ndarray]:
        shares = zip(self.fits.items(), self.shares[view], strict=False)
        return {key: share * fit.weight[view, 0] for (key, fit), share in shares}

    def bias(self, view: int) -> float:
        biases = [fit.bias[view, 0] for fit in self.fits.values()]
        return float(self.intercept[view] + self.shares[view, : len(biases)] @ biases)


class Stack(Generic[Key]):
    """A ridge regression on each feature, and a logistic regression on their estimates for folds that they did not see.

    The sum is still linear in the features.
    """

    def __init__(
        self,
        classes: Bool[np.ndarray, " row"],
        folds: Int[np.ndarray, " row"],
        learns: Bool[np.ndarray, " row"],
        weights: Float[np.ndarray, " row"] | None = None,
    ) -> None:
        self.classes, self.folds, self.learns, self.weights = classes, folds, learns, weights
        self.fits: dict[Key, TunedRidge] = {}

    def add(self, key: Key, chunks: Iterable[Matrix], standardise: bool = True) -> None:
        targets = np.where(self.classes, 1.0, -1.0)[:, None]
        self.fits[key] = tune(chunks, targets, self.folds, standardise, self.learns, row_weights=self.weights)

    def combine(
        self, among: Bool[np.ndarray, " row"] | bool = True, further: Float[np.ndarray, "view row"] | None = None
    ) -> Stacked[Key]:
        """Returns the sum that gives calibrated log-odds `among` some rows. It may have one `further` term."""
        terms = np.stack([fit.estimates[..., 0] for fit in self.fits.values()], axis=-1)
        terms = terms if further is None else np.concatenate([terms, further[..., None]], axis=-1)
        shares, intercept = np.zeros((VIEWS, terms.shape[-1])), np.zeros(VIEWS)
        for view in range(VIEWS):
            kept = self.learns & among & learning(self.folds, view)
            weights = np.ones(kept.sum()) if self.weights is None else self.weights[kept]
            # One blank row of each class is a weak prior, which also serves a view that lacks a class.
            rows = np.vstack([terms[view, kept], np.zeros((2, terms.shape[-1]))])
            model = LogisticRegression().fit(rows, [*self.classes[kept], True, False], [*weights, 1, 1])
            shares[view], intercept[view] = model.coef_[0], model.intercept_[0]
        estimates = np.einsum("vrt,vt->vr", terms, shares) + intercept[:, None]
        return Stacked(self.fits, shares, intercept, estimates, estimates[self.folds, np.arange(len(self.folds))])
