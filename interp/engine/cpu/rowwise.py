"""Attention on a processor: each row walks through the pages that it sees, where they lie.

There, tiles would spend most of their time on copying pages and on merging results.
"""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.interp import compiled
from secondthoughts.interp.engine.cpu.loops import HEADS, loops
from secondthoughts.interp.engine.layout import Layout, Operands, cache_rows, spans_of

NO_SINK = -1e30
DTYPES = torch.float32, torch.bfloat16


def suits(query: Float[torch.Tensor, "... d_key"]) -> bool:
    return query.is_cpu and query.dtype in DTYPES


class RowwiseAttention:
    """Serves the layers of one step."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spans: dict[int | None, tuple[np.ndarray, np.ndarray]] = {}
        """For each sliding window: the spans, and where those of each row begin."""

    def __call__(self, layer: Operands) -> Float[torch.Tensor, "row kv_head group d_value"]:
        rows, kv_heads, group, d_key = layer.queries.shape
        layer = replace(layer, keys=layer.keys.view(layer.keys.mT.shape).mT)  # the loops read the slots side by side
        cache_rows(self._layout, layer)
        if layer.window not in self._spans:
            spans = spans_of(self._layout, layer.window)
            self._spans[layer.window] = spans[:, 1:].copy(), np.searchsorted(spans[:, 0], np.arange(rows + 1))

        padded, d_value = group + -group % HEADS, layer.values.shape[-1]
        grouped, sinks = torch.zeros(rows, kv_heads, padded, d_key), torch.full((kv_heads, padded), NO_SINK)
        grouped[:, :, :group], out = layer.queries, torch.zeros(rows, kv_heads, padded, d_value)
        if layer.sinks is not None:
            sinks[:, :group] = layer.sinks
        pools = (_bits(pool).flatten(2) for pool in (layer.keys.mT, layer.values))
        new = (part.float().contiguous() for part in (layer.new_keys, layer.new_values))
        arrays = (tensor.numpy() for tensor in (grouped, *pools, *new))
        compiled.share_threads()
        scales = np.float32(layer.scaling), np.float32(layer.softcap or 0)
        loops(d_value)(*arrays, *self._spans[layer.window], sinks.numpy(), *scales, out.numpy())
        return out[:, :, :group]


def _bits(pool: torch.Tensor) -> torch.Tensor:
    return pool.view(torch.uint16) if pool.dtype == torch.bfloat16 else pool
