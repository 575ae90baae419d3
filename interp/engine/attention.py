"""Attention over a packed batch, in the place of the model's own.

Who sees what is a few tiles. A tile is a batch of blocks, each some query rows against one page of keys, so one
kernel call serves sequences of any lengths. A row's results from all its blocks are then merged by their log-sums.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from transformers import AttentionInterface, AttentionMaskInterface

from secondthoughts.interp.engine import thin
from secondthoughts.interp.engine.kernels import attend, attend_thinly
from secondthoughts.interp.engine.store import Store

NAME = "secondthoughts"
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

    @cached_property
    def page_numbers(self) -> Int[torch.Tensor, " block"]:
        return self.pages if isinstance(self.pages, torch.Tensor) else torch.arange(len(self.rows))

    @cached_property
    def reach(self) -> Int[torch.Tensor, " block"]:
        """How many slots of its page a block looks at."""
        return self.visible.any(1).sum(1)

    def on(self, device: torch.device, dtype: torch.dtype, group: int, window: int | None) -> tuple[Any, ...]:
        """The rows, pages and additive mask for a layer, made once for all layers that are alike."""
        if (layers := (device, dtype, group, window)) not in self._placed:
            visible = self.visible
            if window:
                visible = visible & (self.query_positions[:, :, None] - window < self.key_positions[:, None, :])
            # Finite, so that a block of which a row sees nothing gets a weight of 0 and not NaN.
            mask = torch.where(visible.to(device), 0.0, HIDDEN).repeat_interleave(group, dim=1)[:, None]
            mask = mask.to(dtype if mask.is_cuda else torch.float32)
            pages = self.pages.to(device) if isinstance(self.pages, torch.Tensor) else self.pages
            self._placed[layers] = self.rows.to(device), pages, mask
        return self._placed[layers]


@dataclass(eq=False)
class Plan:
    """All that attention needs to know of one step."""

    store: Store
    writes: Int[torch.Tensor, "3 token"]
    """The row, page and slot of each token that joins its sequence."""
    tiles: list[Tile]
    layers_served: int = 0


_plan: ContextVar[Plan] = ContextVar("plan")


@contextmanager
def following(model: Any, plan: Plan) -> Iterator[None]:
    """Inside the block the model attends by the plan. Outside it, it is an ordinary model again."""
    config = model.config.get_text_config()
    before, token = config._attn_implementation, _plan.set(plan)
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = before
        _plan.reset(token)


def _window_alone(*, local_size: int | None = None, **_: Any) -> int | None:
    """Stands in for the mask, which is the only place where some models carry their sliding window."""
    return local_size


def _attend(
    _module: Any,
    query: Float[torch.Tensor, "1 head token d_key"],
    key: Float[torch.Tensor, "1 kv_head token d_key"],
    value: Float[torch.Tensor, "1 kv_head token d_value"],
    attention_mask: int | None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[Float[torch.Tensor, "1 token head d_value"], None]:
    plan = _plan.get()
    own_keys, own_values = key[0].transpose(0, 1), value[0].transpose(0, 1)
    keys, values = plan.store.pools(plan.layers_served, own_keys, own_values)
    plan.layers_served += 1
    plan.writes = plan.writes.to(key.device)
    written, page, slot = plan.writes
    keys[page, :, slot], values[page, :, slot] = own_keys[written], own_values[written]

    # The query heads that share a key head become further rows, so keys are never repeated.
    queries = rearrange(query, "1 (kv_head group) token d -> token kv_head group d", kv_head=key.shape[1])
    tokens, kv_heads, group, d_key = queries.shape
    scaling = d_key**-0.5 if scaling is None else scaling
    peak = torch.full((tokens + 1, kv_heads, group), -torch.inf, device=query.device)
    if s_aux is not None:
        peak[:] = sinks = s_aux.float().view(kv_heads, group)

    parts = []
    for tile in plan.tiles:
        rows, pages, mask = tile.on(query.device, query.dtype, group, attention_mask or sliding_window)
        real = rows.clamp(max=tokens - 1)
        asking = queries.index_select(0, real.flatten()).unflatten(0, rows.shape).transpose(1, 2).flatten(2, 3)
        how = mask, scaling, softcap
        if pages is None:
            result = attend(asking, own_keys[real].transpose(1, 2), own_values[real].transpose(1, 2), *how)
        elif thin.suits(asking.shape[2], keys):
            result = attend_thinly(asking, keys, values, tile.page_numbers, tile.reach, *how)
        else:
            result = attend(asking, _take(keys, pages), _take(values, pages), *how)
        mixed, log_sum = (_by_row(part, group) for part in result)
        peak.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(log_sum), log_sum, "amax")
        parts.append((rows.flatten(), mixed, log_sum))

    total = torch.zeros_like(peak) if s_aux is None else (sinks - peak).exp()
    output = peak.new_zeros(*peak.shape, value.shape[-1])
    for rows, mixed, log_sum in parts:
        weights = (log_sum - peak[rows]).exp_()
        total.index_add_(0, rows, weights)
        output.index_add_(0, rows, mixed * weights[..., None])
    return output.div_(total[..., None])[None, :tokens].flatten(2, 3).to(value.dtype), None


def _take(source: Float[torch.Tensor, "page kv_head slot d"], which: slice | torch.Tensor) -> torch.Tensor:
    """Pages of a pool. Those that must be copied keep their layout."""
    if isinstance(which, slice):
        return source[which]
    return source.index_select(0, which) if source.is_contiguous() else source.mT.index_select(0, which).mT


def _by_row(per_block: torch.Tensor, group: int) -> torch.Tensor:
    return rearrange(per_block, "block kv_head (query group) ... -> (block query) kv_head group ...", group=group)


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _window_alone)
