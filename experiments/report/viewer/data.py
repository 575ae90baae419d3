"""Packing traces for the viewer's scripts."""

import base64
import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.colours import BLUE, STRONGEST_TINT, VERMILION
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import course_name
from secondthoughts.experiments.display.style import GREEN
from secondthoughts.experiments.report.viewer.details import LAYER_STEPS, STEPS, Details
from secondthoughts.experiments.stages.label.labels import LITERAL, PRAGMATIC
from secondthoughts.experiments.stages.locate.selections import answer_kinds, reading_kinds

MOST_VALUES = 25_000_000
"""A token has one, and another for each layer. A browser opens a page with so many in seconds. Further traces are
counted and listed, and `view` shows them."""
BLOCK_SIZE = 8
"""So many traces are unpacked together."""


@dataclass(frozen=True)
class ViewerData:
    """What `store.js` reads. Texts and blocks are JSON, gzipped and in base64."""

    index: dict[str, Any]
    texts: str
    blocks: list[str]


def viewer_data(run: Run, traces: Sequence[Trace], selections: Mapping[str, Selection]) -> ViewerData:
    """Returns the traces, with the most telling first, and those that each selection has."""
    details = Details(run, traces)
    ordered = sorted(details.traces, key=details.plainness)
    numbers = {trace.id: number for number, trace in enumerate(ordered)}
    sizes = accumulate((trace.thinking_tokens + 1) * (1 + len(details.layers)) for trace in ordered)
    held = [trace for trace, size in zip(ordered, sizes, strict=True) if size <= MOST_VALUES] or ordered[:1]
    index = {
        "ids": list(numbers),
        "telling": 0 if ordered and ordered[0].thinking_tokens else None,
        "filters": _filters(run, ordered, details),
        "sets": {
            key: {"name": name, "traces": sorted(numbers[trace.id] for trace in members)}
            for key, (name, members) in selections.items()
        },
        "layers": list(details.layers),
        "readings": [PRAGMATIC, LITERAL] if details.readings else None,
        "blockSize": BLOCK_SIZE,
        "steps": STEPS,
        "layerSteps": LAYER_STEPS,
        "blue": BLUE,
        "vermilion": VERMILION,
        "green": GREEN,
        "strongestTint": STRONGEST_TINT,
    }
    texts = [[details.prompt(trace), trace.text, trace.answer_text] for trace in held]
    blocks = (list(map(details.of, held[start : start + BLOCK_SIZE])) for start in range(0, len(held), BLOCK_SIZE))
    return ViewerData(index, _packed(texts), list(map(_packed, blocks)))


def _filters(run: Run, traces: Sequence[Trace], details: Details) -> dict[str, dict[str, Any]]:
    """Returns each filter's values, and each trace's place among them. Only traces in the tables have a kind."""
    readings = {trace.id: kind for trace, kind in reading_kinds(run, details.courses).items()}
    answers = {trace.id: kind for trace, kind in answer_kinds(run).items()}
    states_any = any(kind != "unstated" for kind in readings.values())
    ways: dict[str, Callable[[Trace], str]] = {
        "family": lambda trace: trace.item.family,
        "format": lambda trace: trace.item.extra.get("format", ""),
        "condition": lambda trace: trace.condition,
        "dose": lambda trace: trace.dose,
        "reading": lambda trace: readings.get(trace.id, "").replace("-", " ") if states_any else "",
        "answer": lambda trace: course_name(answers.get(trace.id, "")),
    }
    filters = {}
    for key, way in ways.items():
        cells = list(map(way, traces))
        if len(set(cells)) > 1:
            places = {value: place for place, value in enumerate(sorted(set(cells) - {""}))}
            codes = [places.get(cell, -1) for cell in cells]
            filters[key] = {"label": key.capitalize(), "values": list(places), "codes": codes}
    return filters


def _packed(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()
