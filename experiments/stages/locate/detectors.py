"""How the answer probe's reversals compare with those of the forced answers, and with simpler guesses."""

from collections.abc import Mapping, Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.locate.result import Aligned, Detection, Detectors, Lag
from secondthoughts.experiments.stages.tracks import Tracks
from secondthoughts.experiments.statistics import Estimate, change, mean, share
from secondthoughts.probes import Course, follow, follow_track

NEAR = 32
"""A detector has found a reversal if it puts it within this many tokens."""
OFFSETS = np.arange(-96, 97, 4)

Cuts = Mapping[str, int | None]
Courses = Mapping[str, Course]


def detect(run: Run, tracks: Tracks) -> Cuts:
    """Returns the cut at which each track abandons the answer, if it does."""
    return {id_: follow_track(track, run.manifest.recording.cut_every).cut for id_, track in tracks.items()}


def compare(traces: Sequence[Trace], courses: Courses, by_probe: Cuts, by_text: Cuts) -> Detectors:
    """Scores the answer probe and its rivals against forced answers. A reversal that one misses counts against it."""
    forced = {trace: cut for trace in traces if (cut := courses[trace.id].cut) is not None}
    guesses = {"text": by_text} if by_text else {}
    if len(set(groups_of(forced))) > 1:  # the median of the other groups, which it names for every trace
        others = {t.id: [cut for other, cut in forced.items() if other.item.group != t.item.group] for t in traces}
        guesses["position"] = {id_: int(np.median(cuts)) for id_, cuts in others.items()}

    def hits(cuts: Cuts) -> np.ndarray:
        pairs = [(cut, cuts.get(trace.id)) for trace, cut in forced.items()]
        return np.array([guess is not None and abs(guess - cut) <= NEAR for cut, guess in pairs])

    def score(cuts: Cuts) -> Detection:
        named = [trace for trace in traces if cuts.get(trace.id) is not None]
        found = {trace for trace, hit in zip(forced, hits(cuts), strict=True) if hit}
        unchanged = [trace for trace in traces if courses[trace.id].unchanged]
        flagged = [cuts.get(trace.id) is not None for trace in unchanged]
        return Detection(
            near=NEAR,
            pairs=[(cut, cuts.get(trace.id)) for trace, cut in forced.items()],
            found=len(found),
            recall=share(hits(cuts), groups_of(forced)),
            precision=share([trace in found for trace in named], groups_of(named)),
            others=len(unchanged),
            flagged=sum(flagged),
            false_alarms=share(flagged, groups_of(unchanged)),
        )

    def lead(cuts: Cuts) -> Estimate | None:
        return change(100.0 * hits(by_probe) - 100 * hits(cuts), groups_of(forced)) if forced else None

    rivals = {name: score(cuts).but(lead=lead(cuts)) for name, cuts in guesses.items()}
    return Detectors(probe=score(by_probe), rivals=rivals)


def lag(traces: Sequence[Trace], courses: Courses, tracks: Tracks) -> Lag | None:
    """Both cuts are found by the same rule on the same grid, so that neither has the finer one."""
    pairs = {t: (courses[t.id].cut, follow(t.cuts, tracks[t.id][t.cuts].astype(float)).cut) for t in traces}
    lags = {trace: ours - forced for trace, (forced, ours) in pairs.items() if forced is not None and ours is not None}
    return summarise_lags(lags)


def summarise_lags(lags: Mapping[Trace, int]) -> Lag | None:
    if not lags:
        return None
    values = list(lags.values())
    return Lag(traces=len(lags), mean=mean(values, groups_of(lags)), quartiles=np.quantile(values, [0.25, 0.5, 0.75]))


def aligned(traces: Sequence[Trace], courses: Courses, tracks: Mapping[str | int, Tracks]) -> Aligned | None:
    """Returns the mean log-odds around the reversal. A trace's first and last values are carried outwards."""
    places = {t: np.clip(cut + OFFSETS, 0, t.thinking_tokens) for t in traces if (cut := courses[t.id].cut) is not None}
    if not places:
        return None
    rows = {str(name): np.mean([tracks[name][t.id][at] for t, at in places.items()], axis=0) for name in tracks}
    rows["forced"] = np.mean([trace.log_odds_at(at) for trace, at in places.items()], axis=0)
    return Aligned(traces=len(places), offsets=OFFSETS, log_odds=rows)
