"""Ridge regression for every subset of folds and every penalty, from sums that are taken once."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from secondthoughts.probes.splits import FOLDS

PENALTIES = (0.03, 0.3, 3.0, 30.0, 300.0)
"""As multiples of a feature's mean sum of squares, so that they suit any layer and any number of rows."""


class FoldedRidge:
    def __init__(
        self,
        features: Float[np.ndarray, "row d"],
        targets: Float[np.ndarray, "row output"],
        folds: Int[np.ndarray, " row"],
    ) -> None:
        self.folds, self._width = folds, features.shape[1]
        # The intercept absorbs any shift, and sums of centred values lose fewer digits.
        self._shift = features.mean(axis=0, dtype=np.float64)
        self._rows, self._basis = features - self._shift, None
        if len(features) < self._width:  # the solution lies in the span of the rows, where it is cheaper to find
            self._basis, triangle = np.linalg.qr(self._rows.T)
            self._rows = triangle.T
        self._solved: dict[frozenset[int], list[tuple[np.ndarray, np.ndarray]]] = {}
        self._sums = []
        for fold in range(FOLDS):
            x, y = self._rows[folds == fold], targets[folds == fold]
            self._sums.append((len(x), x.sum(axis=0), y.sum(axis=0), x.T @ x, x.T @ y))

    def _solve(self, held: Collection[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        if frozenset(held) in self._solved:
            return self._solved[frozenset(held)]
        kept = (sums for fold, sums in enumerate(self._sums) if fold not in held)
        count, x, y, xx, xy = (reduce(np.add, parts) for parts in zip(*kept, strict=True))
        xx, xy = xx - np.outer(x, x / count), xy - np.outer(x, y / count)
        diagonal, solutions = np.diag(xx).copy(), []
        unit = max(diagonal.sum() / self._width, 1e-9)
        for penalty in PENALTIES:
            np.fill_diagonal(xx, diagonal + penalty * unit)
            weight = scipy.linalg.cho_solve(scipy.linalg.cho_factor(xx.T, check_finite=False), xy, check_finite=False)
            solutions.append((weight, (y - x @ weight) / count))
        self._solved[frozenset(held)] = solutions
        return solutions

    def predict(self, held: Collection[int]) -> Float[np.ndarray, "penalty row output"]:
        """For the rows of the held folds, from a fit on the others."""
        rows = self._rows[np.isin(self.folds, list(held))]
        return np.stack([rows @ weight + bias for weight, bias in self._solve(held)])

    def fit(self, held: Collection[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each penalty, the weights [d, output] and the bias [output] of a fit without the held folds."""
        solutions = [(w if self._basis is None else self._basis @ w, bias) for w, bias in self._solve(held)]
        return [(weight, bias - self._shift @ weight) for weight, bias in solutions]
