"""Attention by tiles, for accelerators.

A tile is a batch of blocks, each some query rows against one page of keys, so one kernel call serves sequences of any
lengths. A row's results from all its blocks are then merged by their log-sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int

HIDDEN = -5e4
"""Far below any score, and within float16."""


@dataclass(eq=False)
class Tile:
    rows: Int[torch.Tensor, "block query"]
    """Rows of the packed batch. Padding points at a spare row after the last."""
    visible: Bool[torch.Tensor, "block query key"]
    query_positions: Int[torch.Tensor, "block query"]
    key_positions: Int[torch.Tensor, "block key"]
    pages: slice | torch.Tensor | None
    """Each block's page. None for branches, whose rows are their own keys and are never stored."""
    _placed: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def within(self, window: int | None) -> Bool[torch.Tensor, "block query key"]:
        """What is visible to a layer with this sliding window."""
        if not window:
            return self.visible
        return self.visible & (self.query_positions[:, :, None] - window < self.key_positions[:, None, :])

    def on(self, device: torch.device, dtype: torch.dtype, group: int, window: int | None) -> tuple[Any, ...]:
        """The rows, pages and additive mask for a layer, made once for all layers that are alike."""
        if (layers := (device, dtype, group, window)) not in self._placed:
            # Finite, so that a block of which a row sees nothing gets a weight of 0 and not NaN.
            mask = torch.where(self.within(window).to(device), 0.0, HIDDEN).repeat_interleave(group, dim=1)[:, None]
            pages = self.pages.to(device) if isinstance(self.pages, torch.Tensor) else self.pages
            self._placed[layers] = self.rows.to(device), pages, mask.to(dtype) if mask.is_cuda else mask
        return self._placed[layers]


def attend(
    tiles: Sequence[Tile],
    window: int | None,
    queries: Float[torch.Tensor, "token kv_head group d_key"],
    keys: Float[torch.Tensor, "page kv_head slot d_key"],
    values: Float[torch.Tensor, "page kv_head slot d_value"],
    own_keys: Float[torch.Tensor, "token kv_head d_key"],
    own_values: Float[torch.Tensor, "token kv_head d_value"],
    sinks: Float[torch.Tensor, "kv_head group"] | None,
    scaling: float,
    softcap: float | None,
) -> Float[torch.Tensor, "token kv_head group d_value"]:
    tokens, kv_heads, group, _ = queries.shape
    peak = torch.full((tokens + 1, kv_heads, group), -torch.inf, device=queries.device)
    if sinks is not None:
        peak[:] = sinks

    parts = []
    for tile in tiles:
        rows, pages, mask = tile.on(queries.device, queries.dtype, group, window)
        real = rows.clamp(max=tokens - 1)
        if pages is None:
            tile_keys, tile_values = own_keys[real].transpose(1, 2), own_values[real].transpose(1, 2)
        else:
            tile_keys, tile_values = _take(keys, pages), _take(values, pages)
        asking = queries.index_select(0, real.flatten()).unflatten(0, rows.shape).transpose(1, 2).flatten(2, 3)
        results = attend_blocks(asking, tile_keys, tile_values, mask, scaling, softcap)
        mixed, log_sum = (_by_row(result, group) for result in results)
        peak.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(log_sum), log_sum, "amax")
        parts.append((rows.flatten(), mixed, log_sum))

    total = torch.zeros_like(peak) if sinks is None else (sinks - peak).exp()
    output = peak.new_zeros(*peak.shape, values.shape[-1])
    for rows, mixed, log_sum in parts:
        weights = (log_sum - peak[rows]).exp_()
        total.index_add_(0, rows, weights)
        output.index_add_(0, rows, mixed * weights[..., None])
    return output.div_(total[..., None])[:tokens]


def _take(pool: Float[torch.Tensor, "page kv_head slot d"], pages: slice | torch.Tensor) -> torch.Tensor:
    """Pages that must be copied keep their layout."""
    if isinstance(pages, slice):
        return pool[pages]
    return pool.index_select(0, pages) if pool.is_contiguous() else pool.mT.index_select(0, pages).mT


def _by_row(per_block: torch.Tensor, group: int) -> torch.Tensor:
    return rearrange(per_block, "block kv_head (query group) ... -> (block query) kv_head group ...", group=group)


def attend_blocks(
    queries: Float[torch.Tensor, "block kv_head query d_key"],
    keys: Float[torch.Tensor, "block kv_head key d_key"],
    values: Float[torch.Tensor, "block kv_head key d_value"],
    mask: Float[torch.Tensor, "block 1 query key"],
    scaling: float,
    softcap: float | None,
) -> tuple[Float[torch.Tensor, "block kv_head query d_value"], Float[torch.Tensor, "block kv_head query"]]:
    # The public `scaled_dot_product_attention` calls this same kernel, and drops its log-sums.
    fusable = not softcap and keys.shape[-1] == values.shape[-1]
    if fusable and queries.is_cuda and keys.shape[-2] % 16 == 0 and keys.shape[-1] % 8 == 0:
        bias = mask.expand(-1, queries.shape[1], -1, -1)
        mixed, log_sum, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            queries, keys, values, bias, True, scale=scaling
        )
        return mixed, log_sum[:, :, : queries.shape[2]]
    scores = (queries @ keys.mT).float()
    if softcap:
        scores, scaling = scores.mul_(scaling / softcap).tanh_(), softcap
    weights = torch.add(mask, scores, alpha=scaling, out=scores).softmax(-1)
    # The largest weight is exp(highest score - log_sum), which saves a second pass of exponentials.
    return weights.to(values.dtype) @ values, scores.amax(-1) - weights.amax(-1).log_()
