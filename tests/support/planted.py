"""A Llama with weights set by hand, whose answer changes at a known token.

It thinks by counting a0, a1, ... From a12 on it may say "however", and then counts b0, b1, ... to its end. One
attention head notices that word, and flips the answer from Yes to No. Another notices the word "control" in the prompt.
"""

import math
from itertools import pairwise

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from secondthoughts.activations import Item
from support import tiny

MARKER = " however"
FIRST, SECOND = [f" a{i:02}" for i in range(40)], [f" b{i:02}" for i in range(20)]
CHANCE_OF_MARKER = 0.05
WIDTH = 128
CONSTANT, SEEN_MARKER, SEEN_CONTROL = WIDTH - 3, WIDTH - 2, WIDTH - 1
SURE = 30.0


def tokenizer():
    return tiny.tokenizer(words=(*tiny.WORDS, MARKER, "control", *FIRST, *SECOND))


@torch.no_grad()
def blank(tokens, width):
    """Two blocks of two heads, with every weight 0 but those of the norms."""
    config = LlamaConfig(
        vocab_size=len(tokens),
        hidden_size=width,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 1e12},
        bos_token_id=tokens.bos_token_id,
        eos_token_id=tokens.eos_token_id,
    )
    network = LlamaForCausalLM(config).eval()
    for name, parameter in network.named_parameters():
        parameter.fill_("norm" in name)
    return network


@torch.no_grad()
def model():
    tokens = tokenizer()
    network = blank(tokens, WIDTH)

    def token(word):
        (id_,) = tokens.encode(word, add_special_tokens=False)
        return id_

    chains = (["\n", *FIRST, "</think>", "Answer:"], [MARKER, *SECOND, "</think>"], ["\n\n", "Answer:"])
    follows = {a: b for chain in chains for a, b in pairwise(chain)}
    follows |= {" Yes": "<|end|>", " No": "<|end|>"}
    axis = {word: index for index, word in enumerate([*follows, "Answer:", "control"])}
    embedding, head = network.model.embed_tokens.weight, network.lm_head.weight
    # The constant outweighs the rest, so the norms only multiply by about 1.
    embedding[:, CONSTANT] = math.sqrt(WIDTH)
    for word, index in axis.items():
        embedding[token(word), index] = 1
    for word, following in follows.items():
        head[token(following), axis[word]] = SURE
    for word in FIRST[12:]:
        head[token(MARKER), axis[word]] = SURE + math.log(CHANCE_OF_MARKER)
    head[token(" Yes"), axis["Answer:"]], head[token(" No"), axis["Answer:"]] = SURE + 8, SURE
    head[token(" No"), SEEN_MARKER] = 16
    head[token(" No"), CONSTANT] = head[token(" Yes"), CONSTANT] = -0.5

    attention, size = network.model.layers[0].self_attn, WIDTH // 2
    for index, (word, flag) in enumerate([(MARKER, SEEN_MARKER), ("control", SEEN_CONTROL)]):
        still = index * size + size // 2 - 1  # the pair that the rotary embedding turns least
        attention.q_proj.weight[still, CONSTANT] = 1
        attention.k_proj.weight[still, axis[word]] = 20
        attention.v_proj.weight[still, axis[word]] = 1
        attention.o_proj.weight[flag, still] = 1
    return network


def items(count=20):
    """The answer change spoils the implicature items and mends the controls."""
    implicatures = [
        Item(f"Question {n}?", ["Yes", "No"], "Yes", "No", id=f"some-{n}", family="some") for n in range(count)
    ]
    return implicatures + [
        Item(f"A control, {n}?", ["Yes", "No"], correct="No", id=f"control-{n}", family="control") for n in range(count)
    ]


def change_of(trace):
    """The first cut at which the model has read the marker."""
    return trace.tokens.index(MARKER) + 1 if MARKER in trace.tokens else None
