"""A run's answers as one table. Every effect, here and in the hypotheses, is a pairing of its rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from secondthoughts.activations import Dose, Run
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import NATURAL, OFF
from secondthoughts.experiments.items.ratings import coded
from secondthoughts.experiments.stages.cells import by, by_format, checks_among
from secondthoughts.experiments.statistics.effects import Pairs, mean_of, pair, score_table

Side = tuple[str, str]
"""A dose and a condition."""


@dataclass(frozen=True)
class Answers:
    """Some rows of the table, with the run's doses."""

    frame: pd.DataFrame
    """A row for each trace: a `score_table`, with `family`, `reading`, `asked` (the format) and `usual`."""
    baseline: Dose
    doses: Sequence[Dose]
    """Those that are set against the baseline, from the least thinking to the most, with the readouts last."""
    top: Dose
    """The dose that stands for thinking where only one is set against the baseline."""
    tops: Mapping[tuple[str, str], Dose]
    """By family and condition, the same, or the dose that stands in where that one was not traced."""

    def top_for(self, family: str, condition: str = PLAIN) -> Dose:
        return self.tops.get((family, condition), self.top)

    @property
    def unthinking(self) -> Dose:
        """The dose without thinking, which the run may lack."""
        return OFF if self.baseline.thinks else self.baseline

    def where(self, **wanted: Any) -> Self:
        """Returns the rows with one of the given values in each given column."""
        frame = self.frame
        for column, values in wanted.items():
            frame = frame[frame[column].isin(values if isinstance(values, list | tuple) else [values])]
        return replace(self, frame=frame)

    @property
    def usual(self) -> Self:
        """The rows without a public set's other formats and wordings, so that trying more changes no finding."""
        return self.where(usual=True)

    @property
    def unwatched(self) -> Self:
        """The rows that no readout may have stopped."""
        return self.where(dose=[dose for dose in self.frame["dose"].unique() if not Dose(dose).is_readout])

    def each(self, columns: str | list[str]) -> Iterator[tuple[Any, Self]]:
        """Yields each value of the columns with its rows, in the order in which they first appear."""
        return ((value, replace(self, frame=rows)) for value, rows in self.frame.groupby(columns, sort=False))

    def at(self, dose: str, condition: str = PLAIN) -> pd.DataFrame:
        return self.where(dose=dose, condition=condition).frame

    def pairs(self, before: Side, after: Side) -> Pairs:
        """Pairs the items of two sides. Each family has the measure that it would have by itself."""
        return _paired((rows.at(*before), rows.at(*after)) for _, rows in self.each("family") if before != after)

    def thinking(self, condition: str = PLAIN) -> Pairs:
        """Pairs the baseline with each family's top dose. There are no pairs in a run with one dose."""
        return _paired(
            (rows.at(self.baseline, condition), rows.at(top, condition))
            for family, rows in self.each("family")
            if (top := self.top_for(family, condition)) != self.baseline
        )


def _paired(sides: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> Pairs:
    paired = [pair(before, after) for before, after in sides if len(after)]
    return pd.concat(paired) if paired else mean_of([])


def answers_of(run: Run) -> Answers:
    """Returns the table of a run's answers, in which open ones count as their rater coded them."""
    traces, checks = coded(run).traces, checks_among(run.traces)
    asked = {trace.id: form for (_, form), members in by_format(traces).items() for trace in members}
    frame = score_table(traces).assign(
        family=[trace.item.family for trace in traces],
        reading=[trace.item.reading for trace in traces],
        asked=[asked[trace.id] for trace in traces],
        usual=[trace.id not in checks for trace in traces],
    )
    baseline, top, run_doses, tops = baseline_of(run), top_of(run), run.doses, {}
    counted = (trace for trace in traces if trace.id not in checks)
    for cell, members in by(lambda trace: (trace.item.family, trace.condition), counted).items():
        doses = _beyond(baseline, sorted({trace.dose for trace in members}, key=run_doses.index))
        tops[cell] = top if top in doses else _fullest(doses, top)
    return Answers(frame, baseline, _beyond(baseline, run_doses), top, tops)


def baseline_of(run: Run) -> Dose:
    """Returns the dose that thinks least unwatched. A scored condition is always `off`, and does not count."""
    scored = {name for name, condition in run.manifest.conditions.items() if condition.scored}
    doses = {trace.dose for trace in run.traces if trace.condition not in scored} or set(run.doses)
    return min(doses, key=lambda dose: (dose.is_readout, dose.order, dose), default=OFF)


def top_of(run: Run) -> Dose:
    """Returns the dose that stands for thinking where only one is set against the baseline.

    An API's `natural` is only its default, so the highest effort counts there, unless fewer traces have it.
    """
    baseline, counts = baseline_of(run), Counter(trace.dose for trace in run.traces)
    doses = _beyond(baseline, run.doses)
    efforts = [dose for dose in doses if dose.is_effort]
    by_effort = efforts and (run.manifest.is_closed or baseline.is_effort)
    return efforts[-1] if by_effort and counts[efforts[-1]] >= counts[NATURAL] else _fullest(doses, baseline)


def _beyond(baseline: Dose, doses: Sequence[Dose]) -> list[Dose]:
    others = [dose for dose in doses if dose != baseline and (dose.order > baseline.order or dose.is_readout)]
    return sorted(others, key=lambda dose: dose.is_readout)


def _fullest(doses: Sequence[Dose], default: Dose) -> Dose:
    """Returns the last of these, and a readout's only if there is no other."""
    return max(reversed(doses), key=lambda dose: not dose.is_readout, default=default)
