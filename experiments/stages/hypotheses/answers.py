"""The table of answers with the study's own columns, and the rates by item that its statistics are made of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.experiments.items.ratings import coded
from secondthoughts.experiments.items.sets import is_public
from secondthoughts.experiments.stages.effects.answers import Answers, answers_of
from secondthoughts.experiments.statistics import Effect, Estimate, intervals
from secondthoughts.experiments.statistics.effects import (
    ANSWERS,
    Measure,
    Pairs,
    effect_of,
    gap_of,
    groups,
    measure_for,
)

GENERALISED, PARTICULARISED = "generalised", "particularised"
CLASSES = {
    **dict.fromkeys(("some", "or", "modal", "adjective", "verb", "numeral", "scale", "category"), GENERALISED),
    **dict.fromkeys(("ludwig", "ludwig-5", "ludwig-30", "circa", "figqa", "indirect"), PARTICULARISED),
}
"""By family. An item's own column `class` counts first, where it names one of the two classes or `neither`."""

Rates: TypeAlias = pd.Series
"""In percent, by group and item. Sums and differences of them are paired by item, and NaN where one side lacks it."""


def study_answers(run: Run) -> Answers:
    """Returns the run's answers with the columns of `_item_columns`, `_trace_columns` and `scored`."""
    answers, items = answers_of(run), pd.DataFrame(map(_item_columns, run.items)).set_index("item")
    frame = answers.frame.join(pd.DataFrame(map(_trace_columns, coded(run).traces))).join(items, on="item")
    return scored(replace(answers, frame=frame))


def scored(answers: Answers, doses: Sequence[str] = ()) -> Answers:
    """Adds `measure`, `score` and `literal_error`, with one measure for each family.

    It is that of forced answers if the family's effect takes them at any of the doses: by default, at its top dose.
    """
    frame = answers.frame
    forced = frame["family"].isin(
        family
        for family, rows in answers.usual.each("family")
        for dose in doses or [answers.top_for(family)]
        if measure_for(rows.at(answers.baseline), rows.at(dose)) == "forced"
    )
    frame = frame.assign(
        measure=np.where(forced, "forced", "written"),
        score=frame["forced"].where(forced, frame["written"]),
        literal_error=frame["forced_literal_error"].where(forced, frame["written_literal_error"]),
    )
    return replace(answers, frame=frame)


def measures(answers: Answers) -> dict[str, Measure]:
    """Returns for each family whether its `score` is that of written or of forced answers."""
    return dict(zip(answers.frame["family"], answers.frame["measure"], strict=True))


def item_rates(rows: pd.DataFrame, column: str = "score") -> Rates:
    return rows.groupby(["group", "item"])[column].mean().dropna()


# Each of these four returns None if no item has the answers that it needs.


def effect(pairs: Pairs) -> Effect | None:
    return effect_of(pairs) if len(pairs.dropna()) else None


def effect_gap(first: Pairs, second: Pairs) -> Effect | None:
    return gap_of(first, second) if len(first.dropna()) and len(second.dropna()) else None


def mean_change(points: Rates) -> Estimate | None:
    points = points.dropna()
    return intervals.change(points.to_numpy(), groups(points)) if len(points) else None


def rate_gap(first: Rates, second: Rates) -> Estimate | None:
    first, second = first.dropna(), second.dropna()
    return intervals.gap(first, groups(first), second, groups(second)) if len(first) and len(second) else None


def _item_columns(item: Item) -> dict[str, object]:
    return {
        "item": item.id,
        "kind": _class_of(item),
        "format": item.extra.get("format", "").casefold(),
        "wording": item.extra.get("wording", "1"),
        "public": is_public(item),
        "pragmatic": item.pragmatic or "",
        "has_literal": bool(item.literal),
        "variety": item.extra.get("variety", ""),
        "human_rate": pd.to_numeric(item.extra.get("human_rate"), errors="coerce"),
    }


def _class_of(item: Item) -> str:
    # A user's column of this name may be about something else, such as the word class.
    stated = item.extra.get("class", "").lower().replace("ized", "ised")
    if stated in (GENERALISED, PARTICULARISED):
        return stated
    # Another task may well have a family called "category" or "indirect".
    is_implicature = (item.pragmatic or is_public(item)) and not item.is_rightly_cancelled
    return CLASSES.get(item.family, "") if is_implicature and stated != "neither" else ""


def _trace_columns(trace: Trace) -> dict[str, float]:
    first, last = trace.log_odds[[0, -1]] if trace.has_curve else (np.nan, np.nan)
    errors = {f"{measure}_literal_error": _literal_error(trace.item, read(trace)) for measure, read in ANSWERS.items()}
    within = 100 * (np.heaviside(last, 0) - np.heaviside(first, 0))
    return {"tokens": trace.tokens_spent, "log_odds": last, "within": within} | errors


def _literal_error(item: Item, answer: str) -> float:
    """Returns 100 for a wrong answer that is the literal option, 0 for another wrong one, and else NaN."""
    return 100.0 * (answer == item.literal) if answer and answer != item.expected and item.literal else np.nan
