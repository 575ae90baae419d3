"""A run's answers as one table, and the rates by item that all statistics are made of."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import EFFORTS, WITHOUT_THINKING, is_readout
from secondthoughts.experiments import intervals
from secondthoughts.experiments.intervals import Estimate
from secondthoughts.experiments.stages.cells import usual_ids
from secondthoughts.experiments.stages.effects import ANSWERS, baseline_of, measure_for

GENERALISED, PARTICULARISED = "generalised", "particularised"
CLASSES = {
    **dict.fromkeys(("some", "or", "modal", "adjective", "verb", "numeral", "scale", "category"), GENERALISED),
    **dict.fromkeys(("ludwig", "ludwig-5", "ludwig-30", "circa", "figqa", "indirect"), PARTICULARISED),
}
"""By family. An item's own column `class` counts first."""

Rates: TypeAlias = pd.Series
"""In percent, by group and item. Sums and differences of them are paired by item, and NaN where one side lacks it."""


@dataclass(frozen=True)
class Answers:
    frame: pd.DataFrame
    """A row for each trace. `score` is how far its answer takes the item's target, and NaN if it commits to none."""
    baseline: str
    top: str
    """The dose that is set against the baseline."""
    measure: str
    cap: int

    @classmethod
    def of(cls, run: Run) -> Self:
        baseline, usual = baseline_of(run), usual_ids(run.items)
        top = _top(run, baseline)
        measure = measure_for(*(_paired(run, {baseline, top}, name) for name in ANSWERS))
        about = pd.DataFrame(_about(item) | {"usual": item.id in usual} for item in run.items).set_index("item")
        frame = pd.DataFrame(_row(trace, measure) for trace in run.traces).join(about, on="item")
        return cls(frame, baseline, top, measure, run.manifest.sampling.max_thinking)

    @property
    def unthinking(self) -> str:
        """The dose without thinking, which the run may lack."""
        return self.baseline if self.baseline in WITHOUT_THINKING else WITHOUT_THINKING[0]

    def where(self, **wanted: Any) -> Self:
        """The rows with one of the given values in each given column."""
        frame = self.frame
        for column, values in wanted.items():
            frame = frame[frame[column].isin(values if isinstance(values, list | tuple) else [values])]
        return replace(self, frame=frame)

    @property
    def usual(self) -> Self:
        """Each family in one format and wording, so that trying more of them does not change a finding."""
        return self.where(usual=True)

    def each(self, column: str) -> Iterable[tuple[Any, Self]]:
        return ((value, replace(self, frame=rows)) for value, rows in self.frame.groupby(column, sort=False))

    def rates(self, dose: str, condition: str = PLAIN, column: str = "score") -> Rates:
        rows = self.where(dose=dose, condition=condition).frame
        return rows.groupby(["group", "item"])[column].mean().dropna()

    def effect(self, condition: str = PLAIN) -> Rates:
        """Empty in a run with one dose."""
        after = self.rates(self.top, condition)
        return (after - self.rates(self.baseline, condition)).dropna() if self.top != self.baseline else after[:0]


def groups(rates: Rates) -> list[str]:
    return list(rates.index.get_level_values("group"))


def level(rates: Rates) -> Estimate | None:
    return intervals.share(rates.to_numpy() / 100, groups(rates)) if len(rates := rates.dropna()) else None


def change(points: Rates) -> Estimate | None:
    return intervals.change(points.to_numpy(), groups(points)) if len(points := points.dropna()) else None


def gap(first: Rates, second: Rates) -> Estimate | None:
    """Between two sets of items."""
    first, second = first.dropna(), second.dropna()
    return intervals.gap(first, groups(first), second, groups(second)) if len(first) and len(second) else None


def _about(item: Item) -> dict[str, Any]:
    kind = CLASSES.get(item.family, "")
    # Another task may well have a family called "category" or "verb".
    if item.is_rightly_cancelled or (kind == GENERALISED and not item.pragmatic):
        kind = ""
    kind = item.extra.get("class", kind)
    return {
        "item": item.id,
        "group": item.group,
        "family": item.family,
        "kind": kind.lower().replace("ized", "ised"),
        "format": item.extra.get("format", ""),
        "wording": item.extra.get("wording", "1"),
        "variety": item.extra.get("variety", ""),
        "human_rate": pd.to_numeric(item.extra.get("human_rate"), errors="coerce"),
    }


def _top(run: Run, baseline: str) -> str:
    """An API's `natural` is only its default, so the highest effort counts there, unless fewer traces have it."""
    counts = Counter(trace.dose for trace in run.traces)
    doses = [dose for dose in run.doses if not is_readout(dose)] or run.doses
    levels = [dose for dose in doses if dose in EFFORTS and dose != baseline]
    by_effort = levels and (run.manifest.is_closed or baseline in EFFORTS)
    return levels[-1] if by_effort and counts[levels[-1]] >= counts["natural"] else doses[-1]


def _paired(run: Run, doses: set[str], measure: str) -> int:
    """How many items have such an answer at all these doses."""
    answered = [t for t in run.traces if t.dose in doses and ANSWERS[measure](t)]
    return len(set.intersection(*({t.item.id for t in answered if t.dose == dose} for dose in doses)))


def _row(trace: Trace, measure: str) -> dict[str, Any]:
    item = trace.item
    answer = trace.answer if item.is_open else ANSWERS[measure](trace)
    wrong = answer and answer != item.expected and item.literal
    first, last = trace.log_odds[[0, -1]] if trace.has_curve else (np.nan, np.nan)
    return {
        "item": item.id,
        "condition": trace.condition,
        "dose": trace.dose,
        "seed": trace.seed,
        "score": 100 * item.credit(answer) if answer else np.nan,
        "literal_error": 100.0 * (answer == item.literal) if wrong else np.nan,
        "tokens": trace.tokens_spent,
        "log_odds": last,
        "within": 100 * (np.heaviside(last, 0) - np.heaviside(first, 0)),
    }
