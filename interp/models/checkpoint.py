"""All that can be known of a model before it is loaded for a run."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from secondthoughts.activations import ModelInfo, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.detection import Ask, find_protocol, first_marker
from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.interfaces import CausalLM, Config, Tokenizer
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.interp.models.source import REMOTE_CODE, ModelFiles, Source, find_files

Layers = str | int | Iterable[int] | None
"""Block numbers, `all`, `none`, or None for four spread over the middle of the model."""

ATTENTION_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "attention"}
TOKENIZER_SAMPLE = (
    "It's 1234567.5, ISN'T it?\r\n\n\t  x_y  Caf\u00e9 cafe\u0301 \ufb01n \u4f60\u597d \U0001f642 ...\x07 "
)
"""Text on which the usual normalisers and pre-tokenizers differ. Changing it would change every tokenizer's hash."""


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
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    d_head = getattr(config, "head_dim", None) or config.hidden_size // heads
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    if d_latent := getattr(config, "qk_nope_head_dim", 0):  # latent attention hands over full keys
        kv_heads, d_head = heads, d_latent + getattr(config, "qk_rope_head_dim", 0)
    types = set(getattr(config, "layer_types", None) or ())
    return Shape(
        n_layers=config.num_hidden_layers,
        d_model=config.hidden_size,
        vocab=config.vocab_size,
        kv_values=2 * config.num_hidden_layers * kv_heads * d_head,
        context=_context(config),
        recurrent=bool(types - ATTENTION_TYPES),
        n_heads=heads,
    )


def _context(config: Config) -> int:
    limits = [getattr(config, name, None) for name in ("max_position_embeddings", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        # longrope turns to other frequencies once any position in the batch passes the original length.
        if parameters.get("rope_type") == "longrope":
            limits.append(parameters.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit), default=2**31)


def end_ids(*configs: object) -> list[int]:
    """Returns the end-of-sequence tokens that any of these configs declares."""
    declared = [getattr(config, "eos_token_id", None) for config in configs]
    return [token for ids in declared if ids is not None for token in ([ids] if isinstance(ids, int) else ids)]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A hub name or folder, with its config and tokenizer read."""

    name: str
    files: ModelFiles
    config: Config
    chat: Chat
    shape: Shape
    parameters: int
    protocol_was_given: bool

    @classmethod
    def open(cls, name: str | Path, protocol: Protocol | str | Path | None = None) -> Self:
        """Reads the config and tokenizer. It loads no weights, unless the template cannot tell if the model thinks."""
        files = find_files(str(name))
        config = _read(AutoConfig.from_pretrained, files.base)
        tokenizer = _read(AutoTokenizer.from_pretrained, files.source_of("tokenizer_config.json"))
        if not tokenizer.encode("text", add_special_tokens=False):
            raise UserError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
        text_config = config.get_text_config()
        if files.adapter:  # it may have been trained with added tokens
            text_config.vocab_size = max(text_config.vocab_size, len(tokenizer))

        def build(trust_remote_code: bool, **_: Any) -> CausalLM:
            with torch.device("meta"):
                return AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)

        skeleton = _read(build, files.base)
        place = files.source_of("generation_config.json").arguments
        try:
            generation = GenerationConfig.from_pretrained(
                place["pretrained_model_name_or_path"], revision=place["revision"]
            )
        except OSError:  # the file is optional
            generation = None
        found = find_protocol(tokenizer, protocol, _asking_on_the_cpu(files, tokenizer))
        chat = Chat(tokenizer, found, end_ids(generation, text_config))
        return cls(str(name), files, config, chat, shape_of(skeleton), skeleton.num_parameters(), protocol is not None)

    @property
    def outer_parameters(self) -> int:
        """The number of parameters in the embedding and the output matrix, which may be tied."""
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
        """The model's name and hashes, as a run records them."""
        name = str(self.files.named.folder.resolve()) if self.files.named.is_local else self.name
        return model_info(name, self.files.commit(), self.config, self.chat.tokenizer)


def model_info(name: str, commit: str, config: Config, tokenizer: Tokenizer) -> ModelInfo:
    return ModelInfo(
        name=name,
        commit=commit,
        architecture=config.model_type,
        n_layers=config.get_text_config().num_hidden_layers,
        d_model=config.get_text_config().hidden_size,
        tokenizer=hash_tokenizer(tokenizer),
    )


def hash_tokenizer(tokenizer: Tokenizer) -> str:
    """Returns a hash of what decides the tokens, which does not depend on how or where a library has saved them.

    It covers the vocabulary, the merges or scores, the added tokens, the end token, and how a sample is split.
    """
    backend = getattr(tokenizer, "backend_tokenizer", None)
    model = json.loads(backend.to_str())["model"] if backend else {}
    scores = model["vocab"] if model.get("type") == "Unigram" else None
    added = [
        (id_, token.content, token.special, token.lstrip, token.rstrip, token.single_word)
        for id_, token in sorted(tokenizer.added_tokens_decoder.items())
    ]
    sample = tokenizer.encode(TOKENIZER_SAMPLE, add_special_tokens=False)
    return digest([tokenizer.get_vocab(), model.get("merges"), scores, added, tokenizer.eos_token_id, sample])


def _read(reader: Callable[..., Any], source: Source) -> Any:
    """Calls a reader of transformers with the source's arguments, and names the cause if it fails."""
    try:
        return reader(**source.arguments)
    except (OSError, ValueError, ImportError) as error:
        if not source.arguments["trust_remote_code"] and "trust_remote_code" in str(error):
            raise UserError(
                f"{source.name} needs code of its own, which would run with your rights. If you have read and trust "
                f"it, set the environment variable {REMOTE_CODE} to {source.name}"
            ) from error
        raise UserError(f"{source.name} cannot be opened as a causal language model: {first_line(error)}") from error


def _asking_on_the_cpu(files: ModelFiles, tokenizer: Tokenizer) -> Ask:
    """Returns an `Ask` that loads the model at the first question, if its weights are here and fit in memory."""

    @cache
    def load() -> CausalLM | None:
        size = sum(path.stat().st_size for path in files.base.weight_files)
        return files.load(dtype="auto") if 0 < size < Hardware.free_on(torch.device("cpu")) else None

    def ask(prompt: str, markers: Sequence[str]) -> str | None:
        model = load()
        return None if model is None else first_marker(model, tokenizer, prompt, markers)

    return ask
