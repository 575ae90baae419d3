"""Tidy tables for R or pandas."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import replacing
from secondthoughts.experiments.stages.effects import effects
from secondthoughts.experiments.stages.results import is_current, load_tracks

KEYS = ("trace", "item", "family", "condition", "dose", "seed")
_FORMULA = re.compile(r"(?![+-]?[\d.]*\Z)[=+\-@\t\r]")


def write_tables(run: Run) -> None:
    """`answers.csv`, `curves.csv` and `effects.csv`. A stage's table goes if it no longer agrees with them."""
    for stage, table in (("locate", "cancellations.csv"), ("readout", "readout.csv"), ("ablate", "ablations.csv")):
        if not is_current(run, stage):
            (run.path / table).unlink(missing_ok=True)

    columns = ["answer", "forced_answer", "log_odds", "thinking_tokens", "finished", "ending", "option_mass", "reason"]
    answers = (
        (
            t,
            [
                t.answer,
                t.forced_answer,
                t.log_odds[-1],
                t.thinking_tokens,
                t.finished,
                t.ending,
                t.option_mass[-1],
                t.reason,
            ],
        )
        for t in run.traces
    )
    write_trace_table(run, "answers.csv", columns, answers)

    tracks = load_tracks(run)
    points = (
        (trace, [cut, log_odds, mass, *[tracks[trace.id][cut] if trace.id in tracks else None] * bool(tracks)])
        for trace in run.traces
        for cut, log_odds, mass in zip(trace.cuts, trace.log_odds, trace.option_mass, strict=True)
    )
    write_trace_table(run, "curves.csv", ["cut", "log_odds", "option_mass", *["probe"] * bool(tracks)], points)

    def numbers(measure: dict[str, Any]) -> list[Any]:
        return [measure["effect"].value, measure["effect"].low, measure["effect"].high, measure["items"]]

    names = ["effect", "low", "high", "items"]
    _write(
        run.path / "effects.csv",
        ["family", "condition", "dose", *names, *(f"forced_{name}" for name in names), "baseline"],
        (
            [r["family"], r["condition"], r["dose"], *numbers(r["written"]), *numbers(r["forced"]), r["baseline"]]
            for r in effects(run)
        ),
    )


def write_trace_table(run: Run, name: str, columns: Sequence[str], rows: Iterable[tuple[Trace, Sequence[Any]]]) -> None:
    """Each row's values come after its trace's keys, and before its item's labels and further columns."""
    labels = ["group", "split", "pragmatic", "literal", "correct"]
    extra = list(dict.fromkeys(column for item in run.items for column in item.extra))
    header = [*KEYS, *columns, *labels]
    for column in extra:
        while column in header:
            column = f"item_{column}"
        header.append(column)

    def cells(trace: Trace, values: Sequence[Any]) -> list[Any]:
        item = trace.item
        keys = [trace.id, item.id, item.family, trace.condition, trace.dose, trace.seed]
        return [*keys, *values, *(getattr(item, label) for label in labels), *map(item.extra.get, extra)]

    _write(run.path / name, header, (cells(*row) for row in rows))


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(map(_cell, header))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value):  # a spreadsheet would run it
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
