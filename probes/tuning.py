"""Nested cross-validation: penalties are chosen, and features are weighed, inside the training folds.

Everything is worked out for six *views*: one that leaves out each fold, and last one that leaves out none.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int

from secondthoughts.probes.ridge import NO_PART, Sums
from secondthoughts.probes.splits import FOLDS

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
"""Against the mean squared error, for features of unit variance, so that they suit any layer and number of rows."""
LEFT_OUT = [*({fold} for fold in range(FOLDS)), set(), *map(set, combinations(range(FOLDS), 2))]
"""The folds that each fit leaves out. The views come first; the fit without two folds validates each for the other."""
VIEWS = FOLDS + 1


def with_places(chunks: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Each chunk of rows, with its place among all rows."""
    end = 0
    for rows in chunks:
        end += rows.shape[0]
        yield rows, slice(end - rows.shape[0], end)


@dataclass(frozen=True, eq=False)
class Tuned:
    """Ridge on one feature, with the best penalty for each view and output."""

    penalty: Float[np.ndarray, "view output"]
    weight: Float[np.ndarray, "view output d"]
    bias: Float[np.ndarray, "view output"]
    estimates: Float[np.ndarray, "view row output"]
    """By a fit that saw neither the row's fold nor the one that the view leaves out."""
    error: Float[np.ndarray, "view output"]
    """Over the folds that the view keeps."""

    @classmethod
    def of(
        cls,
        chunks: Iterable[Any],
        targets: Float[np.ndarray, "row output"],
        folds: Int[np.ndarray, " row"],
        standardise: bool = True,
        learns: Bool[np.ndarray, " row"] | None = None,
    ) -> Self:
        """`chunks` of rows are gone through twice: for the sums, and for the estimates.

        With `learns`, only those rows have a say. The others get estimates all the same.
        """
        parts = folds if learns is None else np.where(learns, folds, NO_PART)
        sums = Sums((rows, targets[place], parts[place]) for rows, place in with_places(chunks))
        uses = np.array([[fold not in left_out for fold in range(FOLDS)] for left_out in LEFT_OUT])
        weights, biases = sums.ridge(uses, PENALTIES, standardise)
        estimates = np.empty((len(targets), len(PENALTIES), VIEWS, targets.shape[1]), np.float32)
        for rows, place in with_places(chunks):
            for fold in np.unique(folds[place]).tolist():
                fits, own = [LEFT_OUT.index({fold, view} - {FOLDS}) for view in range(VIEWS)], folds[place] == fold
                products = rows[own] @ weights[:, fits].reshape(-1, weights.shape[-1]).T
                estimates[place][own] = products.reshape(-1, *estimates.shape[1:]) + biases[:, fits]
        errors = np.einsum("rv,rpvo->pvo", _kept(parts), np.square(estimates - targets[:, None, None]))
        best, views, outputs = errors.argmin(axis=0), np.arange(VIEWS)[:, None], np.arange(targets.shape[1])
        chosen = best, views, outputs
        penalty = np.array(PENALTIES)[best]
        return cls(penalty, weights[chosen], biases[chosen], estimates[:, *chosen].swapaxes(0, 1), errors[chosen])

    @classmethod
    def with_sides(
        cls,
        chunks: Iterable[Any],
        targets: Float[np.ndarray, "row output"],
        folds: Int[np.ndarray, " row"],
        subsets: Sequence[Bool[np.ndarray, " row"]],
        standardise: bool = True,
    ) -> list[Self]:
        """A fit for each subset. The first holds the others, and stands in for one on whose rows it does better."""
        shared, *sides = (cls.of(chunks, targets, folds, standardise, learns) for learns in subsets)
        for side, learns in zip(sides, subsets[1:], strict=True):
            kept = _kept(np.where(learns, folds, NO_PART))
            error = np.einsum("rv,vro->vo", kept, np.square(shared.estimates - targets))
            views, outputs = np.nonzero(error < side.error)
            for name in ("penalty", "weight", "bias"):
                getattr(side, name)[views, outputs] = getattr(shared, name)[views, outputs]
            side.estimates[views, :, outputs] = shared.estimates[views, :, outputs]
            np.minimum(side.error, error, out=side.error)
        return [shared, *sides]


def _kept(parts: Int[np.ndarray, " row"]) -> Bool[np.ndarray, "row view"]:
    return (parts[:, None] != np.arange(VIEWS)) & (parts[:, None] != NO_PART)


@dataclass(frozen=True, eq=False)
class Blend:
    """A sum of tuned fits, with the weights of 0 or more that best predict rows which those fits did not see."""

    shares: Float[np.ndarray, "view output fit"]
    bias: Float[np.ndarray, "view output"]
    out_of_fold: Float[np.ndarray, "row output"]

    @classmethod
    def of(
        cls,
        fits: Sequence[Tuned],
        targets: Float[np.ndarray, "row output"],
        folds: Int[np.ndarray, " row"],
        learns: Bool[np.ndarray, " row"] | bool = True,
    ) -> Self:
        outputs = targets.shape[1]
        shares, bias = np.zeros((VIEWS, outputs, len(fits))), np.zeros((VIEWS, outputs))
        out_of_fold = np.full(targets.shape, np.nan)
        for view, output in np.ndindex(VIEWS, outputs):
            if not (kept := learns & (folds != view)).any():
                continue
            estimates, own = np.column_stack([fit.estimates[view, :, output] for fit in fits]), folds == view
            x, y = estimates[kept].astype(np.float64), targets[kept, output]
            shares[view, output] = scipy.optimize.nnls(x - x.mean(axis=0), y - y.mean())[0]
            bias[view, output] = y.mean() - x.mean(axis=0) @ shares[view, output]
            out_of_fold[own, output] = estimates[own] @ shares[view, output] + bias[view, output]
        return cls(shares, bias, out_of_fold)
