"""95% intervals, by resampling item groups."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.linalg import block_diag
from scipy.stats import binomtest, rankdata

from secondthoughts.experiments.statistics.results import Band, Estimate

RESAMPLES = 2000
TAIL = 0.025

Statistic = Callable[[np.ndarray], np.ndarray]
"""A function of column sums, which takes them along the last axis."""
Values = Sequence[float] | np.ndarray
Groups = Sequence[str] | np.ndarray


def bootstrap(rows: Float[np.ndarray, "row column"], groups: Groups, statistic: Statistic) -> Estimate:
    """Returns the statistic of the column sums, with the interval of its values when whole groups are resampled."""
    return Estimate(*_bootstrap(rows, groups, statistic))


def _bootstrap(rows: np.ndarray, groups: Groups, statistic: Statistic) -> tuple[Any, Any, Any, int]:
    """Returns the value, the two ends and the number of groups. The first three have the statistic's shape."""
    names, index = np.unique(np.array(groups, dtype=str), return_inverse=True)
    sums = np.zeros((len(names), rows.shape[1]))
    np.add.at(sums, index, rows)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(sums.sum(axis=0))
        if len(names) < 2 or np.isnan(value).all():
            return value, value * np.nan, value * np.nan, len(names)
        low, high = np.nanquantile(statistic(_weights(len(names)) @ sums), [TAIL, 1 - TAIL], axis=0)
    return value, low, high, len(names)


@lru_cache(maxsize=8)
def _weights(groups: int) -> Float[np.ndarray, "resample group"]:
    """Returns how often each group is drawn. Drawing takes most of an interval's time."""
    return np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), RESAMPLES).astype(float)


def mean(values: Values, groups: Groups) -> Estimate:
    """Returns the mean of the values, each of which belongs to a group."""
    rows = np.column_stack([np.ones(len(values)), np.asarray(values, dtype=float)])
    return bootstrap(rows, groups, lambda sums: sums[..., 1] / sums[..., 0])


def share(flags: Values, groups: Groups) -> Estimate:
    """Returns the percentage of true flags. A flag may also be a fraction."""
    band = share_band(np.asarray(flags, dtype=float)[:, None], groups)
    return Estimate(band.value[0], band.low[0], band.high[0], band.groups)


def share_band(flags: Shaped[np.ndarray, "row column"], groups: Groups) -> Band:
    """Returns each column's percentage. Resampling cannot doubt none or all, so those get the binomial bound."""
    rows = np.column_stack([np.ones(len(flags)), 100.0 * flags])
    value, low, high, count = _bootstrap(rows, groups, lambda sums: sums[..., 1:] / sums[..., :1])
    bound, ends = 100 * TAIL ** (1 / max(count, 1)), [value == 0, value == 100]
    return Band(value, np.select(ends, [0, bound], low), np.select(ends, [100 - bound, 100], high), count)


def change(points: Values, groups: Groups) -> Estimate:
    """Returns the mean of paired changes. Resampling trusts a few changes too much, so p is that of a sign test."""
    plain, sums = mean(points, groups), dict.fromkeys(groups, 0.0)
    for group, value in zip(groups, points, strict=True):
        sums[group] += value
    up, down = (sum(sign * total > 1e-9 for total in sums.values()) for sign in (1, -1))
    low, high = plain.low, plain.high
    if low == high:
        room = _unseen(plain.groups)
        low, high = low - room * (100 + low), high + room * (100 - high)
    return Estimate(plain.value, low, high, plain.groups, binomtest(up, up + down).pvalue if up + down else 1.0)


def gap(first: Values, first_groups: Sequence[str], second: Values, second_groups: Sequence[str]) -> Estimate:
    """Returns the first mean less the second, in points. A group that is on both sides is resampled as one."""
    rows = block_diag(*(np.column_stack([np.ones(len(side)), side]) for side in (first, second)))
    plain = bootstrap(rows, [*first_groups, *second_groups], lambda s: s[..., 1] / s[..., 0] - s[..., 3] / s[..., 2])
    groups = min(len(set(first_groups)), len(set(second_groups)))
    room = 100 * _unseen(groups) if plain.low == plain.high else 0
    return Estimate(plain.value, plain.low - room, plain.high + room, groups)


