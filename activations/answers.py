"""Which option a written answer commits to."""

import re
from collections.abc import Sequence

_MARKUP = re.compile(r"</?\w+>|\\(?:text|textbf|mathrm|mathbf)\b|[*_`#$\"“”]")
_NOUN = r"\b(?:answer|conclusion|verdict|(?:correct|best|right) (?:option|choice))\b"
_STATED = rf"(?:{_NOUN}(?:\s+is\b[\s:]*|\s*[:=]|[ \t]*\n)|\\boxed)"
_HEDGED = rf"{_NOUN}(?:\s+(?:is|would be|should be|must be))?[\s:]*"
_CONDITIONAL = re.compile(r"\bif\b[^.\n]*")
_OPENING = r"[\s(\[{'>-]*?"  # lazy, since an option may begin with a minus sign
_CLAUSE_END = r"(?=[ \t]*(?:$|\n|[,.](?!\d)(?<!\d[,.](?=\0))|[;:!()\]}'\u2013\u2014]|- |\b(?:because|since)\b))"


def parse_answer(text: str, options: Sequence[str], *, complete: bool = True) -> str:
    """The option that the text commits to, as the item spells it, or "" if there is none.

    The last flatly stated answer ("the answer is No") counts first, then an option that opens the text, then a hedged
    answer, then an option that ends the text. An option has to close its clause, so "No one knows" and "Yes or No"
    commit to nothing. Unless the text is `complete`, its end closes nothing.
    """
    by_spelling = {option.strip().lower(): option for option in options}
    spellings = sorted(by_spelling, key=len, reverse=True)
    option = f"{_OPENING}(?:option )?({'|'.join(map(re.escape, spellings))}){_CLAUSE_END}"
    # What an option contains, as C# does, is no markup.
    plain = _MARKUP.sub(lambda mark: mark[0] * any(mark[0] in one for one in options), text).lower()
    plain += "" if complete else "\0"
    for pattern, within in (
        (_STATED + option, _CONDITIONAL.sub("if", plain)),
        (rf"\A{option}", plain),
        (_HEDGED + option, plain),
        (rf"(?:\n|[.:,]\s+){option}\W*\Z", plain),
    ):
        if found := re.findall(pattern, within):
            return by_spelling[found[-1]]
    return ""
