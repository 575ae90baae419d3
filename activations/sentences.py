"""Where the sentences of a trace end: in a finished one, and in one that is still being written."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_LINE = re.compile(r"\S[^\n]*")
_LIST_NUMBER = re.compile(r"[\W_]{0,12}(?:Step )?(?:\d{1,2}|[a-z]|[ivx]{1,4})")
_QUOTATION = re.compile(r"(?<!\w)\"[^\"]{0,999}\"|“[^”]{0,999}”|(?<!\w)'\S(?:[^']|(?<=\w)'\w){0,999}'(?!\w)")
_STOP = re.compile(r"(?<![.!?…])([.!?…]+)([\"'”\u2019)\]*]*)(?=\s+(\S))|[。\uff01\uff1f]+[”」]*")
_NEVER_LAST = re.compile(r"\b(?:[Ee]\.g|[Ii]\.e|vs|cf|approx|Mr|Mrs|Ms|Dr|Prof|St)\Z")
_MAY_BE_LAST = re.compile(r"\b(?:etc|\w\.[A-Za-z])\Z")
"""Abbreviations that never end a sentence, and those that do unless a small letter follows."""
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
    quoted = {at for found in _QUOTATION.finditer(line) for at in range(found.start() + 1, found.end())}
    start = 0
    for stop in _STOP.finditer(line):
        marks, closers, following = stop.groups(default="")
        before = line[max(stop.start() - 8, 0) : stop.start()]
        may_go_on = closers or marks in ("...", "…") or _MAY_BE_LAST.search(before)
        is_inline_list = before.endswith(": 1") and " 2. " in line
        is_number = marks == "." and (is_inline_list or _LIST_NUMBER.fullmatch(line, start, stop.start()))
        if not (stop.end() in quoted or is_number or _NEVER_LAST.search(before) or (may_go_on and following.islower())):
            yield (start := stop.end())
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
