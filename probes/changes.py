"""The course of the answer along one curve, and where it changes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

MARGIN = 1.0
"""An answer is firm only if its log-odds get this far from 0: a probability of 73%."""
PERSISTENCE = 8
"""An answer is firm only if it holds at cuts this many tokens apart, or is the first one."""
STRIDE = 16
"""A probe's track is looked at this often at least. At every token it would flicker where forced answers cannot."""

Kind = Literal[
    "held", "never-held", "held-then-cancelled", "entertained-then-cancelled", "adopted-late", "wavering", "undecided"
]
"""What became of the pragmatic answer, or else the correct one. Here `cancelled` means that it was abandoned."""


@dataclass(frozen=True)
class Course:
    """What became of an answer along a curve: its `kind`, and the `cut` at which it was abandoned, if it was."""

    kind: Kind
    cut: int | None = None
    """The reversal: the cut from which a trace that held the answer stays against it."""

    @property
    def unchanged(self) -> bool:
        """Whether the firm answer is the same throughout."""
        return self.kind in ("held", "never-held")


def firm_answers(cuts: Int[np.ndarray, " cut"], log_odds: Float[np.ndarray, " cut"]) -> list[tuple[bool, int]]:
    """Returns the first firm answer and each change of it: whether it is the positive one, and where it sets in."""
    positive = log_odds > 0
    firm: list[tuple[bool, int]] = []
    for stretch in np.split(np.arange(len(cuts)), np.flatnonzero(np.diff(positive)) + 1):
        first, last = int(cuts[stretch[0]]), int(cuts[stretch[-1]])
        answer = bool(positive[stretch[0]])
        is_firm = np.abs(log_odds[stretch]).max() >= MARGIN and (last - first >= PERSISTENCE or first == cuts[0])
        if is_firm and not (firm and firm[-1][0] == answer):
            firm.append((answer, first))
    return firm


def follow(cuts: Int[np.ndarray, " cut"], log_odds: Float[np.ndarray, " cut"]) -> Course:
    """Returns the course of the answer along a curve of log-odds, such as `trace.cuts` and `trace.log_odds`."""
    if not (firm := firm_answers(cuts, log_odds)):
        return Course("undecided")
    answers = [answer for answer, _ in firm]
    if answers[-1] != (log_odds[-1] > 0):
        return Course("wavering")
    if answers[-1]:
        if len(firm) > 2:
            return Course("wavering")
        return Course("held" if len(firm) == 1 else "adopted-late")
    if len(firm) == 1:
        return Course("never-held")
    if answers.count(True) > 1:
        return Course("wavering", firm[-1][1])
    return Course("held-then-cancelled" if firm[0] == (True, cuts[0]) else "entertained-then-cancelled", firm[-1][1])


def follow_track(track: Float[np.ndarray, " token"], cut_every: int = STRIDE) -> Course:
    """Returns the course along an estimate at every token, with its reversal narrowed to the token.

    It is not looked at on the trace's own cuts, since refined ones would give away where the forced answers change.
    """
    seen = np.union1d(np.arange(0, len(track), min(cut_every, STRIDE)), [len(track) - 1])
    course = follow(seen, track[seen])
    return course if course.cut is None else Course(course.kind, int(np.flatnonzero(track[: course.cut] > 0)[-1]) + 1)


def bounds(cuts: Int[np.ndarray, " cut"], log_odds: Float[np.ndarray, " cut"], cut: int) -> tuple[int, int]:
    """Returns a reversal's bounds: just after the last cut firmly for the answer, and the next firmly against."""
    return int(cuts[(cuts < cut) & (log_odds >= MARGIN)][-1]) + 1, int(cuts[(cuts >= cut) & (log_odds <= -MARGIN)][0])
