"""The layout of one step: which tokens the model reads, where they are cached, and what each attends to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int

from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import AttentionMask
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, KVCache, PageTable, pages_for

FEW_ROWS = 8
"""With no more rows than this to a sequence, attention by tiles is bound by reading keys and values."""


@dataclass(eq=False)
class Tile:
    """A batch of blocks of the attention matrix. Each block has some query rows, against one page of keys."""

    pages: slice | torch.Tensor | None
    """Each block's page. None for branches, whose rows are their own keys and are never cached."""
    rows: Int[torch.Tensor, "block query"]
    """Rows of the packed batch. Padding points at a spare row after the last."""
    visible: Bool[torch.Tensor, "block query key"]
    query_positions: Int[torch.Tensor, "block query"]
    key_positions: Int[torch.Tensor, "block key"]
    on_device: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False)
    """Its tensors as an accelerator needs them, made once for all layers that are alike."""

    def within(self, window: int | None) -> Bool[torch.Tensor, "block query key"]:
        """Returns what is visible to a layer with this sliding window."""
        if not window:
            return self.visible
        return self.visible & (self.query_positions[:, :, None] - window < self.key_positions[:, None, :])


@dataclass
class _Queries:
    """The rows that attend to one page table, each with the positions between which it does. A row may come twice."""

    rows: list[int] = field(default_factory=list)
    begins: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)


class Batch:
    """A packed batch under construction. A sequence is a chain of page tables: its prefixes', and then its own."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._writes: list[tuple[int, int, int]] = []
        self._queries: dict[PageTable, _Queries] = defaultdict(_Queries)
        self._branches: list[tuple[range, Branch]] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def extend(
        self, chain: Sequence[PageTable], start: int, tokens: Sequence[int], masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Adds tokens that join a sequence from position `start` on, and returns their rows."""
        positions = range(start, start + len(tokens))
        rows = self._add(tokens, positions)
        self._writes += [(row, *chain[-1].slot(position)) for row, position in zip(rows, positions, strict=True)]
        by_masks = groupby(positions, lambda at: [mask.hidden for mask in masks if mask.covers(at, answer=False)])
        for hidden, alike in by_masks:
            self._attend(chain, [(rows[position - start], position + 1) for position in alike], hidden)
        return rows

    def branch(
        self, chain: Sequence[PageTable], end: int, branch: Branch, masks: Sequence[AttentionMask] = ()
    ) -> range:
        """Adds a branch that attends to the first `end` tokens of a sequence, and returns its rows."""
        rows = self._add(branch.tokens, [end + len(path) - 1 for path in branch.paths])
        hidden = [mask.hidden for mask in masks if mask.covers(end - 1, answer=True)]
        self._attend(chain, [(row, end) for row in rows], hidden)
        self._branches.append((rows, branch))
        return rows

    def _add(self, tokens: Sequence[int], positions: Sequence[int]) -> range:
        rows = range(len(self), len(self) + len(tokens))
        self.tokens += tokens
        self.positions += positions
        return rows

    def _attend(self, chain: Sequence[PageTable], queries: Sequence[tuple[int, int]], hidden: Sequence[range]) -> None:
        """Lets each (row, end) attend to the positions before its end, but the hidden. The last end is the highest."""
        first, last = 0, queries[-1][1]
        for gap in (*sorted(hidden, key=lambda gap: gap.start), range(last, last)):
            for table, stop in zip(chain, (*(later.start for later in chain[1:]), last), strict=True):
                if (begin := max(first, table.start)) < (until := min(gap.start, stop, last)):
                    group = self._queries[table]
                    group.rows += [row for row, _ in queries]
                    group.begins += [begin] * len(queries)
                    group.ends += [min(end, until) for _, end in queries]
            first = max(first, gap.stop)

    def writes(self) -> Int[torch.Tensor, "3 token"]:
        """Returns the row, page and slot of each token whose keys and values are cached."""
        return torch.tensor(self._writes, dtype=torch.long).view(-1, 3).T

    def tiles(self, cache: KVCache) -> list[Tile]:
        """Returns what each row attends to."""
        # Groups of about the same height share a tile, so padding at most doubles one.
        by_height: dict[int, list[tuple[PageTable, _Queries]]] = defaultdict(list)
        for table, group in self._queries.items():
            by_height[len(group.rows).bit_length()].append((table, group))
        positions = np.array([*self.positions, 0])
        tiles = [self._page_tile(groups, positions, cache) for groups in by_height.values()]
        if self._branches:
            tiles.append(self._branch_tile(positions))
        return tiles

    def _page_tile(self, groups: list[tuple[PageTable, _Queries]], positions: np.ndarray, cache: KVCache) -> Tile:
        height = max(len(group.rows) for _, group in groups)
        seen = [table.pages[: pages_for(max(group.ends) - table.start)] for table, group in groups]
        pages = [page for table_pages in seen for page in table_pages]
        # Masking the pages of others is cheaper than copying ours, when ours are most of the pool.
        in_place = height <= FEW_ROWS and 2 * len(pages) > cache.used
        blocks = cache.used if in_place else len(pages)
        rows, (begins, ends) = np.full((blocks, height), len(self)), np.zeros((2, blocks, height), np.int64)
        starts, filled = np.zeros(blocks, np.int64), 0
        for (table, group), table_pages in zip(groups, seen, strict=True):
            at = table_pages if in_place else slice(filled, filled + len(table_pages))
            real = slice(len(group.rows))
            rows[at, real], begins[at, real], ends[at, real] = group.rows, group.begins, group.ends
            starts[at] = range(table.start, table.start + len(table_pages) * PAGE_TOKENS, PAGE_TOKENS)
            filled += len(table_pages)
        key_positions = starts[:, None] + np.arange(PAGE_TOKENS)
        visible = (begins[:, :, None] <= key_positions[:, None]) & (key_positions[:, None] < ends[:, :, None])
        return _tile(slice(blocks) if in_place else torch.tensor(pages), rows, visible, positions[rows], key_positions)

    def _branch_tile(self, positions: np.ndarray) -> Tile:
        blocks, height = len(self._branches), max(len(rows) for rows, _ in self._branches)
        rows, visible = np.full((blocks, height), len(self)), np.zeros((blocks, height, height), bool)
        for block, (nodes, branch) in enumerate(self._branches):
            rows[block, : len(nodes)] = nodes
            visible[block, : len(nodes), : len(nodes)] = branch.mask
        return _tile(None, rows, visible, positions[rows], positions[rows])


def _tile(pages: slice | torch.Tensor | None, *arrays: np.ndarray) -> Tile:
    return Tile(pages, *map(torch.from_numpy, arrays))
