"""Problems with no choices, such as GSM8K's and MATH's, as they are published."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import errors_at
from secondthoughts.activations.free_answers import boxed
from secondthoughts.activations.item import GAPS
from secondthoughts.experiments.items.chats import structure_in
from secondthoughts.experiments.items.choices import ANSWERS, FAMILIES, LISTED, Row
from secondthoughts.experiments.items.columns import check_answer, check_cell, text_of

BARE = ("question", "problem", "input")
"""Such a column has the problem alone, which gets the `INSTRUCTION`. A `prompt` or a chat is whole."""
INSTRUCTION = "Put your final answer in \\boxed{}."
SOLUTIONS = (*ANSWERS, "final_answer", "solution")
CHOICES = re.compile(r"(?:opt|cho|end)\w*|a", re.IGNORECASE)
"""The names of columns that may hold choices, misspelt or not."""
FEWEST_INDICES = 12
"""So many answers from 0 to 4, and no other, are places among choices."""


def has_choices(row: Mapping[str, Any]) -> bool:
    """Returns whether the row has choices anywhere that `choices.py` would look."""
    cells = {name.casefold(): cell for name, cell in row.items()}
    in_the_question = (isinstance(structure_in(cells.get(name)), Mapping) for name in BARE)
    listed = (LISTED.search(text_of(cells.get(name))) for name in ("prompt", *BARE))
    has_options = "options" in cells and text_of(cells["options"]) != "[]"
    return has_options or bool(cells.keys() & {"choices", "a"}) or any(in_the_question) or any(listed)


def final_answer_in(solution: str) -> str:
    """Returns what follows GSM8K's `####`, or what MATH's last box holds, or else the whole text."""
    answer = solution.rpartition("####")[2].strip() if "####" in solution else [solution, *boxed(solution)][-1]
    return answer.replace(",", "") if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", answer) else answer


def as_free_rows(rows: Sequence[tuple[str, Row]]) -> Iterator[tuple[str, Row]]:
    """Yields the rows with our columns. One that is repeated exactly counts once."""
    found: dict[str, tuple[str, Row]] = {}
    for place, row in rows:
        with errors_at(place):
            ours = _row(row)
        found.setdefault(digest({name: text_of(cell) for name, cell in ours.items()}), (place, ours))
    answers = {place: row["correct"] for place, row in found.values()}
    if "options" not in (columns := list(rows[0][1])):
        _refuse_lost_choices(list(answers.values()), columns)
    _refuse_decimal_commas(answers)
    yield from found.values()


def _row(given: Row) -> Row:
    row, names = dict(given), {name.casefold(): name for name in given}

    def first(wanted: Sequence[str]) -> str | None:
        return next(
            (names[name] for name in wanted if text_of(given.get(names.get(name, ""))) not in ("", *GAPS)), None
        )

    if (solution := first(SOLUTIONS)) is None:
        raise UserError("It has no `options`, and no `correct` answer. A split named test may keep its answers secret.")
    check_answer(solution, row[solution])
    row["correct"] = final_answer_in(text_of(row.pop(solution)))
    if not first(("messages", "prompt")) and (bare := first(BARE)):
        check_cell(bare, row[bare])
        problem = row.pop(bare)
        is_chat = isinstance(structure_in(problem), list)
        row["prompt"] = problem if is_chat else f"{text_of(problem)}\n\n{INSTRUCTION}"
    return row | {"options": [], "family": given.get(first((*FAMILIES, "type")) or "")}


def _refuse_lost_choices(answers: Sequence[str], columns: Sequence[str]) -> None:
    """A letter or an index would be judged as a free answer, and nearly always found wrong."""
    are_letters = all(re.fullmatch(r"\(?[A-J]\)?", answer) for answer in answers)
    may_be_indices = len(answers) >= FEWEST_INDICES or any(map(CHOICES.fullmatch, columns))
    if are_letters or (may_be_indices and set(answers) <= set("01234")):
        raise UserError(
            "Every answer seems to name a choice, but there is no column `options` or `choices`. Make one, as with "
            "--column 'choices={first}|{second}'. If the answers are free, say so with --column 'options=[]'."
        )


def _refuse_decimal_commas(answers: Mapping[str, str]) -> None:
    """Among answers in LaTeX, as MATH has them, a comma makes a list."""
    if any("\\" in answer for answer in answers.values()):
        return
    for place, answer in answers.items():
        if re.fullmatch(r"-?\d+,\d+", answer):
            point, listed = answer.replace(",", "."), answer.replace(",", ", ")
            raise UserError(f"{place}: The answer {answer} may be one number or two. Write {point} or {listed}.")
