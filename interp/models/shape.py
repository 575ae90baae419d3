"""A model's sizes and limits, and which of its layers attend or keep a recurrent state."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.interp.models.interfaces import CausalLM, Config

Layers = str | int | Iterable[int] | None
"""Block numbers, `all`, `none`, or None for four spread over the middle of the model."""

RECURRENT_TYPES = {"linear_attention", "conv", "recurrent"}
WITHOUT_ATTENTION = {*RECURRENT_TYPES, "mlp", "moe"}
STATE_WIDTHS = ("head_k_dim", "ssm_state_size")
"""What a delta rule's mixer and Mamba's call the number of values that they keep for each channel."""


@dataclass(frozen=True)
class Shape:
    """A model's sizes and limits, from its config."""

    n_layers: int
    d_model: int
    vocab: int
    kv_values: int
    """Numbers stored for a token's keys and values, over all layers."""
    context: int
    """The most positions at which the model's numbers do not depend on what else is in the batch."""
    n_heads: int = 1
    state_bytes: int = 0
    """The size of a trace's recurrent state, over all layers. A model with attention alone has none."""
    recurrent_layers: int = 0

    def layers(self, wanted: Layers) -> tuple[int, ...]:
        """Returns the sorted block numbers that `wanted` stands for, and refuses those that the model lacks."""
        count = self.n_layers
        if wanted is None:
            return tuple(sorted({max(count * sixths // 6 - 1, 0) for sixths in (2, 3, 4, 5)}))
        wanted = [wanted] if isinstance(wanted, int) else wanted
        if wanted in ("all", "none"):
            return tuple(range(count)) if wanted == "all" else ()
        try:
            layers = sorted({int(layer) for layer in (wanted.split(",") if isinstance(wanted, str) else wanted)})
        except ValueError:
            raise UserError(f"Layers are numbers such as 3,7, or `all` or `none`; {wanted!r} is not.") from None
        if impossible := [layer for layer in layers if not 0 <= layer < count]:
            raise UserError(f"There is no layer {impossible[0]}: this model has layers 0 to {count - 1}.")
        return tuple(layers)


def shape_of(model: CausalLM) -> Shape:
    config, mixers = model.config.get_text_config(), recurrent_mixers(model)
    attending = [config.per_layer_config[layer] for layer in attention_layers(config)]
    return Shape(
        n_layers=config.num_hidden_layers,
        d_model=config.hidden_size,
        vocab=config.vocab_size,
        kv_values=sum(map(_kv_values, attending)),
        context=_context(config),
        n_heads=max((getattr(layer, "num_attention_heads", 1) for layer in attending), default=1),
        state_bytes=sum(map(_state_bytes, mixers)),
        recurrent_layers=len(mixers),
    )


def attention_layers(config: Config) -> list[int]:
    return [layer for layer, kind in enumerate(layer_types(config)) if kind not in WITHOUT_ATTENTION]


def layer_types(config: Config) -> list[str]:
    return getattr(config, "layer_types", None) or ["attention"] * config.num_hidden_layers


def recurrent_mixers(model: CausalLM) -> list[nn.Module]:
    """Returns the modules that carry a state from token to token, such as a gated delta net or Mamba."""
    taking = [
        module for module in model.modules() if hasattr(module, "layer_idx") and _takes_state(type(module).forward)
    ]
    return [module for module in taking if not any(child in taking for child in module.children())]


@cache
def _takes_state(forward: Callable[..., object]) -> bool:
    return "cache_params" in inspect.signature(forward).parameters


def _kv_values(layer: Config) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    if d_latent := getattr(layer, "qk_nope_head_dim", 0):  # latent attention hands over full keys
        return 2 * heads * (d_latent + getattr(layer, "qk_rope_head_dim", 0))
    d_head = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return 2 * (getattr(layer, "num_key_value_heads", None) or heads) * d_head


def _state_bytes(mixer: nn.Module) -> int:
    """Returns the size, in float32, of a matrix for each head and of the convolution's last inputs."""
    width = next((getattr(mixer, name) for name in STATE_WIDTHS if hasattr(mixer, name)), 0)
    channels = getattr(getattr(mixer, "out_proj", None), "in_features", 0)
    inputs = sum(part.in_channels * part.kernel_size[0] for part in mixer.modules() if isinstance(part, nn.Conv1d))
    return 4 * (channels * width + inputs)


def _context(config: Config) -> int:
    limits = [getattr(config, name, None) for name in ("max_position_embeddings", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        # longrope turns to other frequencies once any position in the batch passes the original length.
        if parameters.get("rope_type") == "longrope":
            limits.append(parameters.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit), default=2**31)
