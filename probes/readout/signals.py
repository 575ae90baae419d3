"""What any rule for stopping early makes of one trace, whatever its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from secondthoughts.activations import Trace


def final_answer(trace: Trace) -> str:
    """Returns the written answer, or the forced one if the model wrote none, so that no trace loses by running long."""
    return trace.answer or trace.forced_answer


@dataclass(frozen=True)
class Stop:
    """The cut at which a rule stops a trace, with its answer and its score there."""

    cut: int
    answer: str
    score: float


@dataclass(frozen=True, eq=False)
class Signal:
    """A score at each check. Answers and tokens have one more entry, for thinking on to the end."""

    trace: Trace
    cuts: Int[np.ndarray, " check"]
    scores: Float[np.ndarray, " check"]
    answers: np.ndarray
    tokens: Int[np.ndarray, " ending"]
    """The tokens of thinking, and of the suffixes that were forced on the way."""

    def ending(self, thresholds: float | np.ndarray) -> np.ndarray:
        """Returns for each threshold the first check that reaches it, or else the place after the last."""
        return np.searchsorted(np.maximum.accumulate(self.scores), thresholds)

    def stop(self, threshold: float) -> Stop | None:
        if (check := int(self.ending(threshold))) == len(self.cuts):
            return None
        return Stop(int(self.cuts[check]), str(self.answers[check]), float(self.scores[check]))


def signal_along(
    trace: Trace,
    cuts: Sequence[int] | np.ndarray = (),
    scores: Sequence[float] | np.ndarray = (),
    answers: Sequence[str] = (),
    suffixes: int | np.ndarray = 0,
) -> Signal:
    """Returns the signal of a rule that checks at these cuts. With none, the rule leaves the trace alone.

    `suffixes` is how many have been forced by the time that it stops: one number, or one for each check.
    """
    cuts, each = np.asarray(cuts, dtype=int), len(trace.suffix_ids)
    in_vain = 0 if isinstance(suffixes, int) else suffixes.max(initial=0)
    tokens = np.append(cuts + each * suffixes, trace.thinking_tokens + each * in_vain)
    return Signal(trace, cuts, np.asarray(scores, dtype=float), np.array([*answers, final_answer(trace)]), tokens)
