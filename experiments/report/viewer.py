"""What the trace viewer shows of each trace."""

from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.colours import BLUE, STRONGEST_TINT, VERMILION
from secondthoughts.experiments.stages.results import load_tracks
from secondthoughts.probes import follow
from secondthoughts.probes.splits import distinct_thinking


def viewer_data(run: Run) -> dict[str, Any]:
    """Traces with a cancellation come first. A budget is left out where a longer trace begins with it."""
    tracks, traces = load_tracks(run), []
    for trace in distinct_thinking(run.traces):
        item, course, track = trace.item, follow(trace.cuts, trace.log_odds), tracks.get(trace.id)
        traces.append(
            {
                "id": trace.id,
                "prompt": item.prompt,
                "target": f"{item.target} ({item.reading})",
                "rival": " or ".join(item.rivals) + " (literal)" * bool(item.literal),
                "tokens": trace.tokens,
                "cuts": trace.cuts.tolist(),
                "forced": trace.log_odds.round(2).tolist(),
                "probe": None if track is None else track.astype(float).round(1).tolist(),
                "kind": course.kind,
                "cut": course.cut,
                "probeCut": None if track is None else follow(np.arange(len(track)), track).cut,
                "ending": trace.ending,
                "answer": trace.answer_text,
            }
        )
    traces.sort(key=lambda shown: shown["cut"] is None)
    return {"traces": traces, "blue": BLUE, "vermilion": VERMILION, "strongestTint": STRONGEST_TINT}
