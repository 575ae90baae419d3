"""A model of Qwen3-8B's shape with random weights, so that a GPU is timed with no download."""

import json
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from secondthoughts.experiments.items import load_items
from secondthoughts.interp import Reasoner
from secondthoughts.interp.models import options
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.interfaces import CausalLM, Config
from secondthoughts.interp.models.source import ModelFiles

NAME = "random-8b"
SIZES = {
    "vocab_size": 151_936,
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
MEDIAN_THINKING, THINKING_SPREAD = 324, 0.45
"""The median of the reference run's lengths, and the standard deviation of their logarithms."""


class _RandomFiles(ModelFiles):
    """Stands in for the weights' files, and draws the weights on their device."""

    def __init__(self, files: ModelFiles, config: Config) -> None:
        super().__init__(files.named, files.base, None)
        self._config = config

    def commit(self) -> str:
        return NAME

    def load(self, **settings: Any) -> CausalLM:
        torch.manual_seed(0)
        device = settings["device_map"]
        with device if isinstance(device, torch.device) else torch.device("cuda"):
            return AutoModelForCausalLM.from_config(self._config, dtype=settings["dtype"]).requires_grad_(False).eval()


def open_checkpoint(**other_sizes: int) -> Checkpoint:
    sizes = SIZES | other_sizes
    tokenizer = _tokenizer(sizes["vocab_size"])
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        Qwen3Config(**sizes, eos_token_id=tokenizer.eos_token_id, dtype="bfloat16").save_pretrained(folder)
        checkpoint = Checkpoint.open(folder)
    return replace(checkpoint, name=NAME, files=_RandomFiles(checkpoint.files, checkpoint.config))


def never_ending(model: Reasoner) -> None:
    """Sees to it that nothing which a model writes ends its trace."""
    model.chat.stop_ids = frozenset()
    model.chat.protocol = model.protocol.model_copy(update={"closer": "\0 never \0"})


def natural_lengths(count: int, cap: int) -> list[int]:
    """Returns lengths like those of real traces. Random weights never end their thinking."""
    drawn = np.random.default_rng(0).lognormal(np.log(MEDIAN_THINKING), THINKING_SPREAD, count)
    return drawn.round().clip(1, cap).astype(int).tolist()


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    """Returns a tokenizer that has a token for each word of the built-in items, as a real one nearly does."""
    texts = [item.prompt for item in load_items("builtin")]
    texts += ["Answer: Yes yes YES No no NO", "Yes", "No", "user", "assistant", *options.ENDINGS]
    learnt = Tokenizer(models.BPE())
    learnt.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learnt.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    vocab, merges = learnt.get_vocab(), _merges(learnt)
    markers = ["<|start|>", "<|end|>", "<think>", "</think>"]
    vocab |= {f"Ġw{token}": token for token in range(len(vocab), size - len(markers))}
    whole = Tokenizer(models.BPE(vocab, merges))
    whole.pre_tokenizer, whole.decoder = learnt.pre_tokenizer, decoders.ByteLevel()
    whole.add_tokens(markers)
    return PreTrainedTokenizerFast(tokenizer_object=whole, eos_token="<|end|>", chat_template=TEMPLATE)


def _merges(tokenizer: Tokenizer) -> list[tuple[str, str]]:
    return [(left, right) for left, right in json.loads(tokenizer.to_str())["model"]["merges"]]
