"""Whether a word such as "technically" leads into a cancellation more often than to that place in other traces."""

from collections.abc import Sequence

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import MARKERS, OPENING, WINDOW, groups_of
from secondthoughts.experiments.stages.hypotheses.result import Markers
from secondthoughts.experiments.stages.label.courses import ReadingCourse
from secondthoughts.experiments.statistics import gap, share
from secondthoughts.experiments.statistics.results import UNDEFINED


def markers(courses: Sequence[ReadingCourse]) -> Markers | None:
    """The window ends with the cancelling sentence's opening, since "not necessarily all" is itself the statement."""
    changed = {c.trace: c.trace.sentences[c.turns[-1].sentence].start + OPENING for c in courses if c.is_cancelled}
    cuts = np.array(list(changed.values()))
    unchanged = [c.trace for c in courses if not c.turns and (cuts <= c.trace.thinking_tokens).any()]
    if not unchanged:
        return Markers(window=WINDOW, before=None, elsewhere=None, excess=UNDEFINED) if courses else None
    before = np.array([_marked(trace, np.array([cut])) for trace, cut in changed.items()])
    elsewhere = np.array([_marked(t, _nearest_openings(t, cuts[cuts <= t.thinking_tokens])) for t in unchanged])
    return Markers(
        window=WINDOW,
        before=share(before, groups_of(changed)),
        elsewhere=share(elsewhere, groups_of(unchanged)),
        excess=gap(100 * before, groups_of(changed), 100 * elsewhere, groups_of(unchanged)),
    )


def _nearest_openings(trace: Trace, cuts: np.ndarray) -> np.ndarray:
    """Markers like to open sentences, so the windows that are compared have to end with an opening too."""
    openings = np.array([sentence.start + OPENING for sentence in trace.sentences])
    return openings[np.abs(openings - cuts[:, None]).argmin(axis=1)]


def _marked(trace: Trace, ends: np.ndarray) -> float:
    """Returns the share of the windows up to these cuts in which a marker ends."""
    lengths = np.cumsum(list(map(len, trace.tokens)))
    read = np.searchsorted(lengths, [found.end() for found in MARKERS.finditer(trace.text)]) + 1
    return float((np.searchsorted(read, ends, "right") > np.searchsorted(read, ends - WINDOW, "right")).mean())
