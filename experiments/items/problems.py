"""Problems with no choices, such as GSM8K's and MATH's, as they are published."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import errors_at
from secondthoughts.activations.free_answers import boxed
from secondthoughts.activations.item import GAPS
from secondthoughts.experiments.items.chats import structure_in
from secondthoughts.experiments.items.choices import ANSWERS, FAMILIES, LISTED, Row
from secondthoughts.experiments.items.columns import check_answer, check_cell, options_in, text_of

BARE = ("question", "problem", "input")
"""Such a column has the problem alone, which gets the `INSTRUCTION`. A `prompt` or a chat is whole."""
INSTRUCTION = "Put your final answer in \\boxed{}."
LISTS = ("options", "choices")
SOLUTIONS = (*ANSWERS, "final_answer", "solution")
CHOICES = re.compile(r"(?:opt|choi|ending)\w*|op[a-e1-5]", re.IGNORECASE)
"""The names of columns that may hold choices, misspelt or not."""
FEWEST_INDICES = 12
"""So many answers from 0 to 4, and no other, are places among choices."""
MOST_WORDS = 5
"""An answer with more is a worked solution."""


def free_among(rows: Sequence[tuple[str, Row]]) -> set[str]:
    """Returns the places of the rows with a free answer: those that say so with `[]`, or all if none has choices."""
    folded = {place: {name.casefold(): cell for name, cell in row.items()} for place, row in rows}
    marked = {place for place, row in folded.items() if "[]" in (text_of(row.get(name)) for name in LISTS)}
    others = [row for place, row in folded.items() if place not in marked]
    in_columns = any(
        row.keys() & {*LISTS, "a"} or isinstance(structure_in(row.get("question")), Mapping) for row in others
    )
    # Some of MATH's problems end in such a list, and are still answered in a box.
    listed = sum(any(LISTED.search(text_of(row.get(name))) for name in ("prompt", *BARE)) for row in others)
    return marked if in_columns or 2 * listed > len(others) else set(folded)


def final_answer_in(cell: Any, name: str = "answer") -> str:
    """Returns what follows GSM8K's `####`, or what MATH's last box holds, or else the whole of a short text."""
    check_answer(name, cell)
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, list | dict):
        raise UserError(f"`{name}` holds several values. Give the one correct answer.")
    text = np.format_float_positional(cell, trim="-") if isinstance(cell, float) else text_of(cell)
    if "####" in text:
        return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.rpartition("####")[2].strip())
    boxes, words = boxed(text), len(re.findall(r"(?<!\S)[^\W\d]{2,}", text))
    if not boxes and words > (1 if name == "solution" else MOST_WORDS):
        raise UserError(f"`{name}` is a worked solution with no `####` or \\boxed{{}}. Give the answer alone.")
    return [text, *boxes][-1]


def as_free_rows(rows: Sequence[tuple[str, Row]]) -> list[tuple[str, Row]]:
    """Returns the rows with our columns. One that is repeated exactly counts once."""
    found: dict[str, tuple[str, Row]] = {}
    for place, row in rows:
        with errors_at(place):
            ours = _row(row)
        found.setdefault(digest({name: text_of(cell) for name, cell in ours.items()}), (place, ours))
    answers = {place: row["correct"] for place, row in found.values()}
    if rows and {name.casefold() for name in rows[0][1]}.isdisjoint(LISTS):
        _refuse_lost_choices(list(answers.values()), rows[0][1])
    _refuse_decimal_commas(answers)
    return list(found.values())


def _row(given: Row) -> Row:
    row = {name: cell for name, cell in given.items() if name.casefold() not in LISTS}
    names = {name.casefold(): name for name, cell in row.items() if text_of(cell) not in ("", *GAPS)}

    def first(wanted: Sequence[str]) -> str | None:
        return next((names[name] for name in wanted if name in names), None)

    if (solution := first(SOLUTIONS)) is None:
        raise UserError("It has no `options`, and no `correct` answer. A split named test may keep its answers secret.")
    row["correct"] = final_answer_in(row.pop(solution), solution)
    if not first(("messages", "prompt")) and (bare := first(BARE)):
        check_cell(bare, row[bare])
        problem = row.pop(bare)
        is_chat = isinstance(structure_in(problem), list)
        row["prompt"] = problem if is_chat else f"{text_of(problem)}\n\n{INSTRUCTION}"
    return row | {"options": [], "family": given.get(first((*FAMILIES, "type")) or "")}


def _refuse_lost_choices(answers: Sequence[str], first: Row) -> None:
    """The model would not see the choices, and a letter or an index would nearly always be found wrong."""
    are_letters = all(re.fullmatch(r"\(?[A-Ja-j]\)?", answer) for answer in answers)
    are_indices = len(answers) >= FEWEST_INDICES and set(answers) <= set("01234")
    is_listed = any(_lists(text_of(cell), answers[0]) for cell in first.values())
    if are_letters or are_indices or is_listed or any(map(CHOICES.fullmatch, first)):
        raise UserError(
            "Every answer seems to name a choice, but there is no column `options` or `choices`. Make one, as with "
            "--column 'choices={first}|{second}'. If the answers are free, say so with --column 'options=[]'."
        )


def _lists(text: str, answer: str) -> bool:
    try:
        return answer in (listed := options_in(text)) and len(listed) > 1
    except UserError:
        return False


def _refuse_decimal_commas(answers: Mapping[str, str]) -> None:
    """Among answers in LaTeX, as MATH has them, a comma makes a list."""
    if any("\\" in answer for answer in answers.values()):
        return
    for place, answer in answers.items():
        if re.fullmatch(r"-?\d+,\d+", answer):
            ways = " or ".join(answer.replace(",", mark) for mark in (".", "", ", "))
            raise UserError(f"{place}: The answer {answer} may be one number or two. Write {ways}.")
