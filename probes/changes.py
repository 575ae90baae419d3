"""The course of a reading along one curve, and where it is cancelled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

MARGIN = 1.0
"""A reading is firm only if its log-odds get this far from 0: a probability of 73%."""
PERSISTENCE = 8
"""A reading is firm only if it holds at cuts this many tokens apart, or is the first answer."""
STRIDE = 16
"""A probe's track is looked at this often at least. At every token it would flicker where forced answers cannot."""

Kind = Literal[
    "held", "never-held", "held-then-cancelled", "entertained-then-cancelled", "adopted-late", "wavering", "undecided"
]
"""What became of the reading that positive log-odds stand for: the pragmatic one, or else the correct one."""


@dataclass(frozen=True)
class Course:
    """What became of a reading along a curve: its `kind`, and the `cut` at which it was cancelled, if it was."""

    kind: Kind
    cut: int | None = None
    """The cancellation: the cut from which a trace that held the reading stays against it."""

    @property
    def unchanged(self) -> bool:
        """Whether the firm reading is the same throughout."""
        return self.kind in ("held", "never-held")


def follow(cuts: Int[np.ndarray, " cut"], log_odds: Float[np.ndarray, " cut"]) -> Course:
    """Returns the course of the reading along a curve of log-odds, such as `trace.cuts` and `trace.log_odds`."""
    positive = log_odds > 0
    firm: list[tuple[bool, int]] = []  # each change of firm reading, with the cut at which it sets in
    for stretch in np.split(np.arange(len(cuts)), np.flatnonzero(np.diff(positive)) + 1):
        first, last = int(cuts[stretch[0]]), int(cuts[stretch[-1]])
        reading = bool(positive[stretch[0]])
        is_firm = np.abs(log_odds[stretch]).max() >= MARGIN and (last - first >= PERSISTENCE or first == cuts[0])
        if is_firm and not (firm and firm[-1][0] == reading):
            firm.append((reading, first))
    readings = [reading for reading, _ in firm]
    if not firm:
        return Course("undecided")
    if readings[-1] != positive[-1]:
        return Course("wavering")
    if readings[-1]:
        if len(firm) > 2:
            return Course("wavering")
        return Course("held" if len(firm) == 1 else "adopted-late")
    if len(firm) == 1:
        return Course("never-held")
    if readings.count(True) > 1:
        return Course("wavering", firm[-1][1])
    return Course("held-then-cancelled" if firm[0] == (True, cuts[0]) else "entertained-then-cancelled", firm[-1][1])


def follow_track(track: Float[np.ndarray, " token"], cut_every: int = STRIDE) -> Course:
    """Returns the course along an estimate at every token, with its cancellation narrowed to the token.

    It is not looked at on the trace's own cuts, since refined ones would give away where the forced answers change.
    """
    seen = np.union1d(np.arange(0, len(track), min(cut_every, STRIDE)), [len(track) - 1])
    course = follow(seen, track[seen])
    return course if course.cut is None else Course(course.kind, int(np.flatnonzero(track[: course.cut] > 0)[-1]) + 1)


def bounds(cuts: Int[np.ndarray, " cut"], log_odds: Float[np.ndarray, " cut"], cut: int) -> tuple[int, int]:
    """Returns a cancellation's bounds: just after the last cut firmly for the reading, and the next firmly against."""
    return int(cuts[(cuts < cut) & (log_odds >= MARGIN)][-1]) + 1, int(cuts[(cuts >= cut) & (log_odds <= -MARGIN)][0])
