"""Attention over a packed batch, in the place of the model's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from transformers import AttentionInterface, AttentionMaskInterface

from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.cpu.rowwise import Spans
from secondthoughts.interp.engine.cuda import tiles
from secondthoughts.interp.engine.cuda.tiles import Tile
from secondthoughts.interp.engine.kv_cache import KVCache

NAME = "secondthoughts"


@dataclass(eq=False)
class Plan:
    """All that attention needs to know of one step."""

    store: KVCache
    writes: Int[torch.Tensor, "3 token"]
    """The row, page and slot of each token that joins its sequence."""
    tiles: list[Tile]
    """Who sees what."""
    spans: dict[int | None, Spans] = field(default_factory=dict)
    """By sliding window."""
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
    sinks = None if s_aux is None else s_aux.float().view(queries.shape[1:3])
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    window, operands = attention_mask or sliding_window, (queries, keys, values, own_keys, own_values, sinks)
    if rowwise.suits(query):
        if window not in plan.spans:
            plan.spans[window] = Spans.of(plan.tiles, len(queries), window)
        output = rowwise.attend(plan.spans[window], *operands, scaling, softcap)
    else:
        output = tiles.attend(plan.tiles, window, *operands, scaling, softcap)
    return output[None].flatten(2, 3).to(value.dtype), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _window_alone)
