"""Nested cross-validation: penalties are chosen, and features are weighed, inside the training folds.

Everything is worked out for six *views*: one that leaves out each fold, and last one that leaves out none.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy.optimize
import scipy.sparse
from jaxtyping import Bool, Float, Int

from secondthoughts.probes.fitting.ridge import NO_PART, Chunk, Matrix, Sums
from secondthoughts.probes.splits import FOLDS, TEST_FOLD

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
"""They weigh against the mean squared error of standardised features, so they suit any layer and number of rows."""
LEFT_OUT = [*({fold} for fold in range(FOLDS)), set(), *map(set, combinations(range(FOLDS), 2))]
"""The folds that each fit leaves out. The views come first; the fit without two folds validates each for the other."""
VIEWS = FOLDS + 1
FIRST_PENALTY = PENALTIES.index(1.0)
CLEAR_RISE = 1.003
"""The search goes down from that penalty, and ends where the next lower one makes the error so much worse."""
CENTRING = 0.6
"""So much of each trace's mean is removed for a fit. Its level is one observation, however many cuts repeat it."""


def with_places(chunks: Iterable[Matrix]) -> Iterator[tuple[Matrix, slice]]:
    """Yields each chunk of rows, with its place among all rows."""
    end = 0
    for rows in chunks:
        end += rows.shape[0]
        yield rows, slice(end - rows.shape[0], end)


def _parts(folds: Int[np.ndarray, " row"], learns: Bool[np.ndarray, " row"] | bool) -> Int[np.ndarray, " row"]:
    """Returns each row's fold, or `NO_PART` if it has no say."""
    return np.where(learns & (folds != TEST_FOLD), folds, NO_PART)


def learning(folds: Int[np.ndarray, " row"], view: int) -> Bool[np.ndarray, " row"]:
    """Returns the rows that a view may learn from."""
    return (folds != view) & (folds != TEST_FOLD)


def _trace_means(chunks: Iterable[Matrix], traces: Int[np.ndarray, " row"], kept: Bool[np.ndarray, " row"]) -> Matrix:
    """Returns the mean of each trace's kept rows."""
    weights = (kept / np.maximum(np.bincount(traces, kept), 1)[traces]).astype(np.float32)
    shares = scipy.sparse.csc_array((weights, (traces, np.arange(len(traces)))))
    return sum(shares[:, place].tocsr() @ rows for rows, place in with_places(chunks))


def partly_centred(values: np.ndarray, traces: np.ndarray | None, kept: Bool[np.ndarray, " row"]) -> np.ndarray:
    """Returns the values less `CENTRING` times the mean of their trace's kept rows, if traces are given."""
    if traces is None:
        return values
    means = _trace_means([values.reshape(len(values), -1)], traces, kept)
    return values - CENTRING * means[traces].reshape(values.shape)


@dataclass(frozen=True, eq=False)
class TunedRidge:
    """Ridge on one feature, with the best penalty for each view and output."""

    penalty: Float[np.ndarray, "view output"]
    weight: Float[np.ndarray, "view output d"]
    bias: Float[np.ndarray, "view output"]
    estimates: Float[np.ndarray, "view row output"]
    """Each row's estimate by a fit that saw neither the row's fold nor the one that the view leaves out."""
    error: Float[np.ndarray, "view output"]
    """The squared error over the folds that the view keeps."""


def tune(
    chunks: Iterable[Matrix],
    targets: Float[np.ndarray, "row output"],
    folds: Int[np.ndarray, " row"],
    standardise: bool = True,
    learns: Bool[np.ndarray, " row"] | bool = True,
    traces: Int[np.ndarray, " row"] | None = None,
    row_weights: Float[np.ndarray, " row"] | None = None,
) -> TunedRidge:
    """Returns ridge fits on one feature, whose `chunks` of rows are gone through several times.

    With `learns`, only those rows have a say. The others get estimates all the same. With the number of each row's
    trace, the fit is made on partly centred traces. Estimates are always from the rows as they are. `row_weights` hold
    in the fit, and not in the choice of its penalty.
    """
    return _tune_each(chunks, targets, folds, [learns & np.ones(len(folds), bool)], standardise, traces, row_weights)[0]


