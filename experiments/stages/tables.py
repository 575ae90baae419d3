"""Tidy tables for R or pandas."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import replacing
from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.experiments.stages.results import is_current
from secondthoughts.experiments.stages.tracks import load_tracks
from secondthoughts.experiments.statistics.effects import ANSWERS
from secondthoughts.experiments.tracing.ratings import coded, coded_by

KEYS = ("trace", "item", "family", "condition", "dose", "seed")
_FORMULA = re.compile(r"(?![+-]?[\d.]*\Z)[=+\-@\t\r]")


def write_tables(run: Run) -> None:
    """The tables of answers, curves, effects and formats. A stage's table goes if it no longer agrees with them."""
    for stage, table in (("locate", "cancellations.csv"), ("readout", "readout.csv"), ("ablate", "ablations.csv")):
        if not is_current(run, stage):
            (run.path / table).unlink(missing_ok=True)

    run = coded(run)
    _write_answers(run)
    tracks = load_tracks(run)
    points = (
        (trace, [cut, log_odds, mass, *[tracks[trace.id][cut] if trace.id in tracks else None] * bool(tracks)])
        for trace in run.traces
        if not (trace.item.is_open or run.manifest.is_closed)
        for cut, log_odds, mass in zip(trace.cuts, trace.log_odds, trace.option_mass, strict=True)
    )
    write_trace_table(run, "curves.csv", ["cut", "log_odds", "option_mass", *["probe"] * bool(tracks)], points)

    _write_effects(run.path / "effects.csv", ["family", "condition", "dose"], effects(run))
    _write_effects(run.path / "formats.csv", ["family", "format", "condition", "dose"], effects(run, by_format=True))


def _write_answers(run: Run) -> None:
    rater = coded_by(run)
    columns: dict[str, Callable[[Trace], Any]] = {
        "answer": ANSWERS["written"],
        "forced_answer": ANSWERS["forced"],
        "log_odds": lambda trace: None if trace.item.is_open else trace.log_odds[-1],
        "thinking_tokens": lambda trace: trace.reported_tokens if run.manifest.is_closed else trace.thinking_tokens,
        "finished": lambda trace: trace.finished,
        "ending": lambda trace: trace.ending,
        "option_mass": lambda trace: trace.option_mass[-1],
        "reason": lambda trace: trace.reason,
        "cut_off": lambda trace: trace.cut_off_at is not None,
        "coded_by": lambda trace: (rater if trace.item.is_open else trace.coded_by) if trace.answer else None,
    }
    if any(item.is_open for item in run.items):
        columns["open_answer"] = lambda trace: trace.answer_text if trace.item.is_open else None
    write_trace_table(run, "answers.csv", list(columns), ((t, [of(t) for of in columns.values()]) for t in run.traces))


def _write_effects(path: Path, keys: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """The columns without a prefix are of the row's `measure`, but `committed` is always that of written answers."""

    def values(numbers: dict[str, Any]) -> list[Any]:
        effect, rates = numbers["effect"], [numbers[name].value for name in ("before", "after", "committed")]
        return [effect.value, effect.low, effect.high, numbers["items"], *rates, numbers["seed_sd"], numbers["p_holm"]]

    def cells(row: dict[str, Any]) -> list[Any]:
        counted = row[row["measure"]] | {"committed": row["written"]["committed"], "p_holm": row["p_holm"]}
        return [
            *(*map(row.get, keys), *values(counted), *values(row["forced"]), row["baseline"], row["measure"]),
            *(counted["effect"].left_out, counted["effect"].traces),
            *(*values(row["written"]), row["written"]["effect"].left_out),
        ]

    names = ["effect", "low", "high", "items", "before", "after", "committed", "seed_sd", "p_holm"]
    header = [*keys, *names, *(f"forced_{name}" for name in names), "baseline", "measure", "left_out", "traces"]
    write_table(path, [*header, *(f"written_{name}" for name in (*names, "left_out"))], map(cells, rows))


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

    write_table(run.path / name, header, (cells(*row) for row in rows))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(map(_cell, header))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value):  # a spreadsheet would run it
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
