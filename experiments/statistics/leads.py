"""How far an intervention is ahead of its controls, with a test and the interval that the test leaves standing.

Each trace has one outcome under the intervention, and one under each control. A lead has to pass up to three tests:

- A permutation test, which is exact if intervention and controls are alike, however few, tied or skewed the outcomes.
- A t-test over item groups, for an intervention that scatters the outcomes more than its controls do.
- With several controls, a t-test over the controls. A random direction has an effect of its own, which is the same in
  every trace and does not average out, so the intervention has to stand out from the spread of those effects.

The p-value is the largest of theirs, and the interval holds all of theirs. So it excludes 0 just when p < 0.05.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.special import stdtr, stdtrit

from secondthoughts.experiments.statistics.intervals import TAIL
from secondthoughts.experiments.statistics.results import Estimate

PERMUTATIONS = 10_000
POWER = 0.8


class _Test(NamedTuple):
    low: float
    high: float
    p: float
    """Two-sided, and not yet corrected."""


def lead(
    arm: Float[np.ndarray, " trace"],
    controls: Float[np.ndarray, "trace control"],
    groups: Sequence[str],
    tested: int = 1,
) -> Estimate:
    """Returns the arm's mean less that of its controls. With too few groups for a test, the interval is endless.

    Both p and the interval are corrected, after Bonferroni, for `tested` arms.
    """
    return _lead(arm[:, None] - controls, groups, tested, unseen=())


def lead_in_points(
    arm: Shaped[np.ndarray, " trace"],
    controls: Shaped[np.ndarray, "trace control"],
    groups: Sequence[str],
    tested: int = 1,
) -> Estimate:
    """Returns the lead in percentage points, for outcomes that are true or false, or shares of some such.

    Groups that all agree still leave doubt. So the t-test over groups also counts one that the arm wins and one that
    it loses, as Bonett and Price do for paired proportions.
    """
    gaps = 100.0 * arm[:, None] - 100.0 * controls
    estimate = _lead(gaps, groups, tested, unseen=(100, -100))
    return replace(estimate, low=max(estimate.low, -100.0), high=min(estimate.high, 100.0))


def fewest_groups(tested: int) -> int:
    """Returns the fewest groups with which an arm that wins in all of them can pass against a single control."""
    return math.floor(math.log2(tested / TAIL)) + 1


def detectable_points(traces: int, groups: int, rollouts: int) -> float:
    """Returns the lead in points that the test finds 80% of the time, between two arms with so many rollouts a trace.

    It takes outcomes at their noisiest, around one half, and a lead that is the same in every group. With too few
    groups for any lead to pass, it is infinite.
    """
    if groups < fewest_groups(1):
        return math.inf
    noise = 100 * math.sqrt(0.5 / (rollouts * traces))
    # The two unseen groups widen the error that the test assumes, and pull its estimate towards 0.
    assumed = math.hypot(noise, 100 * math.sqrt(2) / groups)
    return float(stdtrit(groups + 1, 1 - TAIL) * assumed + stdtrit(groups + 1, POWER) * noise)


def _lead(
    gaps: Float[np.ndarray, "trace control"], groups: Sequence[str], tested: int, unseen: Sequence[float]
) -> Estimate:
    _, index, sizes = np.unique(np.array(groups, dtype=str), return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), gaps.shape[1]))
    np.add.at(sums, index, gaps)
    tail = TAIL / tested
    tests = [_permutation_test(sums, sizes, tail)]
    if len(sizes) > 1:
        added = np.full(len(unseen), sizes.mean())
        tests.append(_over_groups(np.append(sums.mean(axis=1), added * unseen), np.append(sizes, added), tail))
    if gaps.shape[1] > 1:
        tests.append(_over_controls(gaps.mean(axis=0), tail))
    lows, highs, p_values = zip(*tests, strict=True)
    return Estimate(float(gaps.mean()), min(lows), max(highs), len(sizes), min(max(p_values) * tested, 1.0))


def _permutation_test(sums: Float[np.ndarray, "group control"], sizes: Int[np.ndarray, " group"], tail: float) -> _Test:
    """In each group the arm keeps its place, or swaps it with one of the controls, all with the same chance.

    Take a lead d off the arm's outcomes. A permutation then does as well as the arm just if d is at least the mean
    gap over the groups that it swaps. So the quantiles of those means bound the leads that the test does not reject.
    """
    places = _places(*sums.shape, PERMUTATIONS)
    swapped = (places > 0) @ sizes
    totals = np.pad(sums, ((0, 0), (1, 0)))[np.arange(len(sizes)), places].sum(axis=1)
    means = np.sort(totals[swapped > 0] / swapped[swapped > 0])
    ties = len(places) - len(means)  # the arrangement that was observed, and the draws that repeat it
    p = 2 * (ties + min((means <= 0).sum(), (means >= 0).sum())) / len(places)
    beyond = math.ceil(tail * len(places)) - 1 - ties
    if beyond < 0:
        return _Test(-math.inf, math.inf, float(p))
    return _Test(float(means[beyond]), float(means[-1 - beyond]), float(p))


@lru_cache(maxsize=8)
def _places(groups: int, controls: int, most: int) -> Int[np.ndarray, "permutation group"]:
    """Returns which control takes the arm's place, counted from 1. At 0 the arm keeps it.

    These are all arrangements if they are few, and else the observed one with a random sample of them.
    """
    if (controls + 1) ** groups <= most:
        return np.array(list(product(range(controls + 1), repeat=groups)))
    drawn = np.random.default_rng(0).integers(controls + 1, size=(most - 1, groups))
    return np.vstack([np.zeros(groups, dtype=int), drawn])


def _over_groups(sums: Float[np.ndarray, " group"], sizes: Float[np.ndarray, " group"], tail: float) -> _Test:
    """The standard error is the jackknife's, which stays honest where groups differ in size."""
    without_each = (sums.sum() - sums) / (sizes.sum() - sizes)
    error = math.sqrt((len(sums) - 1) * without_each.var())
    return _t_test(sums.sum() / sizes.sum(), error, len(sums) - 1, tail)


def _over_controls(leads: Float[np.ndarray, " control"], tail: float) -> _Test:
    """The standard error is that of one more control, less the mean of these."""
    return _t_test(leads.mean(), leads.std(ddof=1) * math.sqrt(1 + 1 / len(leads)), len(leads) - 1, tail)


def _t_test(value: float, error: float, freedom: int, tail: float) -> _Test:
    margin = error * stdtrit(freedom, 1 - tail)
    p = 2 * stdtr(freedom, -abs(value) / error) if error else float(value == 0)
    return _Test(float(value - margin), float(value + margin), float(p))