def _tune_each(
    chunks: Iterable[Matrix],
    targets: Float[np.ndarray, "row output"],
    folds: Int[np.ndarray, " row"],
    subsets: Sequence[Bool[np.ndarray, " row"]],
    standardise: bool,
    traces: Int[np.ndarray, " row"] | None,
    row_weights: Float[np.ndarray, " row"] | None = None,
) -> list[TunedRidge]:
    """Fits all subsets from the same sums. The first holds the others, each of which has whole traces of it."""
    memberships, cells = np.unique(np.column_stack(subsets), axis=0, return_inverse=True)
    learns = _parts(folds, subsets[0]) != NO_PART
    parts = np.where(learns, cells.ravel() * FOLDS + folds, NO_PART)
    fitted = ((rows, targets[place], place) for rows, place in with_places(chunks))
    if traces is not None:
        x_means, y_means = (CENTRING * _trace_means(values, traces, learns) for values in (chunks, [targets]))
        fitted = ((x - x_means[traces[place]], y - y_means[traces[place]], place) for x, y, place in fitted)
    sums = Sums(Chunk(x, y, parts[at], None if row_weights is None else row_weights[at]) for x, y, at in fitted)
    keeps_fold = np.array([[fold not in left_out for fold in range(FOLDS)] for left_out in LEFT_OUT])
    uses = np.kron(memberships.T, keeps_fold).astype(bool)  # [subset and fit, cell and fold]

    estimates = np.empty((len(targets), len(PENALTIES), len(subsets), VIEWS, targets.shape[1]), np.float32)
    errors, rough_until = np.full(estimates.shape[1:], np.inf), len(PENALTIES)
    lowest = np.zeros(errors.shape[1:], int)
    for solved in sums.ridge_path(uses, PENALTIES, standardise, FIRST_PENALTY):
        weights, biases = (np.stack(np.split(part, len(subsets), axis=1), axis=1) for part in solved[:2])
        biases /= 1 if traces is None else 1 - CENTRING  # the means of rows and targets both shrank by as much
        exact, new = solved.exact_from, slice(max(solved.exact_from - 1, 0), rough_until)
        estimates[:, new] = _estimates(chunks, folds, weights[new], biases[new])
        for number, subset in enumerate(subsets):
            misses = estimates[:, new, number] - targets[:, None, None]
            errors[new, number] = _errors(misses, _parts(folds, subset), traces)
        if (lowest := np.maximum(lowest, _end_of_search(errors, exact))).min() >= exact:
            break
        rough_until = exact
    best = np.where(np.arange(len(PENALTIES))[:, None, None, None] >= lowest, errors, np.inf).argmin(axis=0)
    views, outputs = np.arange(VIEWS)[:, None], np.arange(targets.shape[1])
    return [
        TunedRidge(
            np.array(PENALTIES)[chosen[0]],
            weights[chosen],
            biases[chosen],
            estimates[:, *chosen].swapaxes(0, 1),
            errors[chosen],
        )
        for chosen in ((best[number], number, views, outputs) for number in range(len(subsets)))
    ]


def _end_of_search(errors: Float[np.ndarray, "penalty subset view output"], exact_from: int) -> np.ndarray:
    """Returns for each fit the lowest penalty worth trying, from its own errors. It may lie below those solved yet."""
    lowest = np.zeros(errors.shape[1:], int)
    for penalty in range(max(exact_from, 1), FIRST_PENALTY + 1):
        lowest[errors[penalty - 1] >= CLEAR_RISE * errors[penalty:].min(axis=0)] = penalty
    return lowest


def _estimates(
    chunks: Iterable[Matrix],
    folds: Int[np.ndarray, " row"],
    weights: Float[np.ndarray, "penalty subset fit output d"],
    biases: Float[np.ndarray, "penalty subset fit output"],
) -> Float[np.ndarray, "row penalty subset view output"]:
    """Returns each row's estimates, by the fits that saw neither its fold nor the one that a view leaves out."""
    estimates = np.empty((len(folds), *biases.shape[:2], VIEWS, biases.shape[-1]), np.float32)
    for rows, place in with_places(chunks):
        for fold in np.unique(folds[place]).tolist():
            fits, in_fold = [LEFT_OUT.index({fold, view} - {FOLDS}) for view in range(VIEWS)], folds[place] == fold
            products = rows[in_fold] @ weights[:, :, fits].reshape(-1, weights.shape[-1]).T
            estimates[place][in_fold] = products.reshape(-1, *estimates.shape[1:]) + biases[:, :, fits]
    return estimates


