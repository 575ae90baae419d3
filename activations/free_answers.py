"""Answers that are no options: finding one in a text, and judging whether two are the same."""

import re
import threading
from functools import lru_cache
from typing import NamedTuple

BOX = "\\boxed{"
MOST_SECONDS = 5
"""For sympy, which can be sent on an endless calculation by an answer such as 9^{9^{9^9}}."""

_BRACE = re.compile(r"\\.|([{}])", re.DOTALL)
_OTHER_BOX = re.compile(r"\\fbox\{|\\boxed\s+\{")
_BARE_BOX = re.compile(r"\\boxed\s+([^\s${]+)")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_NUMBER = r"-?\d+(?:,\d{3})*(?:[./]\d+)?"
_WITH_UNIT = re.compile(rf"({_NUMBER}) ([^\W\d_]{{2,}}(?: [^\W\d_]+)*)(?:\^\d)?")
_SCALE = re.compile(r"\b(?:dozen|hundred|thousand|[mb]illion|trillion|squared|cubed)\b")
_THIN_SPACE = re.compile(r"(?<=\d)\\[,!](?=\d)")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{3,}")
_STATEMENT = re.compile(
    r"(?:####|(?:(?:so|thus|therefore),? )?(?:the )?(?:final )?answer(?: is:?|:))\s*(.+?)\.?", re.IGNORECASE
)
_HEDGE = re.compile(r"\b(?:not|or|either|unknown|unclear)\b", re.IGNORECASE)
MOST_WORDS = 3
"""What follows "Answer:" and has more is a sentence, and may give the answer anywhere."""


class ShortAnswer(NamedTuple):
    """What the model writes when it has to answer at once. The text is empty if that is no answer."""

    text: str
    logprob: float


NO_ANSWER = ShortAnswer("", float("-inf"))


def up_to_closing_brace(text: str) -> str | None:
    """Returns what a box holds, given the text after its opening brace, or None if it is not closed."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += {"{": 1, "}": -1}.get(brace[1], 0)
        if not depth:
            return text[: brace.start()].strip()
    return None


def boxed(text: str) -> list[str]:
    """Returns what each of the text's boxes holds."""
    text = _BARE_BOX.sub(lambda box: f"{BOX}{box[1]}}}", _OTHER_BOX.sub(lambda _: BOX, text))
    return list(filter(None, map(up_to_closing_brace, text.split(BOX)[1:])))


def written_answer(text: str, correct: str | None) -> str:
    """Returns the answer that a whole text plainly gives, or "" if there is any doubt.

    That is what all of its boxes hold, or else a last line that is a number or states a short answer. Whether it is the
    `correct` one has no say in that, but if it is, it is spelt like it.
    """
    text = text.rpartition("</think>")[2]
    if boxes := boxed(text):
        return spelt_like(boxes[-1], [correct]) if all(are_the_same(box, boxes[-1]) for box in boxes) else ""
    *earlier, last = ["", *filter(str.strip, re.sub(r"[*$]|\\[()]", "", text).splitlines())]
    if (stated := _STATEMENT.fullmatch(last := last.strip())) and not _HEDGE.search(stated[1]):
        return spelt_like(stated[1], [correct]) if len(re.findall(r"(?<!\S)\w", stated[1])) <= MOST_WORDS else ""
    may_end_a_list = earlier and re.fullmatch(_NUMBER, earlier[-1].strip())
    number = last.removesuffix(".")
    return spelt_like(number, [correct]) if re.fullmatch(_NUMBER, number) and not may_end_a_list else ""


def spelt_like(answer: str, known: list[str | None]) -> str:
    """Returns the first of the known answers that is the same as this one, or else this one."""
    return next((other for other in known if other and answer and are_the_same(other, answer)), answer)


@lru_cache(maxsize=2**16)
def are_the_same(first: str, second: str) -> bool:
    """Returns whether two answers have the same text or, unless the first has words, the same value by math-verify."""
    if _plain(first) == _plain(second):
        return True
    if _SCALE.findall(_plain(first)) != _SCALE.findall(_plain(second)):  # math-verify would take it for a unit
        return False
    first, second = _without_unit(first), _without_unit(second)
    if first.isdecimal() and second.isdecimal():
        return first.lstrip("0") == second.lstrip("0")
    if has_words(first):
        return False
    from math_verify import LatexExtractionConfig, parse, verify  # with sympy, this takes a second

    # Its time limit is a signal, which only the main thread can set.
    seconds = MOST_SECONDS if threading.current_thread() is threading.main_thread() else None
    values = [
        parse(f"{BOX}{text}}}", [LatexExtractionConfig()], fallback_mode="no_fallback", parsing_timeout=seconds)
        for text in (first, second)
    ]
    return bool(verify(*values, timeout_seconds=seconds))


def has_words(answer: str) -> bool:
    """Returns whether it is text and no formula. As a formula, "listen" would be the same product as "silent"."""
    without_units = _TEXT.sub("", re.sub(r"\\(?:begin|end)\{\w+\}", "", answer))
    return bool(_WORD.search(without_units)) or not re.search(r"[\d\\+^=/-]", without_units)


def _without_unit(answer: str) -> str:
    found = _WITH_UNIT.fullmatch(_plain(answer))
    return found[1] if found else _THIN_SPACE.sub("", answer)


def _plain(answer: str) -> str:
    """Letter case, spacing, a full stop, a letter's brackets and LaTeX's ways to write text make no difference."""
    text = " ".join(_TEXT.sub(r" \1", answer).replace("\\ ", " ").casefold().split()).removesuffix(".")
    return re.sub(r"\A\((\w)\)\Z", r"\1", re.sub(r" ?([^\w\s]) ?", r"\1", text))
