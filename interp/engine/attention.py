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

from secondthoughts.interp.engine.batch import Tile
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.cuda import tiles
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.models.interfaces import CausalLM

NAME = "secondthoughts"


@dataclass(eq=False)
class AttentionMetadata:
    """All that attention needs to know of one step."""

    cache: KVCache
    writes: Int[torch.Tensor, "3 token"]
    """The row, page and slot of each token that joins its sequence."""
    tiles: list[Tile]
    spans: dict[int | None, rowwise.Spans] = field(default_factory=dict)
    """The tiles as a processor needs them, for each sliding window."""
    layers_served: int = 0


_metadata: ContextVar[AttentionMetadata] = ContextVar("metadata")


@contextmanager
def paged_attention(model: CausalLM, metadata: AttentionMetadata) -> Iterator[None]:
    """Replaces the model's attention inside the `with` block. Outside it, the model is an ordinary one again."""
    config = model.config.get_text_config()
    before, token = config._attn_implementation, _metadata.set(metadata)
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = before
        _metadata.reset(token)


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
    metadata = _metadata.get()
    new_keys, new_values = key[0].transpose(0, 1), value[0].transpose(0, 1)
    keys, values = metadata.cache.pools(metadata.layers_served, new_keys, new_values)
    metadata.layers_served += 1
    metadata.writes = metadata.writes.to(key.device)
    written, page, slot = metadata.writes
    keys[page, :, slot], values[page, :, slot] = new_keys[written], new_values[written]

    # The query heads that share a key head become further rows, so keys are never repeated.
    queries = rearrange(query, "1 (kv_head group) token d -> token kv_head group d", kv_head=key.shape[1])
    sinks = None if s_aux is None else s_aux.float().view(queries.shape[1:3])
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    window, operands = attention_mask or sliding_window, (queries, keys, values, new_keys, new_values, sinks)
    if rowwise.suits(query):
        if window not in metadata.spans:
            metadata.spans[window] = rowwise.spans_of(metadata.tiles, len(queries), window)
        output = rowwise.attend(metadata.spans[window], *operands, scaling, softcap)
    else:
        output = tiles.attend(metadata.tiles, window, *operands, scaling, softcap)
    return output[None].flatten(2, 3).to(value.dtype), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _window_alone)
