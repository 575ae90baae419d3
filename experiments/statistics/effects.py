"""The one definition of an effect: answers on two sides, paired by item, with those that are missing accounted for.

A trace that hits the cap, or whose answer cannot be read, has no written answer. Such traces are no random sample, so
the rest can show a change where there is none. Each effect is therefore checked against its two extremes, in which the
missing answers all pull it down or all pull it up.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from secondthoughts.activations import Trace
from secondthoughts.experiments.statistics.intervals import TAIL, change, gap, share
from secondthoughts.experiments.statistics.results import UNDEFINED, Effect, Estimate

Measure = Literal["written", "forced"]
ANSWERS: dict[Measure, Callable[[Trace], str]] = {
    "written": lambda trace: trace.answer,
    "forced": lambda trace: "" if trace.item.is_open else trace.forced_answer,
}
"""How each measure reads a trace's answer. An empty text is no answer."""
MOST_SHIFT = 10
"""An effect that the missing answers could move by more points than this has an interval and no value."""

Pairs: TypeAlias = pd.DataFrame
"""A row for each group and item that was traced on both sides.

`before` and `after` are its rates in percent and `points` their difference, all NaN without an answer. `least` and
`most` are the extremes of that difference. Of its `traces`, `left_out` have no answer.
"""
COUNTS = ["traces", "left_out"]


def score_table(traces: Iterable[Trace]) -> pd.DataFrame:
    """Returns a row for each trace, with its answer's credit under each measure: in percent, or NaN for none."""

    def row(trace: Trace) -> list[object]:
        answers = [read(trace) for read in ANSWERS.values()]
        credits = [100 * trace.item.credit(answer) if answer else np.nan for answer in answers]
        return [trace.item.group, trace.item.id, trace.condition, trace.dose, trace.seed, *credits]

    table = pd.DataFrame(map(row, traces), columns=["group", "item", "condition", "dose", "seed", *ANSWERS])
    return table.astype(dict.fromkeys(ANSWERS, float))


def groups(by_item: pd.Series | pd.DataFrame) -> list[str]:
    return list(by_item.index.get_level_values("group"))


def measure_for(before: pd.DataFrame, after: pd.DataFrame) -> Measure:
    """Returns `written`, unless the missing answers could change the result and forced ones leave fewer out."""
    if not (before["written"].hasnans or after["written"].hasnans):
        return "written"
    written = effect_of(pair(before, after, "written"))
    if written.widened and pair(before, after, "forced")["left_out"].sum() < written.left_out:
        return "forced"
    return "written"


def pair(before: pd.DataFrame, after: pd.DataFrame, measure: str | None = None) -> Pairs:
    """Pairs the rows of two `score_table`s by item, whose rate is the mean over its seeds.

    `measure` is the column to take. By default it is the one that `measure_for` chooses.
    """
    measure = measure or measure_for(before, after)
    first, second = rates_of(before, measure).align(rates_of(after, measure), join="inner", axis=0)
    return pd.DataFrame(
        {
            "before": first["rate"],
            "after": second["rate"],
            "points": second["rate"] - first["rate"],
            "least": second["least"] - first["most"],
            "most": second["most"] - first["least"],
        }
        | {count: first[count] + second[count] for count in COUNTS}
    )


def rates_of(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Returns for each item the `rate` over its answers, the `least` and `most` over all its traces, and counts."""
    by_item = scores.groupby(["group", "item"])[measure]
    total, answered, traces = by_item.sum(), by_item.count(), by_item.size()
    missing = traces - answered
    extremes = {"least": total / traces, "most": (total + 100 * missing) / traces}
    return pd.DataFrame({"rate": total / answered, **extremes, "traces": traces, "left_out": missing})


def mean_of(several: Sequence[Pairs], *, skipna: bool = True) -> Pairs:
    """Returns the mean of each item's changes. With `skipna`, an item needs an answer in only one of them."""
    if not several:
        return pair(score_table([]), score_table([]), "written")
    stacked = pd.concat(several)
    by_item = stacked.groupby(["group", "item"])
    means = by_item.mean()
    if not skipna:
        means = means.mask(stacked.isna().groupby(["group", "item"]).any())
    return means.assign(**{count: by_item[count].sum() for count in COUNTS})


def effect_of(pairs: Pairs) -> Effect:
    """Returns the mean change over the items, in points."""

    def estimate(column: str) -> Estimate:
        points = pairs[column].dropna()
        return change(points.to_numpy(), groups(points))

    return checked(estimate("points"), pairs, lambda: (estimate("least"), estimate("most")))


def rate_on(side: Literal["before", "after"], pairs: Pairs, effect: Effect) -> Estimate:
    """Returns the rate on one side of an effect, in percent, over the same items."""
    answered = pairs.dropna()
    if effect.is_withheld or answered.empty:
        return UNDEFINED
    return share(answered[side].to_numpy() / 100, groups(answered))


def bounded_rate(scores: pd.DataFrame, measure: str) -> Effect | None:
    """Returns the rate in these rows, in percent, as far as the missing answers allow. None if there are no rows."""
    if scores.empty:
        return None
    rates = rates_of(scores, measure)

    def estimate(column: str) -> Estimate:
        known = rates[column].dropna()
        return share(known.to_numpy() / 100, groups(known)) if len(known) else UNDEFINED

    return checked(estimate("rate"), rates, lambda: (estimate("least"), estimate("most")))


def gap_of(first: Pairs, second: Pairs) -> Effect:
    """Returns the effect on one set of items less that on another."""

    def estimate(first_column: str, second_column: str) -> Estimate:
        left, right = first[first_column].dropna(), second[second_column].dropna()
        return gap(left, groups(left), right, groups(right))

    both = pd.concat([first, second])
    return checked(estimate("points", "points"), both, lambda: (estimate("least", "most"), estimate("most", "least")))


def checked(
    answered: Estimate,
    counts: pd.DataFrame,
    extremes: Callable[[], tuple[Estimate, Estimate]],
    most_shift: float = MOST_SHIFT,
) -> Effect:
    """Returns the estimate over the answered items, as far as the two extremes bear it out.

    It stands if both lie near it and within its interval, and a clear change is clear in both. Otherwise the interval
    and the p-value allow for both. If one lies far from it, it has no value either.
    """
    traces, left_out = map(int, counts[COUNTS].sum())
    effect = Effect(**vars(answered), traces=traces, left_out=left_out, widened=False)
    if not effect.left_out:
        return effect
    least, most = extremes()
    is_near = max(effect.value - least.value, most.value - effect.value) <= most_shift
    is_within = effect.low <= least.value and most.value <= effect.high
    if is_near and is_within and (not _side(effect) or _side(least) == _side(most) == _side(effect)):
        return effect
    estimates = (effect, least, most) if is_near else (least, most)
    low, high = np.min([estimate.low for estimate in estimates]), np.max([estimate.high for estimate in estimates])
    p = effect.p
    if p is not None:
        p = max(estimate.p or 0.0 for estimate in estimates) if least.value * most.value > 0 else 1.0
    value = effect.value if is_near else np.nan
    return replace(effect, value=value, low=low, high=high, groups=estimates[0].groups, p=p, widened=True)


def _side(estimate: Estimate) -> int:
    """Returns 1 or -1 for a clear change, and 0 for none."""
    return 0 if (estimate.p or 0) >= 2 * TAIL else int(estimate.low > 0) - int(estimate.high < 0)
