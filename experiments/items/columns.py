"""An item as a row of named cells, and back."""

import ast
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date, time
from functools import partial
from typing import Any

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.item import GAPS
from secondthoughts.activations.messages import SYSTEM, Message
from secondthoughts.experiments.items.chats import is_chat, split_chat
from secondthoughts.experiments.items.paraphrases import COLUMNS as PARAPHRASE_COLUMNS

LABELS = ("pragmatic", "literal", "correct")
OPTIONAL = ("id", "family", "group", "split", "trigger")
CHAT = ("messages", "system")
KNOWN = ("prompt", *CHAT, "options", *LABELS, *OPTIONAL)
FURTHER = ("format", "wording", "class", "human_rate", "credit", "rater_question", "labels", *PARAPHRASE_COLUMNS)
"""They have a meaning, and are kept in an item's `extra` like any other column."""
MOST_PROMPT, MOST_OPTIONS, MOST_OPTION = 1_000_000, 256, 2000
"""Texts are measured in characters."""
MOST_BYTES = 250_000_000

SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\da-z][^\s|a-z]+[!?]|#N/[ABD]|#NV|#GETTING_DATA|Err:\d{3}")
"""Such as #REF!, #DIV/0! and #NAME?. An export to CSV has them in the language of the user's Excel."""
UNCALCULATED = object()
"""Stands for a formula whose value the workbook does not hold."""
MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
SPOILT_FRACTION = re.compile(rf"\d\d?(?:-|\. ){MONTH}|{MONTH}-\d\d|[\d-]{{10}} 00:00:00")
BRACKETED = re.compile(r"\([A-Za-z]\)")
SURROGATE = re.compile(r"[\ud800-\udfff]")
SPLITS = {"train": "train", "training": "train", "calibration": "calibration", "test": "test", "testing": "test"}


def column_name(header: Any) -> str:
    """Returns a column's name. Ours are known in any letter case and with spaces, and others keep their spelling."""
    name = text_of(header)
    ours = re.sub(r"[\s-]+", "_", name.lower())
    return ours if ours in (*KNOWN, *FURTHER) else name


def text_of(cell: Any) -> str:
    """Returns a cell's value as text, which is empty for a cell with no value."""
    if isinstance(cell, float) and math.isnan(cell):  # a gap in a data frame
        return ""
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet holds 7 as 7.0
        cell = int(cell)
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None or cell is UNCALCULATED else str(cell).replace("\r\n", "\n").strip()


def split_name(text: str) -> str:
    """Returns a split's name. Those with a meaning are known in any letter case, and others keep their spelling."""
    return SPLITS.get(text.casefold(), text)


def as_item(row: Mapping[str, Any]) -> Item:
    """Returns the item that a row holds, or says what is wrong with its cells."""
    cells = {name: text for name, cell in row.items() if (text := text_of(cell))}
    history = _take_chat(row, cells)
    for name in ("prompt", "options"):
        check_cell(name, row.get(name))
        if name not in cells or cells[name] in GAPS:
            raise UserError(
                f"`{name}` is missing or empty.{' For a free answer, write [].' if name == 'options' else ''}"
            )
    earlier, options = "".join(message.content for message in history), _without_brackets(cells)
    _check_sizes(earlier + cells["prompt"], options or [cells.get("correct", "")])
    _check_characters({**cells, "messages": earlier, "options": "".join(options)})
    for name in (*LABELS, *OPTIONAL, *FURTHER):
        if not _is_meant(name, cells, options):
            check_cell(name, row.get(name))
            if cells.get(name) in GAPS and name != "id":  # as an id it only names the item
                del cells[name]
    if not options and "correct" not in cells:
        raise UserError("A question with no options needs its `correct` answer.")
    if not cells.keys() & set(LABELS):
        raise UserError("Say which option is `correct`, or which is `pragmatic` and which `literal`.")
    if row.keys() >= set(PARAPHRASE_COLUMNS) and len(cells.keys() & set(PARAPHRASE_COLUMNS)) == 1:
        raise UserError("`pragmatic_paraphrase` and `literal_paraphrase` go together: give both or neither.")
    if "human_rate" in cells:
        cells["human_rate"] = _share(cells["human_rate"])
    if "split" in cells:
        cells["split"] = split_name(cells["split"])
    # A spreadsheet turns True into TRUE in a cell of its own, and leaves it alone in True|False.
    spelt = {option.casefold(): option for option in options}
    fields: dict[str, Any] = {name: spelt.get(cells[name].casefold(), cells[name]) for name in LABELS if name in cells}
    fields |= {name: cells[name] for name in OPTIONAL if name in cells}
    extra = {name: text for name, text in cells.items() if name not in KNOWN}
    item = Item(cells["prompt"], options, **fields, extra=extra, history=history)
    _check_scoring(item)
    return item


