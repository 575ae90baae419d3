"""A run's answers as one table, and the rates by item that all statistics are made of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import OFF, Dose
from secondthoughts.experiments.items.sets import is_public
from secondthoughts.experiments.stages.cells import checks_among
from secondthoughts.experiments.stages.effects.compute import baseline_of, top_of, tops_of
from secondthoughts.experiments.statistics import effects as pairing
from secondthoughts.experiments.statistics import intervals
from secondthoughts.experiments.statistics.effects import Effect, Pairs, groups, measure_for, pair, score_table
from secondthoughts.experiments.statistics.intervals import Estimate

GENERALISED, PARTICULARISED = "generalised", "particularised"
CLASSES = {
    **dict.fromkeys(("some", "or", "modal", "adjective", "verb", "numeral", "scale", "category"), GENERALISED),
    **dict.fromkeys(("ludwig", "ludwig-5", "ludwig-30", "circa", "figqa", "indirect"), PARTICULARISED),
}
"""By family. An item's own column `class` counts first, where it names one of the two classes or `neither`."""

Rates: TypeAlias = pd.Series
"""In percent, by group and item. Sums and differences of them are paired by item, and NaN where one side lacks it."""


@dataclass(frozen=True)
class Answers:
    frame: pd.DataFrame
    """A row for each trace, with the columns of a `score_table`. `score` is the one that its family's effect takes."""
    baseline: str
    top: str
    """The dose that is set against the baseline."""
    tops: Mapping[tuple[str, str], str]
    """By family and condition, the same, or the dose that stands in where that one was not traced."""
    cap: int

    @classmethod
    def of(cls, run: Run) -> Self:
        checks, about = checks_among(run.traces), pd.DataFrame(map(_about, run.items)).set_index("item")
        frame = score_table(run.traces).join(pd.DataFrame(map(_course, run.traces))).join(about, on="item")
        frame["usual"] = [trace.id not in checks for trace in run.traces]
        for measure, answer in pairing.ANSWERS.items():
            frame[f"{measure}_literal_error"] = [_literal_error(trace.item, answer(trace)) for trace in run.traces]
        answers = cls(frame, baseline_of(run), top_of(run), tops_of(run), run.manifest.sampling.max_thinking)
        return answers.scored_for()

    def scored_for(self, doses: Sequence[str] = ()) -> Self:
        """Returns these rows with one measure for each family: forced answers if its effect at any dose takes them.

        Without `doses`, that is its top dose.
        """
        frame = self.frame
        forced = frame["family"].isin(
            family
            for family, rows in self.usual.each("family")
            if any(
                measure_for(rows.at(self.baseline), rows.at(dose)) == "forced"
                for dose in doses or [self.top_for(family)]
            )
        )
        scored = frame.assign(
            measure=np.where(forced, "forced", "written"),
            score=frame["forced"].where(forced, frame["written"]),
            literal_error=frame["forced_literal_error"].where(forced, frame["written_literal_error"]),
        )
        return replace(self, frame=scored)

    def top_for(self, family: str, condition: str = PLAIN) -> str:
        return self.tops.get((family, condition), self.top)

    @property
    def unwatched(self) -> Self:
        """Without the traces that a readout may have stopped, which say nothing of the paper's hypotheses."""
        return self.where(dose=[dose for dose in self.frame["dose"].unique() if not Dose(dose).is_readout])

    @property
    def measures(self) -> dict[str, str]:
        """By family, whether its `score` is that of written or of forced answers."""
        return dict(zip(self.frame["family"], self.frame["measure"], strict=True))

    @property
    def unthinking(self) -> str:
        """The dose without thinking, which the run may lack."""
        return self.baseline if not Dose(self.baseline).thinks else OFF

    def where(self, **wanted: Any) -> Self:
        """The rows with one of the given values in each given column."""
        frame = self.frame
        for column, values in wanted.items():
            frame = frame[frame[column].isin(values if isinstance(values, list | tuple) else [values])]
        return replace(self, frame=frame)

    @property
    def usual(self) -> Self:
        """Without a public set's other formats and wordings, so that trying more of them does not change a finding."""
        return self.where(usual=True)

    def each(self, column: str) -> Iterable[tuple[Any, Self]]:
        return ((value, replace(self, frame=rows)) for value, rows in self.frame.groupby(column, sort=False))

    def at(self, dose: str, condition: str = PLAIN) -> pd.DataFrame:
        return self.where(dose=dose, condition=condition).frame

    def rates(self, dose: str, condition: str = PLAIN, column: str = "score") -> Rates:
        return self.at(dose, condition).groupby(["group", "item"])[column].mean().dropna()

    def pairs(self, before: tuple[str, str], after: tuple[str, str]) -> Pairs:
        """From one dose and condition to another. Each family has the measure that it would have by itself."""
        return self._paired((rows.at(*before), rows.at(*after)) for _, rows in self.each("family") if before != after)

    def thinking(self, condition: str = PLAIN) -> Pairs:
        """From the baseline to each family's top dose. There are none in a run with one dose."""
        return self._paired(
            (rows.at(self.baseline, condition), rows.at(top, condition))
            for family, rows in self.each("family")
            if (top := self.top_for(family, condition)) != self.baseline
        )

    def _paired(self, sides: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> Pairs:
        paired = [pair(first, second, measure_for(first, second)) for first, second in sides if len(second)]
        return pd.concat(paired) if paired else pair(self.frame[:0], self.frame[:0], "written")


def effect(pairs: Pairs) -> Effect | None:
    """None if no item has an answer on both sides."""
    return pairing.effect_of(pairs) if len(pairs.dropna()) else None


def effect_gap(first: Pairs, second: Pairs) -> Effect | None:
    return pairing.gap_of(first, second) if len(first.dropna()) and len(second.dropna()) else None


def level(rates: Rates) -> Estimate | None:
    return intervals.share(rates.to_numpy() / 100, groups(rates)) if len(rates := rates.dropna()) else None


def change(points: Rates) -> Estimate | None:
    return intervals.change(points.to_numpy(), groups(points)) if len(points := points.dropna()) else None


def gap(first: Rates, second: Rates) -> Estimate | None:
    """Between two sets of items."""
    first, second = first.dropna(), second.dropna()
    return intervals.gap(first, groups(first), second, groups(second)) if len(first) and len(second) else None


def _about(item: Item) -> dict[str, Any]:
    return {
        "item": item.id,
        "family": item.family,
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


def _literal_error(item: Item, answer: str) -> float:
    """Of a wrong answer, whether it is the literal option, in percent."""
    return 100.0 * (answer == item.literal) if answer and answer != item.expected and item.literal else np.nan


def _course(trace: Trace) -> dict[str, Any]:
    first, last = trace.log_odds[[0, -1]] if trace.has_curve else (np.nan, np.nan)
    return {
        "tokens": trace.tokens_spent,
        "log_odds": last,
        "within": 100 * (np.heaviside(last, 0) - np.heaviside(first, 0)),
    }
