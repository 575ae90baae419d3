"""What each row of a step attends to, as the arrays that every kind of attention reads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int

from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS

NOT_CACHED = -1
IN_BATCH = -1
"""In the place of a page: the span is one row of the batch itself."""


class Layout(NamedTuple):
    """A packed batch. It holds int32 arrays on the host, and tensors once it is copied to a GPU.

    A row sees the cached keys of its segments that lie before its end, and the rows of its branch that lead to it.
    Neighbouring rows with the same segments form a group.
    """

    tokens: Int[np.ndarray | torch.Tensor, " row"]
    positions: Int[np.ndarray | torch.Tensor, " row"]
    slots: Int[np.ndarray | torch.Tensor, " row"]
    """Where the row's keys and values are cached, counted through all pages, or `NOT_CACHED`."""
    ends: Int[np.ndarray | torch.Tensor, " row"]
    roots: Int[np.ndarray | torch.Tensor, " row"]
    """The first row of the row's branch. Outside a branch, it lies beyond every batch."""
    reaches: Int[np.ndarray | torch.Tensor, " row"]
    """The rows from this one up to its reach attend to it within the batch. Outside a branch, it is 0."""
    groups: Int[np.ndarray | torch.Tensor, "row 4"]
    """Of the row's group: the start and stop of its rows, and of its segments."""
    segments: Int[np.ndarray | torch.Tensor, "segment 4"]
    """A stretch of a page table: where the table starts in `pages`, its first position, and the stretch's bounds."""
    pages: Int[np.ndarray | torch.Tensor, " page"]


@dataclass(frozen=True)
class Operands:
    """What one layer's attention takes. The query heads that share a key head are a group."""

    queries: Float[torch.Tensor, "row kv_head group d_key"]
    new_keys: Float[torch.Tensor, "row kv_head d_key"]
    new_values: Float[torch.Tensor, "row kv_head d_value"]
    keys: Float[torch.Tensor, "page kv_head slot d_key"]
    values: Float[torch.Tensor, "page kv_head slot d_value"]
    scaling: float
    window: int | None = None
    softcap: float | None = None
    sinks: Float[torch.Tensor, "kv_head group"] | None = None


def spans_of(layout: Layout, window: int | None) -> Int[np.ndarray, "span 4"]:
    """Returns all that the rows see, sorted by row: a row, a page, and the first and last slot that it sees there.

    In the span of a row of the batch, both slots are that row.
    """
    positions, ends, reaches, groups, segments, pages = map(
        np.asarray, (layout.positions, layout.ends, layout.reaches, layout.groups, layout.segments, layout.pages)
    )
    earliest = positions - window + 1 if window else np.zeros_like(positions)
    rows, segment = _ranges(groups[:, 2], groups[:, 3])
    offset, start, begin, until = segments[segment].T
    first, last = np.maximum(begin, earliest[rows]) - start, np.minimum(until, ends[rows]) - 1 - start
    pair, page = _ranges(first // PAGE_TOKENS, np.where(first <= last, last // PAGE_TOKENS + 1, 0))
    slots = np.clip(np.stack([first[pair], last[pair]]) - page * PAGE_TOKENS, 0, PAGE_TOKENS - 1)
    cached = np.stack([rows[pair], pages[offset[pair] + page], *slots], axis=1)

    seen, seeing = _ranges(np.arange(len(reaches)), reaches)
    in_batch = np.stack([seeing, np.full_like(seen, IN_BATCH), seen, seen], axis=1)
    spans = np.concatenate([cached, in_batch[positions[seen] >= earliest[seeing]]])
    return spans[spans[:, 0].argsort(kind="stable")]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays ranges end to end. Returns for each of their numbers which range it is from, and the number."""
    lengths = np.maximum(stops - starts, 0)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, starts[owners] + np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]


def cache_rows(layout: Layout, operands: Operands) -> None:
    """Writes the new keys and values of the rows that join their sequences."""
    rows = np.flatnonzero(np.asarray(layout.slots) != NOT_CACHED)
    page, slot = np.divmod(np.asarray(layout.slots)[rows], PAGE_TOKENS)
    operands.keys[page, :, slot], operands.values[page, :, slot] = operands.new_keys[rows], operands.new_values[rows]
