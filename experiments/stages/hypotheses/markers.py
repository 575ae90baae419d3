"""Whether a word such as "technically" comes before a cancellation more often than at that place in other traces."""

from collections.abc import Sequence

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import MARKERS, WINDOW, groups_of
from secondthoughts.experiments.stages.hypotheses.result import Markers
from secondthoughts.experiments.statistics import gap, share
from secondthoughts.experiments.statistics.results import UNDEFINED
from secondthoughts.probes import follow


def markers(traces: Sequence[Trace], cut_every: int) -> Markers | None:
    """A change lies anywhere since the last cut, so the window is at least that long."""
    window, courses = max(WINDOW, cut_every), {trace: follow(trace.cuts, trace.log_odds) for trace in traces}
    changed = {trace: course.cut for trace, course in courses.items() if course.cut is not None}
    cuts = np.array(list(changed.values()))
    unchanged = [t for t, course in courses.items() if course.unchanged and (cuts <= t.thinking_tokens).any()]
    if not unchanged:
        return Markers(window=window, before=None, elsewhere=None, excess=UNDEFINED) if traces else None
    before = np.array([_marked(trace, np.array([cut]), window) for trace, cut in changed.items()])
    elsewhere = np.array([_marked(trace, cuts[cuts <= trace.thinking_tokens], window) for trace in unchanged])
    return Markers(
        window=window,
        before=share(before, groups_of(changed)),
        elsewhere=share(elsewhere, groups_of(unchanged)),
        excess=gap(100 * before, groups_of(changed), 100 * elsewhere, groups_of(unchanged)),
    )


def _marked(trace: Trace, ends: np.ndarray, window: int) -> float:
    """Returns the share of the windows up to these cuts in which a marker ends."""
    lengths = np.cumsum(list(map(len, trace.tokens)))
    read = np.searchsorted(lengths, [found.end() for found in MARKERS.finditer(trace.text)]) + 1
    return float((np.searchsorted(read, ends, "right") > np.searchsorted(read, ends - window, "right")).mean())
