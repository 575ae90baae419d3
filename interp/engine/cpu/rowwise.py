"""Attention on a processor: each row walks through the pages that it sees, where they lie.

There, tiles would spend most of their time on copying pages and on merging results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int

from secondthoughts.interp import compiled
from secondthoughts.interp.engine.cpu.loops import HEADS, OWN, loops
from secondthoughts.interp.engine.cuda.tiles import Tile

NO_SINK = -1e30
DTYPES = torch.float32, torch.bfloat16


def suits(query: Float[torch.Tensor, "... d_key"]) -> bool:
    return query.is_cpu and query.dtype in DTYPES


@dataclass(frozen=True)
class Spans:
    """What tiles say, sorted by row."""

    spans: Int[np.ndarray, "span 3"]
    firsts: Int[np.ndarray, " row"]

    @classmethod
    def of(cls, tiles: Sequence[Tile], tokens: int, window: int | None) -> Self:
        parts = []
        for tile in tiles:
            rows, visible = tile.rows.numpy(), tile.within(window).numpy()
            if tile.pages is None:
                block, query, key = visible.nonzero()
                parts.append([rows[block, query], np.full(len(block), OWN), rows[block, key], rows[block, key]])
            else:
                block, query = np.nonzero(visible.any(-1))
                pages, seen = (
                    block if isinstance(tile.pages, slice) else tile.pages.numpy()[block],
                    visible[block, query],
                )
                parts.append([rows[block, query], pages, seen.argmax(-1), seen.argmax(-1) + seen.sum(-1) - 1])
        table = np.concatenate(parts, axis=1).T
        table = table[table[:, 0].argsort(kind="stable")]
        return cls(np.ascontiguousarray(table[:, 1:]), np.searchsorted(table[:, 0], np.arange(tokens + 1)))


def attend(
    spans: Spans,
    queries: Float[torch.Tensor, "token kv_head group d_key"],
    keys: Float[torch.Tensor, "page kv_head slot d_key"],
    values: Float[torch.Tensor, "page kv_head slot d_value"],
    own_keys: Float[torch.Tensor, "token kv_head d_key"],
    own_values: Float[torch.Tensor, "token kv_head d_value"],
    sinks: Float[torch.Tensor, "kv_head group"] | None,
    scaling: float,
    softcap: float | None,
) -> Float[torch.Tensor, "token kv_head group d_value"]:
    tokens, kv_heads, group, d_key = queries.shape
    padded, d_value = group + -group % HEADS, values.shape[-1]
    asking, floors = torch.zeros(tokens, kv_heads, padded, d_key), torch.full((kv_heads, padded), NO_SINK)
    asking[:, :, :group], out = queries, torch.zeros(tokens, kv_heads, padded, d_value)
    if sinks is not None:
        floors[:, :group] = sinks
    pools = (pool.view(torch.uint16) if pool.dtype == torch.bfloat16 else pool for pool in (keys.mT, values))
    own = (part.float().contiguous() for part in (own_keys, own_values))
    arrays = (tensor.numpy() for tensor in (asking, *(pool.flatten(2) for pool in pools), *own))
    compiled.share_threads()
    scales = np.float32(scaling), np.float32(softcap or 0)
    loops(d_value)(*arrays, spans.spans, spans.firsts, floors.numpy(), *scales, out.numpy())
    return out[:, :, :group]
