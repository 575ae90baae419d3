"""Attention on a processor: each row walks through the pages that it sees, where they lie.

There, tiles would spend most of their time on copying pages and on merging results.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int

from secondthoughts.interp import compiled
from secondthoughts.interp.engine.batch import Tile
from secondthoughts.interp.engine.cpu.loops import HEADS, IN_BATCH, loops

NO_SINK = -1e30
DTYPES = torch.float32, torch.bfloat16


def suits(query: Float[torch.Tensor, "... d_key"]) -> bool:
    return query.is_cpu and query.dtype in DTYPES


@dataclass(frozen=True)
class Spans:
    """The stretches of pages that each row attends to, sorted by row, as the compiled loops take them."""

    spans: Int[np.ndarray, "span 3"]
    firsts: Int[np.ndarray, " row"]


def spans_of(tiles: Sequence[Tile], tokens: int, window: int | None) -> Spans:
    parts = []
    for tile in tiles:
        rows, visible = tile.rows.numpy(), tile.within(window).numpy()
        if tile.pages is None:
            block, query, key = visible.nonzero()
            parts.append([rows[block, query], np.full(len(block), IN_BATCH), rows[block, key], rows[block, key]])
        else:
            block, query = np.nonzero(visible.any(-1))
            pages = block if isinstance(tile.pages, slice) else tile.pages.numpy()[block]
            seen = visible[block, query]
            parts.append([rows[block, query], pages, seen.argmax(-1), seen.argmax(-1) + seen.sum(-1) - 1])
    table = np.concatenate(parts, axis=1).T
    table = table[table[:, 0].argsort(kind="stable")]
    return Spans(np.ascontiguousarray(table[:, 1:]), np.searchsorted(table[:, 0], np.arange(tokens + 1)))


def attend(
    spans: Spans,
    queries: Float[torch.Tensor, "token kv_head group d_key"],
    keys: Float[torch.Tensor, "page kv_head slot d_key"],
    values: Float[torch.Tensor, "page kv_head slot d_value"],
    new_keys: Float[torch.Tensor, "token kv_head d_key"],
    new_values: Float[torch.Tensor, "token kv_head d_value"],
    sinks: Float[torch.Tensor, "kv_head group"] | None,
    scaling: float,
    softcap: float | None,
) -> Float[torch.Tensor, "token kv_head group d_value"]:
    """Returns each row's attention output. `keys` and `values` are the cache's, and the new ones the batch's."""
    tokens, kv_heads, group, d_key = queries.shape
    padded, d_value = group + -group % HEADS, values.shape[-1]
    grouped, sink_scores = torch.zeros(tokens, kv_heads, padded, d_key), torch.full((kv_heads, padded), NO_SINK)
    grouped[:, :, :group], out = queries, torch.zeros(tokens, kv_heads, padded, d_value)
    if sinks is not None:
        sink_scores[:, :group] = sinks
    pools = (pool.view(torch.uint16) if pool.dtype == torch.bfloat16 else pool for pool in (keys.mT, values))
    new = (part.float().contiguous() for part in (new_keys, new_values))
    arrays = (tensor.numpy() for tensor in (grouped, *(pool.flatten(2) for pool in pools), *new))
    compiled.share_threads()
    scales = np.float32(scaling), np.float32(softcap or 0)
    loops(d_value)(*arrays, spans.spans, spans.firsts, sink_scores.numpy(), *scales, out.numpy())
    return out[:, :, :group]