def tune_subsets(
    chunks: Iterable[Matrix],
    targets: Float[np.ndarray, "row output"],
    folds: Int[np.ndarray, " row"],
    subsets: Sequence[Bool[np.ndarray, " row"]],
    standardise: bool = True,
    traces: Int[np.ndarray, " row"] | None = None,
) -> list[TunedRidge]:
    """Returns a fit for each subset of the rows.

    The first subset holds the others, and its fit takes the place of another's in each view where it validates better
    on that one's rows.
    """
    shared, *sides = _tune_each(chunks, targets, folds, subsets, standardise, traces)
    for side, learns in zip(sides, subsets[1:], strict=True):
        error = _errors((shared.estimates - targets).swapaxes(0, 1), _parts(folds, learns), traces)
        views, outputs = np.nonzero(error < side.error)
        for name in ("penalty", "weight", "bias"):
            getattr(side, name)[views, outputs] = getattr(shared, name)[views, outputs]
        side.estimates[views, :, outputs] = shared.estimates[views, :, outputs]
        np.minimum(side.error, error, out=side.error)
    return [shared, *sides]


def _errors(
    misses: Float[np.ndarray, "row *penalty view output"], parts: Int[np.ndarray, " row"], traces: np.ndarray | None
) -> Float[np.ndarray, "*penalty view output"]:
    """Returns the squared errors over the rows that each view keeps, centred as for the fit."""
    misses = partly_centred(misses, traces, parts != NO_PART)
    kept = (parts[:, None] != np.arange(VIEWS)) & (parts[:, None] != NO_PART)
    return np.einsum("rv,r...vo->...vo", kept, np.square(misses))


@dataclass(frozen=True, eq=False)
class Blend:
    """A sum of fits, with the weights of 0 or more that best predict rows which those fits did not see."""

    shares: Float[np.ndarray, "view output fit"]
    bias: Float[np.ndarray, "view output"]
    estimates: Float[np.ndarray, "view row output"]
    out_of_fold: Float[np.ndarray, "row output"]


def fit_blend(
    fits: Sequence[Float[np.ndarray, "view row output"]],
    targets: Float[np.ndarray, "row output"],
    folds: Int[np.ndarray, " row"],
    learns: Bool[np.ndarray, " row"] | bool = True,
    traces: Int[np.ndarray, " row"] | None = None,
    damping: float = 0.0,
) -> Blend:
    """Returns the blend of some fits, given the `estimates` of each. `learns` and `traces` are as in `tune`.

    `damping` is a penalty on the size of each term, for fits that may nearly cancel each other.
    """
    outputs, blended = targets.shape[1], np.zeros((VIEWS, *targets.shape))
    shares, bias = np.zeros((VIEWS, outputs, len(fits))), np.zeros((VIEWS, outputs))
    out_of_fold = np.full(targets.shape, np.nan)
    for view, output in np.ndindex(VIEWS, outputs):
        if not (kept := learns & learning(folds, view)).any():
            continue
        estimates, left_out = np.column_stack([fit[view, :, output] for fit in fits]), folds == view
        both = np.column_stack([estimates, targets[:, output]]).astype(np.float64)
        means = both[kept].mean(axis=0)
        centred = partly_centred(both - means, traces, kept)[kept]
        penalties = np.diag(np.sqrt(damping) * np.linalg.norm(centred, axis=0))[:-1]
        centred = np.vstack([centred, penalties])
        shares[view, output] = scipy.optimize.nnls(centred[:, :-1], centred[:, -1])[0]
        bias[view, output] = means[-1] - means[:-1] @ shares[view, output]
        blended[view, :, output] = estimates @ shares[view, output] + bias[view, output]
        out_of_fold[left_out, output] = blended[view, left_out, output]
    return Blend(shares, bias, blended, out_of_fold)
