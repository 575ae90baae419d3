"""Laying out one step: which tokens the model reads, where they are stored, and what each may see."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch

from secondthoughts.interp.engine.attention import Plan
from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.cuda.tiles import Tile
from secondthoughts.interp.engine.hooks import AttentionMask
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, KVCache, PageTable, pages_for

FEW_ROWS = 8
"""With no more rows than this to a sequence, attention by tiles is bound by reading keys and values."""


@dataclass
class _View:
    """The rows that look at one lease, each with the positions between which it may look. A row may come twice."""

    rows: list[int] = field(default_factory=list)
    begins: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)


class Batch:
    """A packed batch under construction. A sequence is a chain of leases: those of its shared starts, and its own."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._writes: list[tuple[int, int, int]] = []
        self._views: dict[PageTable, _View] = defaultdict(_View)
        self._branches: list[tuple[range, Branch]] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def extend(
        self, chain: Sequence[PageTable], start: int, tokens: Sequence[int], masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Add tokens that join a sequence from position `start` on, and return their rows."""
        positions = range(start, start + len(tokens))
        rows = self._add(tokens, positions)
        self._writes += [(row, *chain[-1].slot(position)) for row, position in zip(rows, positions, strict=True)]
        for hidden, alike in groupby(positions, lambda at: [b.hidden for b in masks if b.covers(at, answer=False)]):
            self._look(chain, [(rows[position - start], position + 1) for position in alike], hidden)
        return rows

    def branch(
        self,
        chain: Sequence[PageTable],
        end: int,
        branch: Branch,
        masks: Sequence[AttentionMask] = (),
    ) -> range:
        """Add a branch that sees the first `end` tokens of a sequence, and return its rows."""
        rows = self._add(branch.tokens, [end + len(path) - 1 for path in branch.paths])
        self._look(chain, [(row, end) for row in rows], [b.hidden for b in masks if b.covers(end - 1, answer=True)])
        self._branches.append((rows, branch))
        return rows

    def _add(self, tokens: Sequence[int], positions: Sequence[int]) -> range:
        rows = range(len(self), len(self) + len(tokens))
        self.tokens += tokens
        self.positions += positions
        return rows

    def _look(self, chain: Sequence[PageTable], lookers: Sequence[tuple[int, int]], hidden: Sequence[range]) -> None:
        """Let each row see the positions before its end, but for the hidden ones. The last row looks furthest."""
        first, last = 0, lookers[-1][1]
        for gap in (*sorted(hidden, key=lambda gap: gap.start), range(last, last)):
            for lease, stop in zip(chain, (*(later.start for later in chain[1:]), last), strict=True):
                if (begin := max(first, lease.start)) < (until := min(gap.start, stop, last)):
                    view = self._views[lease]
                    view.rows += [row for row, _ in lookers]
                    view.begins += [begin] * len(lookers)
                    view.ends += [min(end, until) for _, end in lookers]
            first = max(first, gap.stop)

    def plan(self, store: KVCache) -> Plan:
        # Views of about the same height share a tile, so padding at most doubles one.
        by_height: dict[int, list[tuple[PageTable, _View]]] = defaultdict(list)
        for lease, view in self._views.items():
            by_height[len(view.rows).bit_length()].append((lease, view))
        positions = np.array([*self.positions, 0])
        tiles = [self._page_tile(views, positions, store) for views in by_height.values()]
        if self._branches:
            tiles.append(self._branch_tile(positions))
        writes = torch.tensor(self._writes, dtype=torch.long).view(-1, 3).T
        return Plan(store, writes, tiles)

    def _page_tile(self, views: list[tuple[PageTable, _View]], positions: np.ndarray, store: KVCache) -> Tile:
        height = max(len(view.rows) for _, view in views)
        seen = [lease.pages[: pages_for(max(view.ends) - lease.start)] for lease, view in views]
        pages = [page for some in seen for page in some]
        # Masking the pages of others is cheaper than copying ours, when ours are most of the pool.
        in_place = height <= FEW_ROWS and 2 * len(pages) > store.used
        blocks = store.used if in_place else len(pages)
        rows, (begins, ends) = np.full((blocks, height), len(self)), np.zeros((2, blocks, height), np.int64)
        starts, filled = np.zeros(blocks, np.int64), 0
        for (lease, view), some in zip(views, seen, strict=True):
            at = some if in_place else slice(filled, filled + len(some))
            own = slice(len(view.rows))
            rows[at, own], begins[at, own], ends[at, own] = view.rows, view.begins, view.ends
            starts[at] = range(lease.start, lease.start + len(some) * PAGE_TOKENS, PAGE_TOKENS)
            filled += len(some)
        key_positions = starts[:, None] + np.arange(PAGE_TOKENS)
        visible = (begins[:, :, None] <= key_positions[:, None]) & (key_positions[:, None] < ends[:, :, None])
        return _tile(rows, visible, positions, key_positions, slice(blocks) if in_place else torch.tensor(pages))

    def _branch_tile(self, positions: np.ndarray) -> Tile:
        blocks, height = len(self._branches), max(len(rows) for rows, _ in self._branches)
        rows, visible = np.full((blocks, height), len(self)), np.zeros((blocks, height, height), bool)
        for block, (own, branch) in enumerate(self._branches):
            rows[block, : len(own)] = own
            visible[block, : len(own), : len(own)] = branch.sees
        return _tile(rows, visible, positions, positions[rows], None)


def _tile(
    rows: np.ndarray,
    visible: np.ndarray,
    positions: np.ndarray,
    key_positions: np.ndarray,
    pages: slice | torch.Tensor | None,
) -> Tile:
    arrays = rows, visible, positions[rows], key_positions
    rows_, visible_, query_positions_, key_positions_ = map(torch.from_numpy, arrays)
    return Tile(rows_, visible_, query_positions_, key_positions_, pages)
