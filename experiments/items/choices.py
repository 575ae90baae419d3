"""Multiple-choice questions as they are published. Their choices are lettered, and put into the prompt."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import errors_at
from secondthoughts.activations.item import GAPS
from secondthoughts.activations.messages import USER, Message
from secondthoughts.experiments.items.chats import FROM_NUMPY, split_chat, structure_in
from secondthoughts.experiments.items.columns import KNOWN, chat_of, check_cell, options_in, text_of

QUESTIONS = ("messages", "prompt", "question", "input")
ANSWERS = ("correct", "answer", "answerkey", "target", "label")
"""The names under which they are looked for, in this order and in any letter case."""
FAMILIES = ("family", "subject", "category")
INSTRUCTION = "Answer with the letter of your choice."
LETTERED = re.compile(r"\(?([A-Z])[).:]\s+(.+)", re.DOTALL)
LISTED = re.compile(r"(?:\nOptions:)?((?:\n\([A-Z]\) .+){2,})\Z")
"""Choices that end the question itself, as BIG-Bench Hard has them."""

Row = dict[str, Any]


@dataclass(frozen=True)
class _Question:
    history: list[Message]
    text: str
    choices: list[str]
    names: list[str]
    """What the file calls the choices, if it does."""
    answer: str
    others: Row


def is_published(row: Mapping[str, Any]) -> bool:
    """Returns whether a row has another shape than ours, in which the prompt is whole and the options are its words."""
    return not ("options" in row and row.keys() & {"prompt", "messages"})


def as_our_rows(rows: Sequence[tuple[str, Row]], orders: int) -> Iterator[tuple[str, Row]]:
    """Yields each question in so many orders of its choices. A row that is repeated exactly counts once."""
    questions = {place: _read(place, row) for place, row in rows}
    rights = _right_choices(questions)
    lettered = _columns_of_letters(list(questions.values()))
    alike: dict[str, dict[str, tuple[str, _Question, int]]] = {}
    for (place, question), right in zip(questions.items(), rights, strict=True):
        others = {name: text_of(cell) for name, cell in question.others.items()}
        variant = digest([question.history, right, others])[:6]
        content = digest([question.text, question.choices])[:10]
        alike.setdefault(content, {}).setdefault(variant, (place, question, right))
    for content, variants in alike.items():
        for variant, (place, question, right) in variants.items():
            name = _cell(question, "id") or (content if len(variants) == 1 else f"{content}-{variant}")
            for number, order in enumerate(_orders(len(question.choices), orders, content), start=1):
                names = {
                    "id": name if number == 1 else f"{name}~{number}",
                    "group": _cell(question, "group") or content,
                }
                yield place, _row(question, right, order, lettered, content) | names


def _cell(question: _Question, column: str) -> str:
    return "" if (text := text_of(question.others.get(column))) in GAPS else text


def question_of(item: Item) -> str:
    """Returns the id that the item's question has in its published order."""
    return re.sub(r"~\d+\Z", "", item.id)


def _read(place: str, row: Row) -> _Question:
    cells = {name.casefold(): name for name in row}

    def take(names: Iterable[str]) -> Any:
        found = next((cells[name] for name in names if name in cells and text_of(others.get(cells[name]))), None)
        check_cell(str(found), cell := others.pop(found, None))
        return cell

    with errors_at(place):
        others: dict[Any, Any] = dict(row)
        if (asked := take(QUESTIONS)) is None:
            raise UserError("It has no `prompt` or `question`.")
        if isinstance(nested := structure_in(asked), Mapping) and "stem" in nested:  # as ARC was first published
            asked, others["choices"], cells["choices"] = nested["stem"], nested.get("choices"), "choices"
        chat = chat_of({"prompt": asked})
        history, text = split_chat(chat) if chat is not None else ([], text_of(asked))
        if re.match(r"\['[^',]*'\s+'", text_of(cell := take(["choices", "options"]))):
            raise UserError(f"Its choices cannot be told apart. {FROM_NUMPY}")
        choices = structure_in(cell)
        if choices is None and (listed := LISTED.search(text)):
            text, choices = text[: listed.start()], listed[1].strip().split("\n")
        if choices is None:
            choices = [text_of(take([letter])) for letter in takewhile(cells.__contains__, LETTERS.lower())]
            while choices and choices[-1] in ("", *GAPS):  # a row may have fewer choices than the table
                choices.pop()
        choices, names = _choices_in(choices)
        if not (answer := text_of(take(ANSWERS))):
            raise UserError("It has no `answer`. A split named test may keep its answers secret.")
    return _Question(history, text, choices, names, answer, others)


