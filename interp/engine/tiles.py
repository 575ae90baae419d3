"""Attention in plain torch, for devices that have no kernel of ours.

A block of the attention matrix is some rows against one page, or against a stretch of the batch. A tile is a batch of
blocks, which a few calls serve whatever the lengths of the sequences. A row's blocks are then merged.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS
from secondthoughts.interp.engine.layout import IN_BATCH, Layout, Operands, cache_rows, spans_of

MASKED = -1e30
MOST_KEYS = 2**15
"""The most keys of a tile, which are copied in float32."""
MOST_ROWS = 32
"""The most rows of a block."""


@dataclass(frozen=True)
class _Tile:
    pages: Int[torch.Tensor, " block"]
    in_batch: bool
    """The pages are stretches of the batch's own rows."""
    rows: Int[torch.Tensor, "block query"]
    visible: Bool[torch.Tensor, "block query key"]


class TiledAttention:
    """Serves the layers of one step. Scores are float32, since a large bias of the keys would drown them in less."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._tiles: dict[tuple[int | None, torch.device], list[_Tile]] = {}

    def __call__(self, layer: Operands) -> Float[torch.Tensor, "row kv_head group d_value"]:
        cache_rows(self._layout, layer)
        if (kind := (layer.window, layer.queries.device)) not in self._tiles:
            self._tiles[kind] = _tiles(spans_of(self._layout, layer.window), layer.queries.device)
        peak = torch.full(layer.queries.shape[:3], MASKED, device=layer.queries.device)
        total, output = torch.zeros_like(peak), peak.new_zeros(*peak.shape, layer.values.shape[-1])
        if layer.sinks is not None:
            peak[:], total[:] = layer.sinks, 1
        for tile in self._tiles[kind]:
            scores, values = _scores_and_values(tile, layer)
            highest = scores.amax(-1).flatten(0, 1)
            new_peak = peak.scatter_reduce(0, tile.rows.view(-1, 1, 1).expand_as(highest), highest, "amax")
            shrink, peak = (peak - new_peak).exp(), new_peak
            weights = (scores - peak[tile.rows][..., None]).exp_().mul_(tile.visible[:, :, None, None])
            mixed = torch.einsum("bqhgk,bhkd->bqhgd", weights, values)
            # Unlike `index_add_`, these sum in a fixed order on a GPU.
            total.mul_(shrink).index_put_((tile.rows,), weights.sum(-1), accumulate=True)
            output.mul_(shrink[..., None]).index_put_((tile.rows,), mixed, accumulate=True)
        return output.div_(total[..., None])


def _scores_and_values(
    tile: _Tile, layer: Operands
) -> tuple[Float[torch.Tensor, "block query kv_head group key"], Float[torch.Tensor, "block kv_head key d_value"]]:
    pools = map(_as_pages, (layer.new_keys, layer.new_values)) if tile.in_batch else (layer.keys, layer.values)
    keys, values = (pool[tile.pages].float() for pool in pools)
    scores = torch.einsum("bqhgd,bhkd->bqhgk", layer.queries[tile.rows].float(), keys).mul_(layer.scaling)
    if layer.softcap:
        scores = scores.div_(layer.softcap).tanh_().mul_(layer.softcap)
    unseen = ~tile.visible.any(1)[:, None, :, None]  # a weight of 0 would not silence a stray NaN
    return scores.masked_fill_(~tile.visible[:, :, None, None], MASKED), values.masked_fill_(unseen, 0)


def _as_pages(new: Float[torch.Tensor, "row kv_head d"]) -> Float[torch.Tensor, "page kv_head slot d"]:
    padded = torch.nn.functional.pad(new, (0, 0, 0, 0, 0, -len(new) % PAGE_TOKENS))
    return padded.unflatten(0, (-1, PAGE_TOKENS)).transpose(1, 2)


def _tiles(spans: Int[np.ndarray, "span 4"], device: torch.device) -> list[_Tile]:
    """Makes a block of neighbouring rows that see the same page. Blocks of about one height share a tile."""
    rows, pages, first, last = spans.T
    in_batch = pages == IN_BATCH
    pages = np.where(in_batch, first // PAGE_TOKENS, pages)
    slots = np.arange(PAGE_TOKENS)
    seen = (first[:, None] % PAGE_TOKENS <= slots) & (slots <= last[:, None] % PAGE_TOKENS)
    # A line is a row of a block. Sorting puts those of one block side by side.
    names = np.stack([in_batch, pages, rows // MOST_ROWS, rows], axis=1)
    lines, line_of_span = np.unique(names, axis=0, return_inverse=True)
    visible = np.zeros((len(lines), PAGE_TOKENS), bool)
    np.logical_or.at(visible, line_of_span, seen)
    blocks, starts, heights = np.unique(lines[:, :3], axis=0, return_index=True, return_counts=True)

    tiles, kinds = [], np.stack([blocks[:, 0], 2 ** np.ceil(np.log2(heights)).astype(int)], axis=1)
    for own, height in np.unique(kinds, axis=0):
        alike = np.flatnonzero((kinds == (own, height)).all(1))
        for part in np.array_split(alike, -(-len(alike) * PAGE_TOKENS // MOST_KEYS)):
            real = np.arange(height) < heights[part, None]
            chosen = starts[part, None] + np.arange(height) * real
            arrays = blocks[part, 1], lines[chosen, 3], visible[chosen] & real[..., None]
            tile_pages, tile_rows, tile_visible = (torch.from_numpy(array).to(device) for array in arrays)
            tiles.append(_Tile(tile_pages, bool(own), tile_rows, tile_visible))
    return tiles
