"""From what each sentence states to the reading that is held between them.

A sentence states the positive reading (+1), the negative one (-1) or neither (0). A reading probe's map has three
outputs, all log-odds: which reading, given that one is stated; whether one is; and which will be stated next.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit

SIDE, STATING, COMING = range(3)


class Reading(NamedTuple):
    """A reading probe's estimates along a trace, as log-odds. Each sees only the tokens up to it."""

    held: Float[np.ndarray, " token"]
    """The reading that is now held: the one being stated, or else the one that will be stated next."""
    stating: Float[np.ndarray, " token"]
    """That the current sentence states a reading."""
    side: Float[np.ndarray, " token"]
    """Which reading it states, if it does."""

    def at(self, cuts: Sequence[int] | np.ndarray) -> "Reading":
        """Returns just the estimates at these cuts."""
        return Reading(*(track[np.asarray(cuts)] for track in self))

    def chances(self) -> Float[np.ndarray, "token 3"]:
        """Returns the probabilities that the sentence states the positive reading, the negative one, and neither."""
        stating, side = expit(self.stating.astype(float)), expit(self.side.astype(float))
        return np.column_stack([stating * side, stating * (1 - side), 1 - stating])


class Memory:
    """The expected side of the last statement: 0 before any, and from -1 to 1. It can be fed a token at a time."""

    def __init__(self) -> None:
        self._last = 0.0

    def advance(self, side: np.ndarray, stating: np.ndarray, ends: Bool[np.ndarray, " token"]) -> np.ndarray:
        """Takes the next tokens' outputs and which of them end a sentence. Returns the memory just before each."""
        values = [self._last]
        for gate, stated in zip(expit(stating[ends]), np.tanh(side[ends] / 2), strict=True):
            values.append(gate * stated + (1 - gate) * values[-1])
        self._last = values[-1]
        return np.array(values)[np.cumsum(ends) - ends]


def reading_of(outputs: Float[np.ndarray, "token 3"], remembered: Float[np.ndarray, " token"]) -> Reading:
    """Returns the reading, given the map's outputs and what the memory adds to the log-odds of the next statement.

    P(held) = P(stating) P(side) + (1 - P(stating)) P(coming)
    """
    side, stating, coming = outputs[:, SIDE], outputs[:, STATING], outputs[:, COMING] + remembered
    positive, negative = (
        np.logaddexp(log_expit(stating) + log_expit(sign * side), log_expit(-stating) + log_expit(sign * coming))
        for sign in (1, -1)
    )
    return Reading(positive - negative, stating, side)
