"""Answers that are no options: finding one in a text, and judging whether two are the same."""

import re
import threading
from functools import lru_cache
from typing import NamedTuple

BOX = "\\boxed{"
MOST_SECONDS = 5
"""For sympy, which can be sent on an endless calculation by an answer such as 9^{9^{9^9}}."""

_BRACE = re.compile(r"\\.|([{}])", re.DOTALL)
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_NUMBER = r"-?\d+(?:,\d{3})*(?:[./]\d+)?"
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{3,}")
_LAST_LINE = re.compile(
    r"(?:####|(?:(?:so|thus|therefore),? )?(?:the )?(?:final )?answer(?: is:?|:))?\s*(.+?)\.?", re.IGNORECASE
)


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
    return list(filter(None, map(up_to_closing_brace, text.split(BOX)[1:])))


def written_answer(text: str, correct: str | None) -> str:
    """Returns the answer that a whole text plainly gives, or "" if there is any doubt.

    That is what all of its boxes hold, or else a last line that has only a number or the correct answer. An answer that
    is the same as the `correct` one is spelt like it.
    """
    text = text.rpartition("</think>")[2]
    if boxes := boxed(text):
        return spelt_like(boxes[-1], [correct]) if all(are_the_same(box, boxes[-1]) for box in boxes) else ""
    *earlier, last = ["", *filter(str.strip, re.sub(r"[*$]|\\[()]", "", text).splitlines())]
    if not (found := _LAST_LINE.fullmatch(last.strip())):
        return ""
    is_plain = re.fullmatch(_NUMBER, found[1]) or (correct and _plain(found[1]) == _plain(correct))
    follows_a_number = earlier and re.fullmatch(_NUMBER, earlier[-1].strip())  # so it may end a list
    return spelt_like(found[1], [correct]) if is_plain and not follows_a_number else ""


def spelt_like(answer: str, known: list[str | None]) -> str:
    """Returns the first of the known answers that is the same as this one, or else this one."""
    return next((other for other in known if other and answer and are_the_same(other, answer)), answer)


@lru_cache(maxsize=2**16)
def are_the_same(first: str, second: str) -> bool:
    """Returns whether two answers have the same text or, unless the first has words, the same value by math-verify."""
    if _plain(first) == _plain(second):
        return True
    if (first.isdecimal() and second.isdecimal()) or has_words(first):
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


def _plain(answer: str) -> str:
    """Letter case, spacing, a full stop and LaTeX's ways to write text make no difference."""
    return " ".join(_TEXT.sub(r"\1", answer).replace("\\ ", " ").casefold().split()).removesuffix(".")
