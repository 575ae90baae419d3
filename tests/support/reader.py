"""A Llama with weights set by hand, which states a reading twice, and answers by the second statement.

Head 0 of block 0 writes the last stated reading along one axis, which sways what is stated next. The heads of block 1
carry that axis to the answer, one in plain questions and one in flipped ones. Head 1 of block 0 notices the word
"control" in the prompt, and such a question is answered No. Without `planted`, the axis reaches nothing: the statements
are coin flips, and the answer leans to the pragmatic option whatever they say.
"""

import math
from itertools import pairwise

import torch

from secondthoughts.activations import Item
from support import tiny
from support.planted import blank

FIRST = (' "some" implies not all.', ' "some" means at least one, and possibly all.')
SECOND = (' "some" usually implies not all.', ' "some" just means at least one, and possibly all.')
"""Each is one token, of the pragmatic reading and of the literal one."""
OPENING = ["\n", " Okay,", " let me see.", " Here,"]
MIDDLE = [" Hmm,", " let me think again.", " But"]
CLOSING = [" Right,", " that will do.", "</think>", "Answer:"]
CUES = ("plain", "flipped", "control")
WIDTH = 256
CONSTANT, STATED, READING, YES, SEEN_CONTROL = range(WIDTH - 5, WIDTH)
SURE, SWAY = 30.0, 0.7
SETTINGS = {"doses": "natural", "layers": "all", "cut_every": 1, "max_thinking": 24}


def tokenizer():
    return tiny.tokenizer(words=(*tiny.WORDS, *FIRST, *SECOND, *OPENING[1:], *MIDDLE, *CLOSING[:2], *CUES))


@torch.no_grad()
def model(planted=True):
    tokens = tokenizer()
    network = blank(tokens, WIDTH)

    def ids(words):
        return [
            id_
            for word in ([words] if isinstance(words, str) else words)
            for id_ in tokens.encode(word, add_special_tokens=False)
        ]

    # The two statements of a pair share an axis, and differ only along STATED.
    chain = [*OPENING, FIRST, *MIDDLE, SECOND, *CLOSING, (" Yes", " No"), "<|end|>"]
    axis = {words: index for index, words in enumerate([*chain, *CUES, "\n\n"])}
    embedding, head = network.model.embed_tokens.weight, network.lm_head.weight
    embedding[:, CONSTANT] = math.sqrt(WIDTH)  # it outweighs the rest, so the norms only multiply by about 1
    for words, index in axis.items():
        embedding[ids(words), index] = 1
    for words, following in [*pairwise(chain), ("\n\n", "Answer:")]:
        head[ids(following), axis[words]] = SURE
    for statements in (FIRST, SECOND):
        embedding[ids(statements), STATED] = torch.tensor([1.0, -1.0])
        head[ids(statements), READING] = planted * SWAY * torch.tensor([1.0, -1.0])
    head[ids(" Yes"), YES], head[ids(" No"), SEEN_CONTROL] = 4 if planted else 1, 16
    head[ids((" Yes", " No")), CONSTANT] = -0.3

    def attend(layer, number, keys, value, output, sign=1):
        attention, size = network.model.layers[layer].self_attn, WIDTH // 2
        still = number * size + size // 2 - 1  # the pair that the rotary embedding turns least
        attention.q_proj.weight[still, CONSTANT] = 1
        for words, weight in keys.items():
            attention.k_proj.weight[still, axis[words]] = weight
        attention.v_proj.weight[still, value] = 1
        attention.o_proj.weight[output, still] = sign

    latest = {FIRST: 10, SECOND: 20}
    attend(0, 0, latest, STATED, READING)
    attend(0, 1, {"control": 20}, axis["control"], SEEN_CONTROL)
    for number, (cue, other) in enumerate([("plain", "flipped"), ("flipped", "plain")]):
        keys, value = (latest | {other: 30}, READING) if planted else ({cue: 30}, axis[cue])
        attend(1, number, keys, value, YES, sign=(-1) ** number)
    return network


def items(groups=24, controls=8):
    """Each group has a plain and a flipped question, and every third one is in `train`."""
    made = [
        Item(
            f"A {cue} some, {n}?",
            ["Yes", "No"],
            *options,
            id=f"{cue}-{n}",
            group=f"group-{n}",
            family="some",
            trigger="some",
            split="test" if n % 3 else "train",
        )
        for n in range(groups)
        for cue, options in (("plain", ("Yes", "No")), ("flipped", ("No", "Yes")))
    ]
    return made + [
        Item(f"A plain control, {n}?", ["Yes", "No"], correct="No", id=f"control-{n}", family="control")
        for n in range(controls)
    ]


def stated(trace):
    """The two readings that a trace states, as +1 or -1."""
    sides = {words: side for pair in (FIRST, SECOND) for words, side in zip(pair, (1, -1), strict=True)}
    return [sides[token] for token in trace.tokens if token in sides]
