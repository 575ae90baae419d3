"""Making our columns from those of another table."""

import re
from collections.abc import Mapping
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.experiments.items.columns import column_name, text_of

FIELD = re.compile(r"\{([^{}:]+)(?::([^{}]*=[^{}]*))?\}")
"""`{label}` is that column's cell, and `{label:0=No,1=Yes}` translates it."""


def needed_columns(columns: Mapping[str, str]) -> list[str]:
    """Those that a file's header must have."""
    named = [field[1].strip() for template in columns.values() for field in FIELD.finditer(template)]
    lacking = [ours for ours in ("prompt", "options") if ours not in map(column_name, columns)]
    if not (needed := list(dict.fromkeys([*named, *lacking]))):
        raise UserError("The column mapping names none of the file's columns. Write one in braces: prompt={question}.")
    return needed


def mapped(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    cells = {name.casefold(): text_of(cell) for name, cell in row.items()}

    def fill(field: re.Match[str]) -> str:
        if (cell := cells.get(column_name(field[1]).casefold())) is None:
            raise UserError(f"There is no column `{field[1]}`.")
        pairs = (pair.partition("=") for pair in (field[2] or "").split(","))
        words = {theirs.strip().casefold(): ours.strip() for theirs, _, ours in pairs}
        if field[2] and cell.casefold() not in words:
            raise UserError(f"`{field[1]}` is {cell!r}, for which {field[0]} has no word.")
        return words[cell.casefold()] if field[2] else cell

    return {**row} | {column_name(ours): FIELD.sub(fill, template) for ours, template in columns.items()}
