"""95% intervals, by resampling item groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag
from scipy.stats import binomtest
from statsmodels.stats.multitest import multipletests

RESAMPLES = 2000
TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """Numbers or arrays of one shape. NaN stands for what the data cannot say."""

    value: Any
    low: Any
    high: Any
    groups: int
    p: float | None = None
    """For a paired change, of an exact sign test over the groups."""


UNDEFINED = Estimate(np.nan, np.nan, np.nan, 0)
"""There are data, and they cannot say."""


def bootstrap(
    rows: Float[np.ndarray, "row column"], groups: Sequence[str], statistic: Callable[[np.ndarray], np.ndarray]
) -> Estimate:
    """An interval for a function of column sums, which takes them along the last axis."""
    names, index = np.unique(np.array(groups, dtype=str), return_inverse=True)
    sums = np.zeros((len(names), rows.shape[1]))
    np.add.at(sums, index, rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(sums.sum(axis=0))
        if len(names) < 2 or np.isnan(value).all():
            return Estimate(value, value * np.nan, value * np.nan, len(names))
        low, high = np.nanquantile(statistic(_weights(len(names)) @ sums), [TAIL, 1 - TAIL], axis=0)
    return Estimate(value, low, high, len(names))


@lru_cache(maxsize=8)
def _weights(groups: int) -> Float[np.ndarray, "resample group"]:
    """How often each group is drawn. Drawing takes most of an interval's time."""
    return np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), RESAMPLES).astype(float)


def mean(values: Sequence[float] | np.ndarray, groups: Sequence[str]) -> Estimate:
    """The mean over rows: of numbers, or of each column of an array."""
    array = np.asarray(values, dtype=float)
    columns = slice(1, None) if array.ndim > 1 else 1
    rows = np.column_stack([np.ones(len(array)), array])
    return bootstrap(rows, groups, lambda sums: (sums / sums[..., :1])[..., columns])


def share(flags: Sequence[float] | np.ndarray, groups: Sequence[str]) -> Estimate:
    """In percent. Resampling cannot doubt a share of none or all, so those get the exact binomial bound."""
    plain = mean(100 * np.asarray(flags, dtype=float), groups)
    bound = 100 * TAIL ** (1 / max(plain.groups, 1))
    ends = [plain.value == 0, plain.value == 100]
    low, high = np.select(ends, [0, bound], plain.low), np.select(ends, [100 - bound, 100], plain.high)
    return Estimate(plain.value, low[()], high[()], plain.groups)


def change(points: Sequence[float] | np.ndarray, groups: Sequence[str]) -> Estimate:
    """The mean of paired changes, in points. Resampling trusts a few changes too much, so a sign test is added."""
    plain, sums = mean(points, groups), dict.fromkeys(groups, 0.0)
    for group, value in zip(groups, points, strict=True):
        sums[group] += value
    up, down = (sum(sign * total > 1e-9 for total in sums.values()) for sign in (1, -1))
    low, high = plain.low, plain.high
    if low == high:
        room = _unseen(plain.groups)
        low, high = low - room * (100 + low), high + room * (100 - high)
    return Estimate(plain.value, low, high, plain.groups, binomtest(up, up + down).pvalue if up + down else 1.0)


def gap(
    first: Sequence[float], first_groups: Sequence[str], second: Sequence[float], second_groups: Sequence[str]
) -> Estimate:
    """The first mean less the second, in points. A group that is on both sides is resampled as one."""
    rows = block_diag(*(np.column_stack([np.ones(len(side)), side]) for side in (first, second)))
    plain = bootstrap(rows, [*first_groups, *second_groups], lambda s: s[..., 1] / s[..., 0] - s[..., 3] / s[..., 2])
    groups = min(len(set(first_groups)), len(set(second_groups)))
    room = 100 * _unseen(groups) if plain.low == plain.high else 0
    return Estimate(plain.value, plain.low - room, plain.high + room, groups)


def _unseen(groups: int) -> float:
    """Where all of so many groups agree, the share that may yet disagree."""
    return 1 - (2 * TAIL) ** (1 / groups)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected for all the tests that were made. None stands for one that was not."""
    made = [p for p in p_values if p is not None]
    corrected = iter(multipletests(made, method="holm")[1].tolist() if made else ())
    return [None if p is None else next(corrected) for p in p_values]


def pearson(estimates: np.ndarray, targets: np.ndarray, groups: Sequence[str]) -> Estimate:
    """Across all rows."""
    x, y = (values - values[:1] for values in (estimates, targets))  # so that a constant is exactly 0

    def centred(sums: np.ndarray) -> np.ndarray:
        count, totals = sums[..., :1], sums[..., 1:3]
        return correlation(sums[..., 3:] - totals[..., [0, 0, 1]] * totals[..., [1, 0, 1]] / count)

    return bootstrap(np.column_stack([np.ones(len(x)), x, y, correlation_rows(x, y)]), groups, centred)


def correlation_rows(estimates: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, "row 3"]:
    """For values whose means are removed already: the three columns whose sums give `correlation`."""
    return np.column_stack([estimates * targets, estimates**2, targets**2])


def correlation(sums: np.ndarray) -> np.ndarray:
    """An estimate that never varies has a correlation of 0. With a target that never varies there is none."""
    return sums[..., 0] / np.sqrt(np.maximum(sums[..., 1], 1e-12) * sums[..., 2])
