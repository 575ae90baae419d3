"""How the probe's cancellations compare with those of the forced answers, and with simpler guesses."""

from collections.abc import Mapping, Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.results import Result
from secondthoughts.experiments.stages.tracks import Tracks
from secondthoughts.experiments.statistics.intervals import change, mean, share
from secondthoughts.probes import Course, follow, follow_track

NEAR = 32
"""A detector has found a cancellation if it puts it within this many tokens."""
OFFSETS = np.arange(-96, 97, 4)

Cuts = Mapping[str, int | None]
Courses = Mapping[str, Course]


def detect(run: Run, tracks: Tracks) -> Cuts:
    return {id_: follow_track(track, run.manifest.recording.cut_every).cut for id_, track in tracks.items()}


def compare(traces: Sequence[Trace], courses: Courses, by_probe: Cuts, by_text: Cuts) -> Result:
    """A cancellation that a detector misses counts against it."""
    forced = {trace: cut for trace in traces if (cut := courses[trace.id].cut) is not None}
    guesses = {"text": by_text} if by_text else {}
    if len(set(groups_of(forced))) > 1:  # the median of the other groups, which it names for every trace
        others = {t.id: [cut for other, cut in forced.items() if other.item.group != t.item.group] for t in traces}
        guesses["position"] = {id_: int(np.median(cuts)) for id_, cuts in others.items()}

    def hits(cuts: Cuts) -> np.ndarray:
        return np.array([(own := cuts.get(t.id)) is not None and abs(own - cut) <= NEAR for t, cut in forced.items()])

    def score(cuts: Cuts) -> Result:
        named = [trace for trace in traces if cuts.get(trace.id) is not None]
        found = {trace for trace, hit in zip(forced, hits(cuts), strict=True) if hit}
        unchanged = [trace for trace in traces if courses[trace.id].unchanged]
        flagged = [cuts.get(trace.id) is not None for trace in unchanged]
        return {
            "near": NEAR,
            "pairs": [(cut, cuts.get(trace.id)) for trace, cut in forced.items()],
            "found": len(found),
            "recall": share(hits(cuts), groups_of(forced)),
            "precision": share([trace in found for trace in named], groups_of(named)),
            "others": len(unchanged),
            "flagged": sum(flagged),
            "false_alarms": share(flagged, groups_of(unchanged)),
        }

    def lead(cuts: Cuts) -> Result:
        return {"lead": change(100.0 * hits(by_probe) - 100 * hits(cuts), groups_of(forced)) if forced else None}

    return {"probe": score(by_probe), "rivals": {name: score(cuts) | lead(cuts) for name, cuts in guesses.items()}}


def lag(traces: Sequence[Trace], courses: Courses, tracks: Tracks) -> Result | None:
    """The probe's cut less the forced one, by the same rule on the same cuts, so that neither has the finer grid."""
    pairs = {t: (courses[t.id].cut, follow(t.cuts, tracks[t.id][t.cuts].astype(float)).cut) for t in traces}
    lags = {trace: ours - forced for trace, (forced, ours) in pairs.items() if forced is not None and ours is not None}
    if not lags:
        return None
    values = list(lags.values())
    return {
        "traces": len(lags),
        "mean": mean(values, groups_of(lags)),
        "quartiles": np.quantile(values, [0.25, 0.5, 0.75]),
    }


def aligned(traces: Sequence[Trace], courses: Courses, tracks: Mapping[str | int, Tracks]) -> Result | None:
    """Mean log-odds around the cancellation. A trace's first and last values are carried outwards."""
    places = {t: np.clip(cut + OFFSETS, 0, t.thinking_tokens) for t in traces if (cut := courses[t.id].cut) is not None}
    if not places:
        return None
    rows = {name: np.mean([own[t.id][at] for t, at in places.items()], axis=0) for name, own in tracks.items()}
    rows["forced"] = np.mean([trace.log_odds_at(at) for trace, at in places.items()], axis=0)
    return {"traces": len(places), "offsets": OFFSETS, "log_odds": rows}
