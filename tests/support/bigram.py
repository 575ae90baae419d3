"""A Llama with weights set by hand, whose next token depends on its last one alone."""

import math

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from secondthoughts.interp import Reasoner
from support import tiny

WIDTH, SURE = 64, 30.0


@torch.no_grad()
def reasoner(follows):
    """`follows` gives each word's successor, or its successors with their probabilities."""
    follows = {word: {after: 1} if isinstance(after, str) else after for word, after in follows.items()}
    words = {word for before, after in follows.items() for word in (before, *after) if len(word) > 1}
    tokens = tiny.tokenizer(words=(*tiny.WORDS, *sorted(words - {"<|end|>", *tiny.WORDS})))
    sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokens), eos_token_id=tokens.eos_token_id, **sizes))
    for name, parameter in network.named_parameters():
        parameter.fill_("norm" in name)
    embedding = network.model.embed_tokens.weight
    embedding[:, -1] = 1
    for axis, (word, successors) in enumerate(follows.items()):
        (before,) = tokens.encode(word, add_special_tokens=False)
        embedding[before, [axis, -1]] = torch.tensor([math.sqrt(WIDTH), 0])
        for successor, probability in successors.items():
            (after,) = tokens.encode(successor, add_special_tokens=False)
            network.lm_head.weight[after, axis] = (SURE + math.log(probability)) / math.sqrt(WIDTH)
    return Reasoner(network, tokens)
