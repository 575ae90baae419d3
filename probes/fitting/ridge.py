"""Ridge regression for many subsets of the rows and many penalties at once, from sums that are taken in one pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float

TOLERANCE = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-10}
"""How small the normal equations' residual has to get, against their right side."""
MOST_STEPS = 10_000
NO_PART = -1

Matrix: TypeAlias = np.ndarray | scipy.sparse.sparray
"""Rows of features, which are sparse for the baselines that read text."""


def beyond_rounding(variance: np.ndarray, mean: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns which columns truly vary.

    The running average of a constant wobbles in its last digits, which standardising would make a feature.
    """
    return variance > np.square(100 * np.finfo(dtype).eps * mean)


class Moments:
    """All that least squares needs of a stream of rows, dense or sparse, in bounded memory for dense ones.

    The sums are of the rows less `shift`, a point among them, so that they lose few digits.
    """

    def __init__(self, rows: Matrix, outputs: int) -> None:
        """The `rows` set the shift, and are not added yet."""
        width = rows.shape[1]
        self.shift = np.zeros(width, rows.dtype) if scipy.sparse.issparse(rows) else rows.mean(axis=0)
        self.count, self.x, self.y = 0.0, np.zeros(width), np.zeros(outputs)
        self.xy, self.squares = np.zeros((width, outputs)), np.zeros(width)
        self._rows: Matrix = rows[:0].copy()
        self._gram: np.ndarray | None = None

    def add(self, rows: Matrix, targets: Float[np.ndarray, "row output"], weights: np.ndarray | None = None) -> None:
        """Adds rows, each of which counts as often as its weight says."""
        sparse = scipy.sparse.issparse(rows)
        rows = rows if sparse else rows - self.shift
        if weights is None:
            self.count += len(targets)
            self.x += rows.sum(axis=0, dtype=np.float64)
            self.y += targets.sum(axis=0, dtype=np.float64)
        else:
            self.count += weights.sum()
            self.x += weights @ rows
            self.y += weights @ targets
            roots = scipy.sparse.diags_array(np.sqrt(weights).astype(rows.dtype), format="csr")
            rows, targets = roots @ rows, roots @ targets
        self.xy += (rows.T @ targets.astype(rows.dtype)).astype(np.float64)
        self.squares += (rows * rows).sum(axis=0, dtype=np.float64) if sparse else np.einsum("rd,rd->d", rows, rows)
        if self._rows.shape[0]:
            rows = (scipy.sparse.vstack if sparse else np.vstack)([self._rows, rows])
        # A few rows are quicker to multiply by than their Gram matrix.
        if sparse or (self._gram is None and 2 * len(rows) < rows.shape[1]):
            self._rows = rows
        else:
            self._rows, self._gram = rows[:0].copy(), rows.T @ rows + (0 if self._gram is None else self._gram)

    def times_gram(self, vectors: Float[np.ndarray, "vector d"]) -> Float[np.ndarray, "vector d"]:
        return (self._rows.T @ (self._rows @ vectors.T) if self._gram is None else self._gram @ vectors.T).T


class Chunk(NamedTuple):
    """Some rows of a stream."""

    rows: Matrix
    targets: np.ndarray
    parts: np.ndarray
    """The number of each row's part, or `NO_PART` to leave it out."""
    weights: np.ndarray | None = None


class Solved(NamedTuple):
    """Ridge fits for rising penalties. Those from `exact_from` on are solved, and the others only roughly."""

    weights: Float[np.ndarray, "penalty subset output d"]
    biases: Float[np.ndarray, "penalty subset output"]
    exact_from: int


class Sums:
    """The moments of each part of a stream, such as its folds."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self.parts: dict[int, Moments] = {}
        for rows, targets, parts, weights in chunks:
            for part in np.unique(parts[parts != NO_PART]).tolist():
                x, y = rows[parts == part], targets[parts == part]
                if part not in self.parts:
                    self.parts[part] = Moments(x, y.shape[1])
                self.parts[part].add(x, y, None if weights is None else weights[parts == part])

    def ridge(
        self, uses: Bool[np.ndarray, "subset part"], penalties: Sequence[float], standardise: bool = True
    ) -> tuple[Float[np.ndarray, "penalty subset output d"], Float[np.ndarray, "penalty subset output"]]:
        """Returns the weights and biases that minimise the mean squared error plus a penalty times |weights|^2.

        The norm is that of features with unit variance: each of them, or unless `standardise`, on average.
        """
        rising = np.argsort(penalties)
        (solved,) = self.ridge_path(uses, np.array(penalties)[rising].tolist(), standardise, first=0)
        return solved.weights[rising.argsort()], solved.biases[rising.argsort()]

    def ridge_path(
        self, uses: Bool[np.ndarray, "subset part"], penalties: Sequence[float], standardise: bool, first: int
    ) -> Iterator[Solved]:
        """Yields the fits once they are exact from the penalty `first` on, and again as each lower one follows.

        The lowest penalties take most of the time, so a caller who can tell that they are of no use stops early.
        """
        parts, uses = list(self.parts.values()), uses[:, list(self.parts)]
        counts, shift, x, y, xy, squares = (
            np.array([getattr(part, name) for part in parts]) for name in ("count", "shift", "x", "y", "xy", "squares")
        )
        dtype, shares = shift.dtype, uses / np.maximum(uses @ counts, 1)[:, None]
        # A covariance is that within the parts plus that between their means. Taken around one point for all subsets,
        # it would be a small difference of large sums wherever a part that is left out lies far from the others.
        sizes, offsets = shares * counts, x / counts[:, None]
        mean = sizes @ (shift + offsets)
        centres = shift + offsets
        spread = np.array([size @ np.square(centres - middle) for size, middle in zip(sizes, mean, strict=True)])
        variance = shares @ squares - sizes @ offsets**2 + spread
        varies = (variance > 100 * np.finfo(dtype).eps * (shares @ squares)) & beyond_rounding(variance, mean, dtype)
        unit = variance if standardise else variance.mean(axis=1, keepdims=True)
        scale = np.where(varies, np.maximum(unit, 1e-30) ** -0.5, 0).astype(dtype)[:, None]
        y_shares = shares[:, None] * y.T
        right = np.einsum("sp,pdo->sod", shares, xy) + y_shares @ shift - y_shares.sum(-1)[..., None] * mean[:, None]
        points, width = np.vstack([centres - np.median(centres, axis=0), offsets]), shift.shape[1]
        users = [(np.flatnonzero(share), share[share > 0, None, None].astype(dtype)) for share in shares.T]

        def covariance_times(vectors: np.ndarray) -> np.ndarray:
            vectors = vectors * scale
            between, within = np.split((vectors.reshape(-1, width) @ points.T).reshape(*vectors.shape[:2], -1), 2, -1)
            between = between - np.vecdot(between, sizes[:, None])[..., None]
            amounts = np.concatenate([between, -within], axis=-1) * np.tile(sizes, 2)[:, None]
            total = (amounts.reshape(-1, len(points)) @ points).astype(dtype).reshape(vectors.shape)
            for part, (subsets, share) in zip(parts, users, strict=True):
                weighted = vectors[subsets] * share
                total[subsets] += part.times_gram(weighted.reshape(-1, width)).reshape(weighted.shape)
            return total * scale

        for solutions, exact_from in solve_shifted(covariance_times, (right * scale).astype(dtype), penalties):
            if exact_from <= first:
                weights = solutions * scale
                yield Solved(weights, shares @ y - np.vecdot(weights, mean[:, None]), exact_from)


def solve_shifted(
    times: Callable[[np.ndarray], np.ndarray], right: Float[np.ndarray, "*system d"], shifts: Sequence[float]
) -> Iterator[tuple[Float[np.ndarray, "shift *system d"], int]]:
    """Solves (A + shift) x = right by conjugate gradients, for many symmetric A and rising shifts at once.

    Shifting a matrix leaves its Krylov space as it is, so the products that solve for the least shift solve for all
    (Jegerlehner 1996). Each system stops by itself, so that no other has a say in its result. Whenever more shifts are
    done, it yields the solutions so far and the number of the first that is.
    """

    def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.vecdot(first, second)[..., None]

    least, tolerance, left = shifts[0], TOLERANCE[right.dtype], len(shifts)
    extra = (np.array(shifts, right.dtype) - least).reshape(-1, *[1] * right.ndim)
    residual, directions = right.copy(), np.repeat(right[None], len(shifts), axis=0)
    solutions, size = np.zeros_like(directions), dot(right, right)
    enough, step, turn = tolerance**2 * size, np.ones_like(size), np.zeros_like(size)
    # A shifted system's residual is a multiple of the first one's: `part` of it, which shrinks by `ratio` a step.
    part, ratio = np.ones((2, len(shifts), *size.shape), right.dtype)
    for _ in range(MOST_STEPS):
        unsolved = part**2 * size > enough
        if (count := int(unsolved.reshape(len(shifts), -1).any(axis=1).sum())) < left:
            yield solutions, (left := count)
        if not count:
            return
        product = times(directions[0]) + least * directions[0]
        before = step
        step = np.divide(size, dot(directions[0], product), out=np.ones_like(size), where=unsolved[0])
        ratio = unsolved * before / (step * turn * (1 - ratio) + before * (1 + extra * step))
        part = part * ratio
        solutions[:count] += (step * ratio)[:count] * directions[:count]
        residual -= step * product
        last, size = size, dot(residual, residual)
        turn = np.divide(size, last, out=np.zeros_like(size), where=unsolved[0])
        directions[:count] *= (turn * ratio**2)[:count]
        directions[:count] += part[:count] * residual
    raise FloatingPointError(f"A ridge regression did not converge in {MOST_STEPS} steps. Raise its penalty.")
