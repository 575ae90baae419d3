"""One step under construction: which tokens the model reads, where they are cached, and what each attends to."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import AttentionMask
from secondthoughts.interp.engine.kv_cache import PageTable
from secondthoughts.interp.engine.layout import NOT_CACHED, Layout
from secondthoughts.interp.engine.recurrence import FIRST_STATE, Piece, Pieces, Place

ENDLESS = 2**30


class Batch:
    """A packed batch. A sequence is a chain of page tables: its prefixes', and then its own."""

    def __init__(self) -> None:
        self.rows = 0
        self._columns: list[int] = []
        """For each row, the first six fields of a `Layout`."""
        self._groups: list[tuple[int, Sequence[PageTable], Sequence[range]]] = []
        """Each group's first row, its chain, and the positions that are hidden from it."""
        self.pieces = Pieces()
        """The same rows, as recurrent layers take them."""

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
        if table.state is not None:
            self.pieces.add(Piece(range(first, self.rows), _state_before(chain, start), Place(table.state)))
        return range(first, self.rows)

    def branch(
        self, chain: Sequence[PageTable], end: int, branch: Branch, masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Adds a branch that attends to the first `end` tokens of a sequence, and returns its rows."""
        first = self.rows
        for token, depth, reach in branch.nodes:
            self._columns += token, end + depth, NOT_CACHED, end, first, first + reach
        self._add_rows(len(branch), chain, _hidden(masks, end - 1, answer=True) if masks else ())
        if chain[-1].state is not None:
            self.pieces.add_branch(branch, first, _state_before(chain, end))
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
            end = ENDLESS
            for table in reversed(chain):
                if (offset := offsets.get(table)) is None:
                    offset = offsets[table] = len(pages)
                    pages += table.pages
                begin = table.start
                for gap in hidden:  # they are sorted by their starts
                    if begin < min(gap.start, end):
                        segments += offset, table.start, begin, min(gap.start, end)
                    begin = max(begin, gap.stop)
                if begin < end:
                    segments += offset, table.start, begin, end
                end = table.start
            bounds += stop, len(segments) // 4
        rows, parts = _array(bounds, 2).T
        groups = np.stack([rows[:-1], rows[1:], parts[:-1], parts[1:]], axis=1).repeat(np.diff(rows), axis=0)
        tokens, positions, slots, ends, roots, reaches = _array(self._columns, 6).T.copy()
        tables = _array(segments, 4), np.array(pages, np.int32)
        return Layout(tokens, positions, slots, ends, roots, reaches, groups, *tables)


def padded_rows(rows: int) -> int:
    """Rounds a step's rows up to one of few sizes: by less than a quarter, or by less than 16, and by less than 128."""
    grain = min(max(2 ** rows.bit_length() // 8, 16), 128)
    return rows + -rows % grain


def _array(numbers: list[int], width: int) -> np.ndarray:
    return np.fromiter(numbers, np.int32, len(numbers)).reshape(-1, width)


def _state_before(chain: Sequence[PageTable], position: int) -> Place:
    """Returns where the state is of a sequence that has been read up to this position, and no further."""
    return Place(next((table.state for table in reversed(chain) if table.start < position), None) or FIRST_STATE)


def _hidden(masks: Sequence[AttentionMask], position: int, *, answer: bool) -> tuple[range, ...]:
    gaps = (mask.hidden for mask in masks if mask.covers(position, answer=answer))
    return tuple(sorted(gaps, key=lambda gap: gap.start))
