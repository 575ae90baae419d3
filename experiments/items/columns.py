"""An item as a row of named cells, and back."""

import ast
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from secondthoughts.activations import Item, UserError

LABELS = ("pragmatic", "literal", "correct")
OPTIONAL = ("id", "family", "group", "split", "trigger")
KNOWN = ("prompt", "options", *LABELS, *OPTIONAL)


def column_name(header: Any) -> str:
    """Our own columns are known in any letter case. Other columns keep their spelling."""
    name = text_of(header)
    return name.lower() if name.lower() in KNOWN else name


def text_of(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet holds 7 as 7.0
        cell = int(cell)
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return "" if cell is None else str(cell).replace("\r\n", "\n").strip()


def as_item(row: Mapping[str, Any]) -> Item:
    cells = {name: text for name, cell in row.items() if (text := text_of(cell))}
    for name in ("prompt", "options"):
        if name not in cells:
            raise UserError(f"`{name}` is missing or empty.")
    if not cells.keys() & set(LABELS):
        raise UserError("Say which option is `correct`, or which is `pragmatic` and which `literal`.")
    options = _options(cells["options"])
    # A spreadsheet turns True into TRUE in a cell of its own, and leaves it alone in True|False.
    spelt = {option.casefold(): option for option in options}
    fields: dict[str, Any] = {name: spelt.get(cells[name].casefold(), cells[name]) for name in LABELS if name in cells}
    fields |= {name: cells[name] for name in OPTIONAL if name in cells}
    extra = {name: text for name, text in cells.items() if name not in KNOWN}
    return Item(cells["prompt"], options, **fields, extra=extra)


def _options(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):  # pandas writes a list as Python does
            try:
                return [text_of(option) for option in parse(text)]
            except (ValueError, SyntaxError, TypeError):
                continue
    if "|" not in text:
        raise UserError(f'The options {text!r} are not a list. Write them as Yes|No or as ["Yes", "No"].')
    return [option.strip() for option in text.split("|")]


def as_row(item: Item) -> dict[str, Any]:
    """The item as a line of an item file."""
    fields = asdict(item)
    return {name: fields[name] for name in ("id", *KNOWN) if fields[name] is not None} | item.extra
