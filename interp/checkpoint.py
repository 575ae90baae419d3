"""All that can be known of a model without its weights."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import torch
from huggingface_hub.errors import HFValidationError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from secondthoughts.activations import ModelInfo, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.chat import Chat
from secondthoughts.interp.detection import find_protocol
from secondthoughts.interp.protocol import Protocol

Layers = str | int | Iterable[int] | None
"""Block numbers, `all`, `none`, or None for four spread over the middle of the model."""

ATTENTION_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "attention"}
REMOTE_CODE = "SECONDTHOUGHTS_REMOTE_CODE"
"""Lists the models whose own code may run. It is no setting, so that nobody else's study file or run can allow it."""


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
    recurrent: bool
    n_heads: int = 1

    @classmethod
    def of(cls, model: Any) -> Self:
        config = model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        d_head = getattr(config, "head_dim", None) or config.hidden_size // heads
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        if hasattr(config, "qk_nope_head_dim"):  # latent attention hands over full keys
            kv_heads, d_head = heads, config.qk_nope_head_dim + config.qk_rope_head_dim
        types = set(getattr(config, "layer_types", None) or ())
        return cls(
            n_layers=config.num_hidden_layers,
            d_model=config.hidden_size,
            vocab=config.vocab_size,
            kv_values=2 * config.num_hidden_layers * kv_heads * d_head,
            context=_context(config),
            recurrent=bool(types - ATTENTION_TYPES),
            n_heads=heads,
        )

    def layers(self, wanted: Layers) -> tuple[int, ...]:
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


def _context(config: Any) -> int:
    limits = [getattr(config, name, None) for name in ("max_position_embeddings", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        # longrope turns to other frequencies once any position in the batch passes the original length.
        if parameters.get("rope_type") == "longrope":
            limits.append(parameters.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit), default=2**31)


def end_ids(*configs: Any) -> list[int]:
    declared = [getattr(config, "eos_token_id", None) for config in configs]
    return [token for ids in declared if ids is not None for token in ([ids] if isinstance(ids, int) else ids)]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A hub name or folder, with its config and tokenizer read."""

    name: str
    folder: Path
    config: Any
    chat: Chat
    shape: Shape
    parameters: int

    @classmethod
    def open(cls, name: str | Path, protocol: Protocol | str | Path | None = None) -> Self:
        source = source_of(str(name), folder := _folder_of(str(name)))
        trusted = source["trust_remote_code"]
        try:
            config = AutoConfig.from_pretrained(**source)
            tokenizer = AutoTokenizer.from_pretrained(**source)
            with torch.device("meta"):
                skeleton = AutoModelForCausalLM.from_config(config, trust_remote_code=trusted)
        except (OSError, ValueError, ImportError) as error:
            if not trusted and "trust_remote_code" in str(error):
                raise UserError(
                    f"{name} needs code of its own, which would run with your rights. If you have read and trust it, "
                    f"set the environment variable {REMOTE_CODE} to {name}"
                ) from error
            raise UserError(f"{name} cannot be opened as a causal language model: {first_line(error)}") from error
        if not tokenizer.encode("text", add_special_tokens=False):
            raise UserError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
        try:
            generation = GenerationConfig.from_pretrained(repository_of(str(name)), revision=folder.name)
        except OSError:  # the file is optional
            generation = None
        chat = Chat(tokenizer, find_protocol(tokenizer, protocol), end_ids(generation, config.get_text_config()))
        return cls(str(name), folder, config, chat, Shape.of(skeleton), skeleton.num_parameters())

    @property
    def outer_parameters(self) -> int:
        """Those of the embedding and the output matrix, which may be one."""
        return self.shape.vocab * self.shape.d_model * (1 if self.config.get_text_config().tie_word_embeddings else 2)

    @property
    def quantised_bits(self) -> int | None:
        """About how many bits a weight takes, if the checkpoint was saved quantised."""
        if not (settings := getattr(self.config, "quantization_config", None)):
            return None
        four = settings.get("load_in_4bit") or "4" in str(settings.get("quant_method"))
        return settings.get("bits") or (4 if four else 8)

    @cached_property
    def info(self) -> ModelInfo:
        local = Path(self.name).is_dir()
        return ModelInfo(
            name=str(self.folder.resolve()) if local else self.name,
            commit=self._hash_files() if local else self.folder.name,
            architecture=self.config.model_type,
            n_layers=self.shape.n_layers,
            d_model=self.shape.d_model,
        )

    def _hash_files(self) -> str:
        weights = sorted(self.folder.glob("*.safetensors")) or sorted(self.folder.glob("pytorch_model*.bin"))
        if not weights:
            raise UserError(f"{self.name} holds no weights (no .safetensors file).")
        hashes = []
        for path in (self.folder / "config.json", *weights):
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        return digest(hashes)


def repository_of(name: str) -> str:
    """A name on the hub may end in `@REVISION`, as the checkpoints along a training run need."""
    return name if Path(name).is_dir() else name.partition("@")[0]


def source_of(name: str, folder: Path) -> dict[str, Any]:
    """For `from_pretrained`. Every file comes from the commit that the run notes, even if the hub has moved on."""
    listed = filter(None, map(str.strip, os.environ.get(REMOTE_CODE, "").split(",")))
    return {
        "pretrained_model_name_or_path": repository_of(name),
        "revision": folder.name,
        "trust_remote_code": Path(name).resolve() in (Path(one).resolve() for one in listed),
    }


def _folder_of(name: str) -> Path:
    """Where the model's config is. The hub's cache names that folder after the commit."""
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise UserError(f"The folder {name} holds no model: it has no config.json.")
        return Path(name)
    place, _, revision = name.partition("@")
    try:
        return Path(huggingface_hub.hf_hub_download(place, "config.json", revision=revision or None)).parent
    except HFValidationError as error:
        raise UserError(f"There is no model {name}: it is neither a folder nor a name on the hub.") from error
    except OSError as error:
        raise UserError(
            f"There is no model {name}: it is not a folder, and the hub did not give it. Check the name and the "
            f"connection, and for a gated model run `hf auth login`. ({first_line(error)})"
        ) from error
