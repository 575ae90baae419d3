"""Attention by tiles, for accelerators.

One kernel call serves a tile, whatever the lengths of its sequences. A row's results from all its blocks are then
merged by their log-sums.
"""

from collections.abc import Sequence
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float

from secondthoughts.interp.engine.batch import Tile

MASKED = -5e4
"""Far below any score, and within float16."""


def attend(
    tiles: Sequence[Tile],
    window: int | None,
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
    tokens, kv_heads, group, _ = queries.shape
    peak = torch.full((tokens + 1, kv_heads, group), -torch.inf, device=queries.device)
    if sinks is not None:
        peak[:] = sinks

    parts = []
    for tile in tiles:
        rows, pages, mask = _on_device(tile, queries.device, queries.dtype, group, window)
        real = rows.clamp(max=tokens - 1)
        if pages is None:
            tile_keys, tile_values = new_keys[real].transpose(1, 2), new_values[real].transpose(1, 2)
        else:
            tile_keys, tile_values = _take(keys, pages), _take(values, pages)
        tile_queries = queries.index_select(0, real.flatten()).unflatten(0, rows.shape).transpose(1, 2).flatten(2, 3)
        results = attend_blocks(tile_queries, tile_keys, tile_values, mask, scaling, softcap)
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


def _on_device(tile: Tile, device: torch.device, dtype: torch.dtype, group: int, window: int | None) -> tuple[Any, ...]:
    """Returns a tile's rows, pages and additive mask for a layer."""
    if (layers := (device, dtype, group, window)) not in tile.on_device:
        # Finite, so that a block of which a row sees nothing gets a weight of 0 and not NaN.
        mask = torch.where(tile.within(window).to(device), 0.0, MASKED).repeat_interleave(group, dim=1)[:, None]
        pages = tile.pages.to(device) if isinstance(tile.pages, torch.Tensor) else tile.pages
        tile.on_device[layers] = tile.rows.to(device), pages, mask.to(dtype) if mask.is_cuda else mask
    return tile.on_device[layers]


def _take(pool: Float[torch.Tensor, "page kv_head slot d"], pages: slice | torch.Tensor) -> torch.Tensor:
    """Returns these pages of a pool. Those that must be copied keep their layout."""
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
    """Returns attention within each block, and the log-sum-exp of each query's scores, by which blocks are merged."""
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
