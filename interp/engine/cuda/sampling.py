"""Drawing tokens with a Triton kernel, which neither sorts the vocabulary nor makes the host wait.

It finds the lowest logit that is kept by bisection. All tokens that tie with that one are kept too.
"""

from collections.abc import Sequence
from typing import no_type_check

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int

from secondthoughts.activations import Sampling
from secondthoughts.interp.engine import sampling as plain
from secondthoughts.interp.engine.transfers import upload

INFINITY = tl.constexpr(float("inf"))
NO_TOKEN = tl.constexpr(plain.NO_TOKEN)
BLOCK = 8192


def draw(
    logits: Float[torch.Tensor, "row vocab"], draws: Sequence[float], sampling: Sampling
) -> Int[torch.Tensor, " row"]:
    """Does what `engine.sampling.draw` does."""
    if not draws or sampling.temperature == 0:
        return plain.draw(logits, draws, sampling)
    uniforms, tokens = upload(draws, logits.device, torch.float32), logits.new_empty(len(draws), dtype=torch.long)
    limits = float(sampling.top_k) or None, sampling.top_p if sampling.top_p < 1 else None
    with torch.cuda.device_of(logits):
        draw_token[(len(draws),)](
            logits.contiguous(),
            uniforms,
            tokens,
            1 / sampling.temperature,
            *limits,
            logits.shape[1],
            BLOCK,
            num_warps=16,
        )
    return plain.with_greedy(tokens, logits, draws, uniforms)


@triton.jit
@no_type_check
def _load(row, start, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    ids = start + tl.arange(0, BLOCK)
    return tl.load(row + ids, ids < VOCAB, other=-INFINITY).to(tl.float32)


@triton.jit
@no_type_check
def _weights(logits, floor, peak, sharpness):
    return tl.where(logits < floor, 0.0, tl.exp((logits - peak) * sharpness))


@triton.jit
@no_type_check
def _total(row, floor, peak, sharpness, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, VOCAB, BLOCK):
        total += _weights(_load(row, start, VOCAB, BLOCK), floor, peak, sharpness)
    return tl.sum(total)


@triton.jit
@no_type_check
def _lowest_kept(row, low, peak, sharpness, limit, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """Returns the lowest logit from `low` on whose betters weigh less than `limit`. At a sharpness of 0, each is 1."""
    high = peak
    while (low < high) & (limit > 0):
        middle = (low + high) / 2
        middle = tl.where(middle < high, middle, low)
        weight = tl.zeros([BLOCK], tl.float32)
        above, below = tl.full([BLOCK], INFINITY, tl.float32), tl.full([BLOCK], -INFINITY, tl.float32)
        for start in range(0, VOCAB, BLOCK):
            logits = _load(row, start, VOCAB, BLOCK)
            better = logits > middle
            weight += tl.where(better, tl.exp((logits - peak) * sharpness), 0.0)
            above = tl.where(better, tl.minimum(above, logits), above)
            below = tl.where(better, below, tl.maximum(below, logits))
        fits = tl.sum(weight) < limit
        low, high = tl.where(fits, low, tl.min(above)), tl.where(fits, tl.max(below), high)
    return high


@triton.jit
@no_type_check
def draw_token(logits, uniforms, tokens, sharpness, top_k, top_p, VOCAB: tl.constexpr, BLOCK: tl.constexpr):
    """Draws one row's token."""
    row = logits + tl.program_id(0).to(tl.int64) * VOCAB
    lowest, highest = tl.full([BLOCK], INFINITY, tl.float32), tl.full([BLOCK], -INFINITY, tl.float32)
    for start in range(0, VOCAB, BLOCK):
        part = _load(row, start, VOCAB, BLOCK)
        lowest, highest = tl.where(part > -INFINITY, tl.minimum(lowest, part), lowest), tl.maximum(highest, part)
    floor, peak = tl.min(lowest), tl.max(highest)
    if top_k is not None:
        floor = _lowest_kept(row, floor, peak, 0.0, top_k, VOCAB, BLOCK)
    if top_p is not None:
        nucleus = top_p * _total(row, floor, peak, sharpness, VOCAB, BLOCK)
        floor = _lowest_kept(row, floor, peak, sharpness, nucleus, VOCAB, BLOCK)

    # The token is the last of those kept, in the order of their ids, that begins before this point.
    point = tl.maximum(1 - tl.load(uniforms + tl.program_id(0)), 1e-9) * _total(
        row, floor, peak, sharpness, VOCAB, BLOCK
    )
    found, before, passed = 0, 0.0, 0.0
    for start in range(0, VOCAB, BLOCK):
        weight = tl.sum(_weights(_load(row, start, VOCAB, BLOCK), floor, peak, sharpness))
        begins = (passed < point) & (weight > 0)
        found, before = tl.where(begins, start, found), tl.where(begins, passed, before)
        passed += weight
    weights = _weights(_load(row, found, VOCAB, BLOCK), floor, peak, sharpness)
    candidates = (before + (tl.cumsum(weights, 0) - weights) < point) & (weights > 0)
    tl.store(tokens + tl.program_id(0), tl.max(tl.where(candidates, found + tl.arange(0, BLOCK), NO_TOKEN)))