def _unseen(groups: int) -> float:
    """Returns the share of groups that may yet disagree, where all of so many agree."""
    return 1 - (2 * TAIL) ** (1 / groups)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Returns them corrected for all the tests that were made. None stands for a test that was not."""
    # statsmodels has this too, but collects garbage in every call, which takes most of the time of writing a table.
    made = np.array([p for p in p_values if p is not None])
    order = np.argsort(made)
    made[order] = np.maximum.accumulate(made[order] * np.arange(len(made), 0, -1))
    corrected = iter(np.minimum(made, 1).tolist())
    return [None if p is None else next(corrected) for p in p_values]


def pearson(estimates: np.ndarray, targets: np.ndarray, groups: Sequence[str]) -> Estimate:
    """Returns the correlation across all rows."""
    x, y = (values - values[:1] for values in (estimates, targets))  # so that a constant is exactly 0

    def centred(sums: np.ndarray) -> np.ndarray:
        count, totals = sums[..., :1], sums[..., 1:3]
        return correlation(sums[..., 3:] - totals[..., [0, 0, 1]] * totals[..., [1, 0, 1]] / count)

    return bootstrap(np.column_stack([np.ones(len(x)), x, y, correlation_rows(x, y)]), groups, centred)


def kappa(first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray, groups: Groups) -> Estimate:
    """Returns Cohen's kappa of two labellings by classes 0, 1, ...: (agreement - chance) / (1 - chance)."""
    one_hot = np.eye(max(*first, *second) + 1)

    def statistic(sums: np.ndarray) -> np.ndarray:
        count, (ours, theirs) = sums[..., 0], np.split(sums[..., 2:], 2, axis=-1)
        chance = (ours * theirs).sum(axis=-1) / count**2
        return (sums[..., 1] / count - chance) / (1 - chance)

    rows = np.column_stack([np.ones(len(first)), np.equal(first, second), one_hot[list(first)], one_hot[list(second)]])
    return bootstrap(rows, groups, statistic)


def auc(classes: Bool[np.ndarray, " row"], scores: np.ndarray, groups: Groups) -> Estimate:
    """Returns the probability that a true row outscores a false one, with ties as half."""
    found = _mean_placement(classes, _placements(classes, scores), groups)
    return replace(found, low=max(found.low, 0.0), high=min(found.high, 1.0))


def auc_lead(classes: Bool[np.ndarray, " row"], ours: np.ndarray, theirs: np.ndarray, groups: Groups) -> Estimate:
    """Returns our AUC less theirs, resampling both together."""
    return _mean_placement(classes, _placements(classes, ours) - _placements(classes, theirs), groups)


def _placements(classes: Bool[np.ndarray, " row"], scores: np.ndarray) -> Float[np.ndarray, " row"]:
    """Returns for each row the share of the other class with which it is in the right order."""
    below = rankdata(scores)
    for members in (classes, ~classes):
        below[members] -= rankdata(scores[members])
    return np.where(classes, below / (~classes).sum(), 1 - below / classes.sum())


def _mean_placement(classes: Bool[np.ndarray, " row"], placements: np.ndarray, groups: Groups) -> Estimate:
    """Either class's mean is the AUC. To first order, a resample moves it by both (DeLong and others 1988)."""
    rows, whole = np.column_stack([classes, classes * placements, ~classes, ~classes * placements]), placements.mean()
    return bootstrap(rows, groups, lambda sums: sums[..., 1] / sums[..., 0] + sums[..., 3] / sums[..., 2] - whole)


def correlation_rows(estimates: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, "row 3"]:
    """Returns the columns xy, xx and yy for centred values x and y. Their sums give `correlation`."""
    return np.column_stack([estimates * targets, estimates**2, targets**2])


def correlation_lead(ours: Float[np.ndarray, "row 3"], theirs: Float[np.ndarray, "row 3"], groups: Groups) -> Estimate:
    """Returns our r less theirs, from the `correlation_rows` of each, resampling both together."""
    return bootstrap(
        np.hstack([ours, theirs]), groups, lambda sums: correlation(sums[..., :3]) - correlation(sums[..., 3:])
    )


def correlation(sums: np.ndarray) -> np.ndarray:
    """Returns xy / sqrt(xx yy). It is 0 for an estimate that never varies, and NaN for such a target."""
    return sums[..., 0] / np.sqrt(np.maximum(sums[..., 1], 1e-12) * sums[..., 2])
