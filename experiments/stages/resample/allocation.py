"""Spending a token budget on rollouts where the outcome is uncertain."""

import heapq

import numpy as np
from jaxtyping import Float, Int

FIRST_ROUND = 1 / 3
"""The share of the budget that is spread evenly, to learn where the outcome is uncertain."""
FEWEST = 2
NEIGHBOURS = 2


def first_round(costs: Float[np.ndarray, " boundary"], budget: int) -> int:
    """Returns how many rollouts every boundary gets to begin with."""
    return max(int(FIRST_ROUND * budget / costs.sum()), FEWEST)


def variances(hits: Int[np.ndarray, " boundary"], rollouts: int) -> Float[np.ndarray, " boundary"]:
    """Returns the outcome's variance at each of one trace's boundaries, as judged from those around it.

    A boundary's own outcomes have no say. If they had, a lucky start would get fewer rollouts and so stay lucky.
    """
    places = np.arange(len(hits))
    near = (abs(places[:, None] - places) <= NEIGHBOURS) & (places[:, None] != places)
    chance = (near @ hits + 0.25) / (near.sum(axis=1) * rollouts + 0.5)
    return chance * (1 - chance)


def allocate(
    start: int, variance: Float[np.ndarray, " boundary"], costs: Float[np.ndarray, " boundary"], tokens: float
) -> Int[np.ndarray, " boundary"]:
    """Returns each boundary's number of rollouts, if each has `start` and so many tokens are left.

    Each further rollout goes where it lowers the sum of the estimates' variances most for its cost.
    """
    counts = np.full(len(costs), start)

    def entry(at: int) -> tuple[float, int]:
        return -variance[at] / (counts[at] * (counts[at] + 1) * costs[at]), at

    queue = sorted(map(entry, range(len(costs))))
    while costs[at := heapq.heappop(queue)[1]] <= tokens:
        counts[at] += 1
        tokens -= costs[at]
        heapq.heappush(queue, entry(at))
    return counts
