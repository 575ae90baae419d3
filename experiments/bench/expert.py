"""Two small repairs to `transformers` that an expert makes after profiling a long batch."""

from typing import Any

import torch
from einops import rearrange, repeat
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicLayer
from transformers.masking_utils import sdpa_mask

GROUPED = "grouped_sdpa"


class ReservedLayer(DynamicLayer):
    """A layer of the cache that grows in place. The stock one is copied whole for every token."""

    def __init__(self, rows: int, length: int) -> None:
        super().__init__()
        self.rows, self.length = rows, length

    def update(self, *states: torch.Tensor, **_: Any) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = states[:2]
        start = self.get_seq_length()
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.room = [new.new_zeros(self.rows, new.shape[1], self.length, new.shape[3]) for new in (keys, values)]
        end = start + keys.shape[2]
        for room, new in zip(self.room, (keys, values), strict=True):
            room[: len(new), :, start:end] = new
        return self.keep(len(keys), end)

    def keep(self, rows: int, end: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (room[:rows, :, :end] for room in self.room)
        return self.keys, self.values

    def batch_repeat_interleave(self, repeats: int) -> None:
        end = self.get_seq_length()
        for room in self.room:
            room[1:repeats, :, :end] = room[:1, :, :end]
        self.keep(repeats, end)


def _grouped_sdpa(
    _module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Query heads that share a key head become further rows. The stock function repeats the keys for a suffix."""
    group = query.shape[1] // key.shape[1]
    query = rearrange(query, "row (kv_head group) token d -> row kv_head (group token) d", group=group)
    mask = repeat(attention_mask, "row 1 token key -> row 1 (group token) key", group=group)
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    return rearrange(mixed, "row kv_head (group token) d -> row token (kv_head group) d", group=group), None


AttentionInterface.register(GROUPED, _grouped_sdpa)
AttentionMaskInterface.register(GROUPED, lambda **sizes: sdpa_mask(**sizes | {"allow_is_causal_skip": False}))