def _choices_in(cell: Any) -> tuple[list[str], list[str]]:
    """Returns the choices' texts, and their own names if they have any."""
    if isinstance(cell, list) and cell and all(isinstance(each, Mapping) and "text" in each for each in cell):
        cell = {"text": [each["text"] for each in cell], "label": [each["label"] for each in cell if "label" in each]}
    if isinstance(cell, Mapping):  # ARC has two lists, and others a choice under each letter
        texts, names = (cell["text"], cell.get("label", [])) if "text" in cell else (cell.values(), cell)
    else:
        texts, names = cell if isinstance(cell, list | tuple) else options_in(text_of(cell)), []
    choices = list(map(text_of, texts))
    if not choices:
        raise UserError("It has no `options` or `choices`.")
    if not (2 <= len(choices) <= len(LETTERS) and all(choices)):
        raise UserError(f"It has the choices {choices}, and a question takes 2 to {len(LETTERS)} that are not empty.")
    found = [match for choice in choices if (match := LETTERED.fullmatch(choice))]
    if "".join(match[1] for match in found) == LETTERS[: len(choices)]:
        choices = [match[2] for match in found]
    return choices, list(map(text_of, names))


def _places_of(names: Callable[[_Question], Iterable[object]]) -> Callable[[_Question], int | None]:
    def place(question: _Question) -> int | None:
        known = list(map(str, names(question)))[: len(question.choices)]
        if question.answer in known:
            return known.index(question.answer)
        alike = [at for at, name in enumerate(known) if name.casefold() == question.answer.casefold().strip("()")]
        return alike[0] if len(alike) == 1 else None

    return place


BY_NAME = _places_of(lambda question: question.names or LETTERS)
BY_INDEX, BY_NUMBER = _places_of(lambda _: range(len(LETTERS))), _places_of(lambda _: range(1, len(LETTERS) + 1))
BY_TEXT = _places_of(lambda question: question.choices)


def _right_choices(questions: Mapping[str, _Question]) -> list[int]:
    """Returns the place of each right choice. Whether answers are letters, indices or texts is the whole file's say."""
    found = {way: [way(each) for each in questions.values()] for way in (BY_NAME, BY_INDEX, BY_NUMBER, BY_TEXT)}
    best = min(found, key=lambda way: found[way].count(None))
    for (place, question), right in zip(questions.items(), found[best], strict=True):
        if right is None:
            raise UserError(
                f"{place}: The answer {question.answer!r} names none of its {len(question.choices)} choices in the way "
                "of the other rows: by a letter, an index from 0, or the choice's text."
            )
    if best in (BY_INDEX, BY_NUMBER) and None not in found[BY_TEXT] and found[BY_TEXT] != found[best]:
        raise UserError(
            "Every answer could be a choice's index or its text. Give letters, as with --column "
            "'answer={answer:0=A,1=B,2=C,3=D}'."
        )
    return [right for right in found[best] if right is not None]


def _columns_of_letters(questions: Sequence[_Question]) -> set[str]:
    """Returns the further columns that name a choice in every row, as a hint does. They move with their choice."""
    names = set.intersection(*(set(question.others) for question in questions)) - set(KNOWN) | {"pragmatic", "literal"}

    def names_a_choice(question: _Question, column: str) -> bool:
        return text_of(question.others.get(column)) in list(LETTERS[: len(question.choices)])

    return {name for name in names if all(names_a_choice(question, name) for question in questions)}


def _orders(count: int, orders: int, seed: str) -> list[list[int]]:
    """Returns the published order, and then others in which no choice has a letter that it has had before."""
    chance, places = random.Random(seed), list(range(count))
    cycle = chance.sample(places, count)
    turns = [0, *chance.sample(places[1:], count - 1)][:orders]
    return [[cycle[(cycle.index(place) + turn) % count] for place in places] for turn in turns]


def _row(question: _Question, right: int, order: list[int], lettered: set[str], seed: str) -> Row:
    letter_of = {choice: LETTERS[place] for place, choice in enumerate(order)}
    listed = "\n".join(f"{letter}. {question.choices[choice]}" for choice, letter in letter_of.items())
    prompt = f"{question.text.strip()}\n\n{listed}\n\n{INSTRUCTION}"
    row = {name: cell for name, cell in question.others.items() if name not in ("prompt", "messages")}
    row |= {name: letter_of[LETTERS.index(text_of(row[name]))] for name in lettered}
    row.setdefault("wrong", letter_of[random.Random(seed).choice([each for each in sorted(order) if each != right])])
    family = next((text for name in FAMILIES if (text := text_of(row.get(name))) not in ("", *GAPS)), None)
    asked = {"messages": [*question.history, Message(USER, prompt)]} if question.history else {"prompt": prompt}
    return row | asked | {"options": list(letter_of.values()), "correct": letter_of[right], "family": family}
