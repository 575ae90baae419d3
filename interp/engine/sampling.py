"""Drawing tokens, each with a uniform number that its own trace supplies."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int

from secondthoughts.activations import Sampling

NOT_NUMBERS = "The probabilities are not numbers. float16 overflows on many models: try --dtype bfloat16 or float32."
FIRST_CANDIDATES = 64
CPU_ROWS = 8
"""Rows of a large vocabulary that stay in a processor's cache."""
ACCELERATOR_ROWS = 64
NO_TOKEN = -1
"""Drawn from probabilities that are not numbers."""
GREEDY = -1.0
"""In the place of a uniform number, it asks for the likeliest token, whatever the sampling."""


def draw(
    logits: Float[torch.Tensor, "row vocab"], draws: Sequence[float], sampling: Sampling
) -> Int[torch.Tensor, " row"]:
    """Returns a token for each row, or `NO_TOKEN`. It depends on that row and its draw alone, and not on the batch."""
    if not draws:
        return torch.empty(0, dtype=torch.long)
    if sampling.temperature == 0:
        return logits.argmax(-1)
    uniform = torch.tensor(draws, dtype=torch.float32, device=logits.device)
    rows = CPU_ROWS if logits.is_cpu else ACCELERATOR_ROWS
    parts = zip(logits.split(rows), uniform.split(rows), strict=True)
    return with_greedy(torch.cat([_sample(part, numbers, sampling) for part, numbers in parts]), logits, draws, uniform)


def with_greedy(
    tokens: Int[torch.Tensor, " row"],
    logits: Float[torch.Tensor, "row vocab"],
    draws: Sequence[float],
    uniform: Float[torch.Tensor, " row"],
) -> Int[torch.Tensor, " row"]:
    """Returns the tokens, with the likeliest in those rows that ask for it. `uniform` is `draws` on the device."""
    if GREEDY not in draws:
        return tokens
    return tokens.where((uniform != GREEDY) | (tokens == NO_TOKEN), logits.argmax(-1))


def _sample(
    logits: Float[torch.Tensor, "row vocab"], uniform: Float[torch.Tensor, " row"], sampling: Sampling
) -> Int[torch.Tensor, " row"]:
    scaled = logits.float() / sampling.temperature
    if sampling.top_p == 1 and not sampling.top_k:
        return _invert(scaled.softmax(-1), uniform)
    probabilities, ids = _candidates(scaled, sampling)
    probabilities = probabilities * (probabilities.cumsum(-1) - probabilities < sampling.top_p)
    # In id order, rounding that swaps two near-equal candidates does not change the token drawn.
    ids, order = ids.sort(-1)
    drawn = _invert(probabilities.gather(-1, order), uniform)
    return ids.gather(-1, drawn.clamp(min=0)[:, None])[:, 0].where(drawn != NO_TOKEN, NO_TOKEN)


def _candidates(
    scaled: Float[torch.Tensor, "row vocab"], sampling: Sampling
) -> tuple[Float[torch.Tensor, "row candidate"], Int[torch.Tensor, "row candidate"]]:
    """Returns the likeliest tokens, in order: enough to hold every row's nucleus, without sorting the vocabulary."""
    vocab = scaled.shape[-1]
    if sampling.top_k:
        top, ids = scaled.topk(min(sampling.top_k, vocab))
        return top.softmax(-1), ids
    probabilities, count = scaled.softmax(-1), FIRST_CANDIDATES
    while True:
        top, ids = probabilities.topk(min(count, vocab))
        if count >= vocab or top.sum(-1).min() > sampling.top_p:
            return top, ids
        count *= 16


def _invert(weights: Float[torch.Tensor, "row candidate"], uniform: Float[torch.Tensor, " row"]) -> torch.Tensor:
    totals = weights.cumsum(-1)
    # A point in (0, total] never lands on a candidate of weight 0.
    points = (1 - uniform).clamp(1e-9, 1) * totals[:, -1]
    return torch.searchsorted(totals, points[:, None])[:, 0].where(~points.isnan(), NO_TOKEN)
