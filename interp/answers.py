"""Which option a written answer commits to."""

import re
from collections.abc import Sequence

_MARKUP = re.compile(r"</?\w+>|\\(?:text|textbf|mathrm|mathbf)\b|[*_`#$\"“”]")
_LEAD_IN = r"(?:\b(?:answer|conclusion|verdict)\b(?:\s+(?:is|would be|should be|must be))?[\s:=-]*|\\boxed[\s{]*)"
_OPENING = r"[\s(\[{'>-]*"
_CLAUSE_END = r"(?=[ \t]*(?:$|\n|[,.](?!\d)|[;:!()\]}'\u2013\u2014]|- |\b(?:because|since)\b))"


def parse_answer(text: str, options: Sequence[str], *, complete: bool = True) -> str:
    """The option that the text commits to, as the item spells it, or "" if there is none.

    The last stated answer ("the answer is No") counts first, then an option that opens the text, then one that ends
    it. An option has to close its clause, so "No one knows" and "Yes or No" commit to nothing. Unless the text is
    `complete`, its end closes nothing.
    """
    by_spelling = {_plain(option).strip().lower(): option for option in options}
    spellings = sorted(by_spelling, key=len, reverse=True)
    option = f"({'|'.join(map(re.escape, spellings))}){_CLAUSE_END}"
    plain = _plain(text).lower() + ("" if complete else "\0")
    for pattern in (
        f"{_LEAD_IN}{_OPENING}(?:option )?{option}",
        rf"\A{_OPENING}{option}",
        rf"(?:\n|[.:,]\s+){_OPENING}{option}\W*\Z",
    ):
        if found := re.findall(pattern, plain):
            return by_spelling[found[-1]]
    return ""


def _plain(text: str) -> str:
    return _MARKUP.sub("", text) or text
