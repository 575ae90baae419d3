"""Where the reading turns: by sure labels, and by a probe's probabilities for each sentence.

A reading is +1 or -1, and 0 is none. `start` is the one that is held before any is stated, if that is known.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

SIDES = (1, -1)
"""The readings, in the order of the columns that stand for them."""
SURE_ENOUGH = 2 / 3
"""On development items this halved the false alarms of a bound of one half, and lost one last turn in fifty."""
Chances = Float[np.ndarray, "sentence 2"]


class Turn(NamedTuple):
    """A sentence, by its number, that states the other reading than the one that was held."""

    sentence: int
    to: int


def turns_of(stated: Iterable[int], start: int = 0) -> list[Turn]:
    """Returns every turn, given the reading that each sentence states."""
    turns, held = [], start
    for sentence, reading in enumerate(map(int, stated)):
        if reading and reading == -held:
            turns.append(Turn(sentence, reading))
        held = reading or held
    return turns


def _held_before(chances: Chances, start: int) -> Float[np.ndarray, "boundary 2"]:
    """Returns the probability that each reading is held before each sentence, and after the last."""
    held = [np.equal(SIDES, start).astype(float)]
    for stated in chances:
        held.append(stated + (1 - stated.sum()) * held[-1])
    return np.array(held)


def last_turn_chances(chances: Chances, start: int = 0) -> Chances:
    """Returns for each sentence and reading the probability that the last turn is there and to it.

    That is P(the other is held before) P(this sentence states it) P(no later one states the other), with sentences
    taken as independent. What is left of 1 is the probability of no turn.
    """
    spares = 1 - chances[:, ::-1]
    never_undone = np.cumprod(np.vstack([spares, [1, 1]])[::-1], axis=0)[::-1][1:]
    return _held_before(chances, start)[:-1, ::-1] * chances * never_undone


def likeliest_turns(chances: Chances, start: int = 0) -> list[Turn]:
    """Returns the likeliest last turn and those before it, or none unless some turn is `SURE_ENOUGH`.

    Each earlier one is the likeliest last turn up to the next, if it is likelier than none.
    """
    turns: list[Turn] = []
    least = SURE_ENOUGH
    last, held = last_turn_chances(chances, start), _held_before(chances, start)
    while last.sum() > least:
        sentence, column = map(int, np.unravel_index(last.argmax(), last.shape))
        turns.insert(0, Turn(sentence, SIDES[column]))
        last = last_turn_chances(chances[:sentence], start)
        last[:, column] = 0
        least = held[sentence, 1 - column] / 2
    return turns
