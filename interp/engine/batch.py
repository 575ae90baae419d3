"""One step under construction: which tokens the model reads, where they are cached, and what each attends to."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import AttentionMask
from secondthoughts.interp.engine.kv_cache import PageTable
from secondthoughts.interp.engine.layout import NOT_CACHED, Layout

ENDLESS = 2**30


class Batch:
    """A packed batch. A sequence is a chain of page tables: its prefixes', and then its own."""

    def __init__(self) -> None:
        self.rows = 0
        self._columns: list[int] = []
        """For each row, the first six fields of a `Layout`."""
        self._groups: list[tuple[int, Sequence[PageTable], Sequence[range]]] = []
        """Each group's first row, its chain, and the positions that are hidden from it."""

    def extend(
        self, chain: Sequence[PageTable], start: int, tokens: Sequence[int], masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Adds tokens that join a sequence from position `start` on, and returns their rows."""
        first, table = self.rows, chain[-1]
        for position, token in enumerate(tokens, start):
            self._columns += token, position, table.slot(position), position + 1, ENDLESS, 0
        if masks:
            positions = range(start, start + len(tokens))
            for hidden, alike in groupby(positions, lambda at: _hidden(masks, at, answer=False)):
                self._add_rows(len(list(alike)), chain, hidden)
        else:
            self._add_rows(len(tokens), chain, ())
        return range(first, self.rows)

    def branch(
        self, chain: Sequence[PageTable], end: int, branch: Branch, masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Adds a branch that attends to the first `end` tokens of a sequence, and returns its rows."""
        first = self.rows
        for path, reach in zip(branch.paths, branch.reaches, strict=True):
            self._columns += path[-1], end + len(path) - 1, NOT_CACHED, end, first, first + reach
        self._add_rows(len(branch), chain, _hidden(masks, end - 1, answer=True))
        return range(first, self.rows)

    def pad(self, rows: int) -> None:
        """Fills the batch up to so many rows, with rows that see nothing and that nothing sees."""
        self._columns += (0, 0, NOT_CACHED, 0, ENDLESS, 0) * (rows - self.rows)
        self._add_rows(rows - self.rows, (), ())

    def _add_rows(self, count: int, chain: Sequence[PageTable], hidden: Sequence[range]) -> None:
        if not self._groups or self._groups[-1][1:] != (chain, hidden):
            self._groups.append((self.rows, chain, hidden))
        self.rows += count

    def layout(self) -> Layout:
        """Returns the batch as arrays, with the pages that its tables have now."""
        offsets: dict[PageTable, int] = {}
        pages: list[int] = []
        segments: list[int] = []
        bounds = [0, 0]
        stops = [*(first for first, *_ in self._groups[1:]), self.rows]
        for (_, chain, hidden), stop in zip(self._groups, stops, strict=True):
            for table, begin, until in _stretches(chain, hidden):
                if table not in offsets:
                    offsets[table] = len(pages)
                    pages += table.pages
                segments += offsets[table], table.start, begin, until
            bounds += stop, len(segments) // 4
        rows, parts = _array(bounds, 2).T
        groups = np.stack([rows[:-1], rows[1:], parts[:-1], parts[1:]], axis=1).repeat(np.diff(rows), axis=0)
        tokens, positions, slots, ends, roots, reaches = _array(self._columns, 6).T.copy()
        return Layout(tokens, positions, slots, ends, roots, reaches, groups, _array(segments, 4), np.int32(pages))


def _array(numbers: list[int], width: int) -> np.ndarray:
    return np.array(numbers, np.int32).reshape(-1, width)


def _hidden(masks: Sequence[AttentionMask], position: int, *, answer: bool) -> tuple[range, ...]:
    gaps = (mask.hidden for mask in masks if mask.covers(position, answer=answer))
    return tuple(sorted(gaps, key=lambda gap: gap.start))


def _stretches(chain: Sequence[PageTable], hidden: Sequence[range]) -> list[tuple[PageTable, int, int]]:
    """Returns the stretches of a chain's tables that lie between the gaps, which are sorted by their starts."""
    stretches, stop = [], ENDLESS
    for table in reversed(chain):
        begin = table.start
        for gap in hidden:
            stretches.append((table, begin, min(gap.start, stop)))
            begin = max(begin, gap.stop)
        stretches.append((table, begin, stop))
        stop = table.start
    return [stretch for stretch in stretches if stretch[1] < stretch[2]]
