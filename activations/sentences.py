"""Where the sentences of a trace end: in a finished one, and in one that is still being written."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_LINE = re.compile(r"\S[^\n]*")
_LIST_NUMBER = re.compile(r"[\W_]*(?:Step )?(?:\d{1,2}|[a-z]|[ivx]+)\.\**\s")
_QUOTATION = re.compile(r"(?<!\w)\"[^\"]*\"|“[^”]*”|(?<!\w)'\S(?:[^']|'\w)*'(?!\w)")
_STOP = re.compile(r"(?P<marks>[.!?…]+)(?P<closers>[\"'”\u2019)\]*]*)\s+(?=(?P<next>\S))|[。\uff01\uff1f]+[”」]*")
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|vs|cf|Mr|Mrs|Ms|Dr|Prof|St)\Z")
_END = re.compile(r"(?:[.!?][\"'”)\]*]*|\n)\s*\Z")


class Sentence(NamedTuple):
    """A sentence of a trace's thinking. Its tokens are `tokens[start:end]`, so `end` is the cut just after it."""

    start: int
    end: int
    text: str


def split_sentences(tokens: Sequence[str]) -> list[Sentence]:
    """Returns the sentences of a finished text. Each starts where the last one ends, and together they hold it all.

    A sentence ends with its line, or at a full stop, `?` or `!`. It does not end in a number, after a list's number or
    a common abbreviation, or inside a quotation.
    """
    text, lengths = "".join(tokens), list(accumulate(map(len, tokens)))
    ends = [line.start() + end for line in _LINE.finditer(text) for end in _ends_in(line[0].rstrip())]
    if not ends:
        return []
    cuts = sorted({bisect_left(lengths, end) + 1 for end in ends})
    spans = pairwise([0, *cuts[:-1], len(tokens)])
    return [Sentence(start, end, "".join(tokens[start:end]).strip()) for start, end in spans]


def _ends_in(line: str) -> Iterator[int]:
    """Yields the number of the line's characters up to the end of each of its sentences."""
    numbered = _LIST_NUMBER.match(line)
    quoted = [range(found.start() + 1, found.end()) for found in _QUOTATION.finditer(line)]
    for stop in _STOP.finditer(line, numbered.end() if numbered else 0):
        end = stop.start() + len(stop[0].rstrip())
        may_go_on = stop["closers"] or stop["marks"] in ("...", "…") or line.endswith("etc", 0, stop.start())
        if may_go_on and stop["next"].islower():
            continue
        if not (any(end in quotation for quotation in quoted) or _ABBREVIATION.search(line, 0, stop.start())):
            yield end
    yield len(line)


def ends_sentence(tokens: Sequence[str], cut: int) -> bool:
    """Returns whether a sentence seems to end after `cut` tokens.

    It looks only back, so it is cruder than `split_sentences`, but holds while a trace is written.
    """
    if not (cut and tokens[cut - 1].strip() and _END.search(tokens[cut - 1])):
        return False
    # A full stop after a digit may be a decimal point or a list number.
    return not (tokens[cut - 1] == "." and cut > 1 and tokens[cut - 2][-1:].isdigit())


def sentences_between(tokens: Sequence[str], earlier: int, later: int) -> str:
    """Returns the text of the whole sentences that hold the tokens between two cuts."""
    start = next((at for at in range(earlier, 0, -1) if ends_sentence(tokens, at)), 0)
    end = next((at for at in range(later, len(tokens)) if ends_sentence(tokens, at)), len(tokens))
    return "".join(tokens[start:end]).strip()