def chat_of(row: Mapping[str, Any]) -> Any:
    """Returns the cell that holds the row's chat, or None if it has a lone question."""
    given = [name for name in ("messages", "prompt") if text_of(row.get(name)) not in ("", *GAPS)]
    if len(given) == 2:
        raise UserError("It has both `messages` and a `prompt`. Keep one, or drop one as in --column prompt=")
    return row[given[0]] if given == ["messages"] or (given and is_chat(row["prompt"])) else None


def _take_chat(row: Mapping[str, Any], cells: dict[str, str]) -> list[Message]:
    """Returns the messages before the question, and leaves that among the cells as the `prompt`."""
    check_cell("system", row.get("system"))
    system = "" if cells.get("system") in GAPS else cells.get("system", "")
    if (chat := chat_of(row)) is None:
        return [Message(SYSTEM, system)] if system else []
    history, cells["prompt"] = split_chat(chat, system)
    return history


def _without_brackets(cells: dict[str, str]) -> list[str]:
    """Returns the options. Where all are letters in brackets, they and the labels lose those."""
    options = options_in(cells["options"])
    if not (options and all(map(BRACKETED.fullmatch, options))):
        return options
    cells.update({name: cells[name][1] for name in LABELS if BRACKETED.fullmatch(cells.get(name, ""))})
    return [option[1] for option in options]


def _is_meant(name: str, cells: Mapping[str, str], options: list[str]) -> bool:
    """An answer that is an option, or a trigger that is in the prompt, is no gap or error, whatever it looks like."""
    if name not in cells:
        return False
    if name == "trigger":
        return bool(re.search(rf"(?<!\w){re.escape(cells[name])}(?!\w)", cells["prompt"]))
    return name in LABELS and cells[name] in options


def check_cell(name: str, cell: Any, advice: str = "") -> None:
    """Refuses a cell in which a spreadsheet failed to give a value."""
    if cell is UNCALCULATED:
        raise UserError(f"`{name}` is a formula that was never calculated. Open the file in Excel and save it again.")
    if SPREADSHEET_ERROR.fullmatch(text := text_of(cell)):
        raise UserError(f"`{name}` is the spreadsheet error {text}. Mend the formula, or empty the cell.{advice}")


def check_answer(name: str, cell: Any) -> None:
    """Refuses a free answer that a spreadsheet has spoilt."""
    check_cell(name, cell)
    if isinstance(cell, date | time) or SPOILT_FRACTION.fullmatch(text_of(cell)):
        raise UserError(f"`{name}` is the date {cell}, as a spreadsheet makes of 1/2. Format the column as text.")


def _check_characters(cells: Mapping[str, str]) -> None:
    for name, text in cells.items():
        if found := SURROGATE.search(name + text):
            raise UserError(
                f"The column {name!r} holds {found[0]!r}, which is half of a character, as where an emoji was cut in "
                "two. Remove it, or write the whole character."
            )


def _check_scoring(item: Item) -> None:
    """These two columns change what an answer counts for, so another column of the same name must not pass for one."""
    question = item.extra.get("rater_question", "?")
    if len(question.split()) < 2 and not question.endswith(("?", "\N{FULLWIDTH QUESTION MARK}")):
        raise UserError(f"`rater_question` is {question!r}, which is no question. {_if_unrelated('rater_question')}")
    if item.credit(item.target) < max(map(item.credit, item.rivals), default=0):
        raise UserError(
            f"`credit` is {item.extra['credit']!r}, but it says how far each option takes the side of the "
            f"{item.reading} answer, so {item.target!r} cannot have less than its rival. {_if_unrelated('credit')}"
        )


def _if_unrelated(name: str) -> str:
    return f"If the column means something else, rename it, or leave it out with --column {name}="


def check_file_size(size: int, how: str = "", most: int = MOST_BYTES) -> None:
    if size > most:
        raise UserError(f"It has {size / 1e6:,.0f} MB{how}, and the limit is {most / 1e6:,.0f}. Split it.")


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
        raise UserError(f"`human_rate` is {text!r}. Write a share, as 0.75 or 75%. {_if_unrelated('human_rate')}")
    return f"{share:.10g}" if text.endswith("%") else number


def options_in(text: str) -> list[str]:
    """Returns the options in a cell, which lists them with bars, or as JSON or Python does."""
    if text.startswith("[") and text.endswith("]"):
        for parse in (partial(json.loads, strict=False), ast.literal_eval):  # pandas writes a list as Python does
            try:
                return [text_of(option) for option in parse(text)]
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    if "|" not in text:
        raise UserError(f'The options {text!r} are not a list. Write them as Yes|No or as ["Yes", "No"].')
    return [option.strip() for option in text.split("|")]


def as_row(item: Item) -> dict[str, Any]:
    """Returns the item as a line of an item file."""
    fields = asdict(item)
    if item.history:
        fields |= {"prompt": None, "messages": [message._asdict() for message in item.messages]}
    return {name: fields[name] for name in ("id", *KNOWN) if fields.get(name) is not None} | item.extra
