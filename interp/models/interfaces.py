"""The parts of `transformers`' models, configs and tokenizers that are used here, as types that mypy checks.

`transformers` assembles its classes at run time, so its own annotations do not describe them.
"""

from collections.abc import Callable, Sequence, Sized
from typing import Any, Protocol

import torch
from jaxtyping import Float
from tokenizers import AddedToken
from torch import nn


class Config(Protocol):
    """A `PreTrainedConfig`. Fields that only some architectures have are read with `getattr`."""

    model_type: str
    name_or_path: str
    num_hidden_layers: int
    hidden_size: int
    vocab_size: int
    tie_word_embeddings: bool
    dtype: torch.dtype | None
    per_layer_config: Sequence["Config"]
    _attn_implementation: str
    save_pretrained: Callable[[str], None]

    def get_text_config(self) -> "Config": ...


class Tokenizer(Sized, Protocol):
    """A `PreTrainedTokenizerBase`."""

    bos_token: str | None
    eos_token_id: int | None
    vocab_size: int
    chat_template: str | dict[str, str] | None
    added_tokens_decoder: dict[int, AddedToken]
    encode: Callable[..., list[int]]
    decode: Callable[..., str]
    apply_chat_template: Callable[..., str]
    get_chat_template: Callable[[], str]
    get_vocab: Callable[[], dict[str, int]]


class CausalLM(nn.Module):
    """What `AutoModelForCausalLM` loads. The class is for annotations, and no model is an instance of it."""

    config: Config
    generation_config: object
    device: torch.device
    dtype: torch.dtype
    base_model: nn.Module
    get_decoder: Callable[[], nn.Module]
    get_input_embeddings: Callable[[], nn.Embedding]
    get_output_embeddings: Callable[[], nn.Linear | None]
    resize_token_embeddings: Callable[..., nn.Embedding]
    set_attn_implementation: Callable[[str], None]
    generate: Callable[..., Any]


def plain_logits(model: CausalLM, ids: Sequence[int], **options: int) -> Float[torch.Tensor, "token vocab"]:
    """Returns the logits of an ordinary forward pass over one sequence, with no cache. `options` go to the model."""
    return model(input_ids=torch.tensor([ids], device=model.device), use_cache=False, **options).logits[0]
