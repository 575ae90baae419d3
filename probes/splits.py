"""Cross-validation by item group, with settings chosen inside the training folds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations import Trace, UserError
from secondthoughts.activations.item import digest
from secondthoughts.activations.trace import sequence_of

FOLDS = 5


class TooFewTraces(UserError):
    """The traces cannot support a fit. A stage reports this and lets the run go on."""


def assign_folds(traces: Iterable[Trace]) -> dict[str, int]:
    """A fold for each item group. It does not depend on the order of the traces, and spreads each family evenly."""
    families: dict[str, str] = {}
    for trace in traces:
        families[trace.item.group] = min(trace.item.family, families.get(trace.item.group, trace.item.family))
    if len(families) < FOLDS:
        raise TooFewTraces(f"It takes thinking traces of {FOLDS} item groups, and the run has {len(families)}.")
    ordered = sorted(families, key=lambda group: (families[group], digest(group)))
    return {group: place % FOLDS for place, group in enumerate(ordered)}


def distinct_thinking(traces: Iterable[Trace]) -> list[Trace]:
    """The traces that think, without the budgets that only repeat the start of a longer one."""
    longest: dict[tuple[str, str, int, str], Trace] = {}
    for trace in traces:
        key = trace.item.id, trace.condition, trace.seed, sequence_of(trace.dose)
        if trace.thinking_tokens >= (longest[key].thinking_tokens if key in longest else 1):
            longest[key] = trace
    return list(longest.values())


@dataclass(frozen=True)
class Search:
    """Some settings of a predictor, each tried in nested cross-validation."""

    folds: Int[np.ndarray, " row"]
    predictions: Float[np.ndarray, "setting row output"]
    """Each row's, by the fit that left out its fold."""
    errors: Float[np.ndarray, "choice setting"]
    """Squared errors: for each fold, of cross-validation among the other folds; and last, of that among all."""

    @classmethod
    def run(
        cls,
        predict: Callable[[tuple[int, ...]], np.ndarray],
        targets: Float[np.ndarray, "row output"],
        folds: Int[np.ndarray, " row"],
    ) -> Self:
        """`predict(held)` fits on the other folds, and returns [setting, row, output] for the rows of the held ones."""
        parts = [predict((fold,)) for fold in range(FOLDS)]
        predictions = np.empty((len(parts[0]), *targets.shape))
        for fold, part in enumerate(parts):
            predictions[:, folds == fold] = part
        errors = np.zeros((FOLDS + 1, len(predictions)))
        errors[-1] = np.square(predictions - targets).sum(axis=(1, 2))
        # The fit without two folds validates each of them for the other.
        for pair in combinations(range(FOLDS), 2):
            held = np.isin(folds, pair)
            squared = np.square(predict(pair) - targets[held]).sum(axis=2)
            for outer, inner in (pair, pair[::-1]):
                errors[outer] += squared[:, folds[held] == inner].sum(axis=1)
        return cls(folds, predictions, errors)

    @classmethod
    def among(cls, searches: Sequence["Search"]) -> Self:
        """One search over the settings of several, in order."""
        predictions = np.concatenate([search.predictions for search in searches])
        return cls(searches[0].folds, predictions, np.hstack([search.errors for search in searches]))

    @property
    def choices(self) -> Int[np.ndarray, " choice"]:
        """The best setting for each fold, chosen without its rows; and last, the best for a fit on all rows."""
        return self.errors.argmin(axis=1)

    @property
    def out_of_fold(self) -> Float[np.ndarray, "row output"]:
        return self.predictions[self.choices[self.folds], np.arange(len(self.folds))]
