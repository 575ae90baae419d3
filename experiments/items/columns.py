"""An item as a row of named cells, and back."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from secondthoughts.activations import Item, UserError

LABELS = ("pragmatic", "literal", "correct")
OPTIONAL = ("id", "family", "group", "split", "trigger")
KNOWN = ("prompt", "options", *LABELS, *OPTIONAL)
FURTHER = (
    *("format", "wording", "class", "human_rate", "credit", "rater_question", "labels"),
    *("pragmatic_paraphrase", "literal_paraphrase"),
)
"""They have a meaning, and are kept in an item's `extra` like any other column."""
MOST_PROMPT, MOST_OPTIONS, MOST_OPTION = 1_000_000, 256, 2000
"""Texts are measured in characters."""


def column_name(header: Any) -> str:
    """Our own columns are known in any letter case, and with spaces. Other columns keep their spelling."""
    name = text_of(header)
    return ours if (ours := re.sub(r"[\s-]+", "_", name.lower())) in (*KNOWN, *FURTHER) else name


def text_of(cell: Any) -> str:
    if isinstance(cell, float) and math.isnan(cell):  # a gap in a data frame
        return ""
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
    _check_sizes(cells["prompt"], options := _options(cells["options"]))
    # R writes NA for a gap. It is one wherever it can be nothing else.
    gaps = [*LABELS * ("NA" not in options), *["trigger"] * ("NA" not in cells["prompt"]), "human_rate"]
    cells = {name: text for name, text in cells.items() if text != "NA" or name not in gaps}
    if not cells.keys() & set(LABELS):
        raise UserError("Say which option is `correct`, or which is `pragmatic` and which `literal`.")
    if "human_rate" in cells:
        cells["human_rate"] = _share(cells["human_rate"])
    # A spreadsheet turns True into TRUE in a cell of its own, and leaves it alone in True|False.
    spelt = {option.casefold(): option for option in options}
    fields: dict[str, Any] = {name: spelt.get(cells[name].casefold(), cells[name]) for name in LABELS if name in cells}
    fields |= {name: cells[name] for name in OPTIONAL if name in cells}
    extra = {name: text for name, text in cells.items() if name not in KNOWN}
    return Item(cells["prompt"], options, **fields, extra=extra)


def _check_sizes(prompt: str, options: list[str]) -> None:
    for size, most, what in (
        (len(prompt), MOST_PROMPT, "The prompt has {:,} characters"),
        (len(options), MOST_OPTIONS, "There are {:,} options"),
        (max(map(len, options), default=0), MOST_OPTION, "An option has {:,} characters"),
    ):
        if size > most:
            raise UserError(f"{what.format(size)}, and the limit is {most:,}.")


def _share(text: str) -> str:
    """From 0 to 1 a comma can only be a decimal one."""
    number = text.replace(",", ".")
    try:
        share = float(number.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise UserError(f"`human_rate` is {text!r}. Write a share, as 0.75 or 75%.")
    return f"{share:.10g}" if text.endswith("%") else number


def _options(text: str) -> list[str]:
    if text.startswith("[") and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):  # pandas writes a list as Python does
            try:
                return [text_of(option) for option in parse(text)]
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    if "|" not in text:
        raise UserError(f'The options {text!r} are not a list. Write them as Yes|No or as ["Yes", "No"].')
    return [option.strip() for option in text.split("|")]


def as_row(item: Item) -> dict[str, Any]:
    """The item as a line of an item file."""
    fields = asdict(item)
    return {name: fields[name] for name in ("id", *KNOWN) if fields[name] is not None} | item.extra
