"""Making our columns from those of another table."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.activations.item import GAPS
from secondthoughts.experiments.items.columns import UNCALCULATED, check_cell, column_name, options_in, text_of

FIELD = re.compile(r"\{([^{}:]+)(?::list|:([^{}]*=[^{}]*))?\}")
"""`{label}` is that column's cell, and `{label:0=No,1=Yes}` translates it."""
LIST_FIELD = re.compile(r"\{[^{}:]+:list\}")
"""Among options, `{choices:list}` stands for all those that the cell lists."""
OTHERS = "*"
"""In a translation, it leaves the cells that are not listed as they are."""
BAR_OUTSIDE_FIELDS = re.compile(r"\|(?![^{}]*\})")
ASKING = ("prompt", "messages", "question", "input", "problem")
ANSWERING = ("options", "choices", "a", "target", "answerkey", "correct", "answer", "final_answer", "solution")

Needed = Sequence[str | tuple[str, ...]]
"""The columns that a header must have. Of those in a tuple, any one will do."""


def needed_columns(columns: Mapping[str, str]) -> Needed:
    """Returns the columns that a file's header must have under this mapping."""
    named = [field[1].strip() for template in columns.values() for field in FIELD.finditer(template)]
    made = {column_name(name).casefold() for name in columns}
    lacking = [names for names in (ASKING, ANSWERING) if made.isdisjoint(names)]
    needed: Needed = [*dict.fromkeys(named), *lacking]
    if not needed:
        raise UserError("The column mapping names none of the file's columns. Write one in braces: prompt={question}.")
    return needed


def mapped(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Returns the row with each of the `columns` filled in from its template."""
    cells, made = {name.casefold(): cell for name, cell in row.items()}, dict(row)
    for name, template in columns.items():
        ours = column_name(name)
        if ours == "options" and len(templates := _option_templates(template)) > 1:
            # The template is split before it is filled, so that no cell can add an option. Rows may differ in length.
            made[ours] = [option for part in templates for option in _filled_options(part, cells) if option]
        else:
            made[ours] = _filled(template, cells, is_part=not FIELD.fullmatch(template.strip()))
    return made


def _option_templates(template: str) -> list[str]:
    with suppress(ValueError):
        if isinstance(listed := json.loads(template), list):
            return list(map(text_of, listed))
    return BAR_OUTSIDE_FIELDS.split(template)


def _filled_options(template: str, cells: Mapping[str, Any]) -> list[str]:
    text = _filled(template, cells, is_part=True).strip()
    is_list = "|" in text or (text.startswith("[") and text.endswith("]"))
    return options_in(text) if is_list and LIST_FIELD.search(template) else [text]


def _filled(template: str, cells: Mapping[str, Any], *, is_part: bool) -> str:
    """`is_part` says that a cell becomes part of a text or of a list, where a gap or an error would go unnoticed."""

    def fill(field: re.Match[str]) -> str:
        name = field[1]
        if (key := column_name(name).casefold()) not in cells:
            raise UserError(f"There is no column `{name}`.")
        text = text_of(cell := cells[key])
        if cell is UNCALCULATED:
            check_cell(name, cell)
        if field[2]:
            pairs = [pair.partition("=") for pair in field[2].split(",")]
            words = {theirs.strip().casefold(): ours.strip() for theirs, equals, ours in pairs if equals}
            if text.casefold() in words:
                return words[text.casefold()]
            if OTHERS not in (theirs.strip() for theirs, equals, _ in pairs if not equals):
                raise UserError(f"`{name}` is {text!r}, for which {field[0]} has no word.")
        if is_part:
            check_cell(name, cell, f" If it is meant as text, write {{{name}:{text}={text},*}}.")
        if is_part and text in GAPS:
            raise UserError(
                f"`{name}` is {text}, which often stands for a gap. Write {{{name}:{text}=,*}} if it is one, and "
                f"{{{name}:{text}={text},*}} if it is text."
            )
        return text

    return FIELD.sub(fill, template)
