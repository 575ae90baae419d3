"""Tidy tables for R or pandas."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import replacing
from secondthoughts.activations.storage.folder import list_table

KEYS = ("trace", "item", "family", "condition", "dose", "seed")
ITEM_COLUMNS = ("group", "split", "pragmatic", "literal", "correct")
_FORMULA = re.compile(r"(?![+-]?[\d.]*\Z)[=+\-@\t\r]")


def write_trace_table(run: Run, name: str, columns: Sequence[str], rows: Iterable[tuple[Trace, Sequence[Any]]]) -> None:
    """Writes a table of the run. A row has its trace's keys, then its values, then its item's other columns."""
    extra = list(dict.fromkeys(column for item in run.items for column in item.extra))
    header = [*KEYS, *columns, *ITEM_COLUMNS]
    for column in extra:
        while column in header:
            column = f"item_{column}"
        header.append(column)

    def cells(trace: Trace, values: Sequence[Any]) -> list[Any]:
        item = trace.item
        keys = [trace.id, item.id, item.family, trace.condition, trace.dose, trace.seed]
        return [*keys, *values, *(getattr(item, label) for label in ITEM_COLUMNS), *map(item.extra.get, extra)]

    list_table(run.path, name)
    write_table(run.path / name, header, (cells(*row) for row in rows))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a CSV file in which NaN is an empty cell and no text is a formula."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(map(_cell, header))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value):  # a spreadsheet would run it
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
