"""The trace viewer, for the report and for notebooks."""

import base64
import gzip
import html
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.colours import BLUE, STRONGEST_TINT, VERMILION
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.display.phrases import course_name
from secondthoughts.experiments.display.style import GREEN
from secondthoughts.experiments.stages.label.courses import NAMES
from secondthoughts.experiments.stages.locate.detectors import Cuts, detect
from secondthoughts.experiments.stages.locate.turns import Located, locate_turns
from secondthoughts.experiments.stages.tracks import Tracks, load_readings, load_tracks, tracked_layers
from secondthoughts.probes import follow
from secondthoughts.probes.splits import distinct_thinking

MOST_LAYERS = 6
"""Each adds about a byte a token to the page."""
MOST_TOKENS = 3_000_000
"""A browser opens a page with so many in seconds. `view` shows any other traces."""
STEPS = 10
"""A probe's log-odds are kept in tenths."""
SURE = 0.9


@dataclass(frozen=True, repr=False)
class View:
    """Shows as the viewer in a notebook. `page` is the same as a whole HTML document."""

    page: str
    height: int

    def _repr_html_(self) -> str:
        # In a frame of its own, two views do not share element ids, and nothing is typeset as mathematics.
        style, page = f"width:100%;height:{self.height}px;border:0", html.escape(self.page)
        return f'<iframe title="Traces" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def view(run: Run, traces: Sequence[Trace] | None = None, *, height: int = 720) -> View:
    """Returns the report's viewer for a notebook, with all the run's traces or with some."""
    return View(render(Path(__file__).with_name("view.html"), viewer=viewer_data(run, traces)), height)


def viewer_data(run: Run, traces: Sequence[Trace] | None = None) -> dict[str, Any]:
    """Returns what `viewer.js` reads. The plainest cancellations come first, and no trace starts a longer one."""
    asked = run.traces if traces is None else traces
    shown = distinct_thinking(asked) + [trace for trace in asked if trace.is_steered and trace.has_curve]
    readings = load_readings(run)
    located = locate_turns(run, readings, {})
    shown.sort(key=lambda trace: (_rank(located.get(trace.id)), follow(trace.cuts, trace.log_odds).cut is None))
    shown = shown[: int(np.searchsorted(np.cumsum([trace.thinking_tokens for trace in shown]), MOST_TOKENS)) + 1]
    layers, tracks = tracked_layers(run), load_tracks(run)
    if len(layers) > MOST_LAYERS:
        layers = [layers[round(place)] for place in np.linspace(0, len(layers) - 1, MOST_LAYERS)]
    probes = {"probe": tracks} | {f"layer {layer}": load_tracks(run, layer) for layer in layers} if tracks else {}
    probe_cuts = detect(run, {trace.id: tracks[trace.id] for trace in shown if trace.id in tracks})
    words: dict[str, int] = {}
    return {
        "traces": [_about(trace, probe_cuts) | _turns(trace, located.get(trace.id)) for trace in shown],
        "tokens": _packed([[words.setdefault(token, len(words)) for token in trace.tokens] for trace in shown]),
        "words": list(words),
        "probes": [{"name": name, "values": _packed_tracks(shown, probes[name])} for name in probes],
        "readings": _packed_tracks(shown, {id_: reading.held for id_, reading in readings.items()}),
        "steps": STEPS,
        "blue": BLUE,
        "vermilion": VERMILION,
        "green": GREEN,
        "strongestTint": STRONGEST_TINT,
    }


def _rank(found: Located | None) -> tuple[bool, int, float]:
    """Sorts sure cancellations with few turns to the front, and then the other traces that turn."""
    if not (found and found.turns):
        return True, sys.maxsize, 0
    return found.turns[-1].to > 0 or found.chance < SURE, len(found.turns), -found.chance


def _turns(trace: Trace, found: Located | None) -> dict[str, Any]:
    if not found:
        return {"turns": None, "course": ""}
    turns = [{"cut": trace.sentences[turn.sentence].end, "to": NAMES[turn.to]} for turn in found.turns]
    return {"turns": turns, "course": f"turns {turns[-1]['to']}" if turns else "no turn"}


def _about(trace: Trace, probe_cuts: Cuts) -> dict[str, Any]:
    item, course = trace.item, follow(trace.cuts, trace.log_odds)
    return {
        "id": trace.id,
        "family": item.family,
        "prompt": item.text,
        "target": f"{item.target} ({item.reading})",
        "rival": item.against + (" (literal)" if item.literal else ""),
        "cuts": trace.cuts.tolist(),
        "forced": trace.log_odds.round(2).tolist(),
        "probed": trace.id in probe_cuts,
        "kind": course_name(course.kind),
        "cut": course.cut,
        "probeCut": probe_cuts.get(trace.id),
        "ending": trace.ending,
        "answer": trace.answer_text,
    }


def _packed_tracks(traces: Sequence[Trace], tracks: Tracks) -> str:
    return _packed([np.round(STEPS * tracks.get(t.id, np.zeros(t.thinking_tokens + 1))) for t in traces])


def _packed(parts: Sequence[Any]) -> str:
    """Packs whole numbers end to end. As JSON they would make a page several times as large, and slow to open."""
    numbers = np.concatenate([[], *parts]).astype("<i4")
    return base64.b64encode(gzip.compress(numbers.tobytes(), compresslevel=4, mtime=0)).decode()
