"""Attention over a packed batch, in the place of the model's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from transformers import AttentionInterface, AttentionMaskInterface

from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.layout import Operands
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.shape import attention_layers

NAME = "secondthoughts"

Attention = Callable[[Operands], Float[torch.Tensor, "row kv_head group d_value"]]
"""Serves the layers of one step: caches the new keys and values, and returns each row's output."""


@dataclass(eq=False)
class _Pass:
    cache: KVCache
    attention: Attention
    layers_served: int = 0


_pass: ContextVar[_Pass] = ContextVar("pass")


@contextmanager
def paged_attention(model: CausalLM, cache: KVCache, attention: Attention) -> Iterator[None]:
    """Replaces the model's attention for one forward pass. Outside the `with` block, it is an ordinary model again."""
    config, current = model.config.get_text_config(), _Pass(cache, attention)
    before, token = config._attn_implementation, _pass.set(current)
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = before
        _pass.reset(token)
    # A model that mixes tokens in some other way cannot be packed.
    if current.layers_served != (expected := len(attention_layers(config))):
        raise RuntimeError(f"{current.layers_served} of its {expected} attention layers use the attention interface")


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
    current = _pass.get()
    queries, new_keys, new_values = (part[0].transpose(0, 1) for part in (query, key, value))
    queries = queries.unflatten(1, (key.shape[1], -1))
    keys, values = current.cache.pools(current.layers_served, new_keys, new_values)
    current.layers_served += 1
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    window, sinks = attention_mask or sliding_window, None if s_aux is None else s_aux.view(queries.shape[1:3])
    output = current.attention(Operands(queries, new_keys, new_values, keys, values, scaling, window, softcap, sinks))
    return output[None].flatten(2, 3).to(value.dtype), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _window_alone)
