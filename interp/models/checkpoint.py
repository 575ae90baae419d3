"""All that can be known of a model before it is loaded for a run."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from secondthoughts.activations import ModelInfo, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.detection import Ask, find_protocol, first_marker
from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.interfaces import CausalLM, Config, Tokenizer
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.interp.models.shape import Shape, shape_of
from secondthoughts.interp.models.source import REMOTE_CODE, ModelFiles, Source, find_files, model_class

SAMPLING = ("temperature", "top_p", "top_k")
TOKENIZER_SAMPLE = (
    "It's 1234567.5, ISN'T it?\r\n\n\t  x_y  Caf\u00e9 cafe\u0301 \ufb01n \u4f60\u597d \U0001f642 ...\x07 "
)
"""Text on which the usual normalisers and pre-tokenizers differ. Changing it would change every tokenizer's hash."""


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
    expert_parameters: int = 0
    advised_sampling: Mapping[str, float] = field(default_factory=dict)
    """What the model's `generation_config.json` sets, under the names of `Sampling`."""

    @classmethod
    def open(cls, name: str | Path, protocol: Protocol | str | Path | None = None) -> Self:
        """Reads the config and tokenizer. It loads no weights, unless the template cannot tell if the model thinks."""
        files = find_files(str(name))
        config = _read(AutoConfig.from_pretrained, files.base)
        # Where mistral-common is installed, transformers would prefer its tokenizers, which have no chat template.
        read_tokenizer = partial(AutoTokenizer.from_pretrained, mistral_format=False)
        tokenizer = _read(read_tokenizer, files.source_of("tokenizer_config.json"))
        if not tokenizer.encode("text", add_special_tokens=False):
            raise UserError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
        text_config = config.get_text_config()
        if files.adapter:  # it may have been trained with added tokens
            text_config.vocab_size = max(text_config.vocab_size, len(tokenizer))

        def build(trust_remote_code: bool, **_: Any) -> CausalLM:
            with torch.device("meta"):
                return model_class(config).from_config(config, trust_remote_code=trust_remote_code)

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
        return cls(
            str(name),
            files,
            config,
            chat,
            shape_of(skeleton),
            parameters=skeleton.num_parameters(),
            protocol_was_given=protocol is not None,
            expert_parameters=sum(part.numel() for path, part in skeleton.named_parameters() if ".experts." in path),
            advised_sampling={key: value for key in SAMPLING if (value := getattr(generation, key, None)) is not None},
        )

    @property
    def outer_parameters(self) -> int:
        """The number of parameters in the embedding and the output matrix, which may be tied."""
        return self.shape.vocab * self.shape.d_model * (1 if self.config.get_text_config().tie_word_embeddings else 2)

    @property
    def quantisation(self) -> dict[str, Any]:
        """The settings with which the checkpoint was quantised, if it was."""
        return getattr(self.config, "quantization_config", None) or {}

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
