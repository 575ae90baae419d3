"""What a probe is asked to predict, and at which cuts. Targets are never mixed in a fit."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations import Trace
from secondthoughts.probes.changes import follow
from secondthoughts.probes.splits import FOLDS, TEST_FOLD, TooFewTraces, assign_folds, distinct_thinking, without_test

MOST_CUTS = 128
"""How many cuts of a trace are used at most, evenly spread. Neighbouring cuts add little, and cost memory."""
MATCHED_STRETCHES = 6


@dataclass(frozen=True, eq=False)
class Rows:
    """Some cuts of some traces, end to end, with a target at each."""

    traces: Sequence[Trace]
    cuts: Sequence[Int[np.ndarray, " _cut"]]
    targets: Float[np.ndarray, "row output"]
    options: tuple[str, ...] = ()
    """The option of each output, where outputs are options."""
    spare_test: bool = True
    """Whether the rows of the `test` split are only scored."""

    @cached_property
    def trace(self) -> Int[np.ndarray, " row"]:
        """The number of each row's trace."""
        return np.repeat(np.arange(len(self.traces)), list(map(len, self.cuts)))

    @cached_property
    def positions(self) -> Int[np.ndarray, " row"]:
        """Each row's cut."""
        return np.concatenate(self.cuts)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's item group."""
        return self.each(lambda trace: trace.item.group)

    @cached_property
    def group_folds(self) -> dict[str, int]:
        return assign_folds(self.traces, spare_test=self.spare_test)

    @cached_property
    def folds(self) -> Int[np.ndarray, " row"]:
        return self.each(lambda trace: self.group_folds[trace.item.group])

    def view_without(self, trace: Trace) -> int:
        """Returns the view that never saw a trace's item group, which for a new group is the one on all folds."""
        return self.group_folds.get(trace.item.group, FOLDS)

    @property
    def fitted(self) -> Bool[np.ndarray, " row"]:
        """The rows that a fit may learn from."""
        return self.folds != TEST_FOLD

    @cached_property
    def answers(self) -> np.ndarray:
        """For each row, the option that positive log-odds stand for."""
        return self.each(lambda trace: trace.item.side)

    def sides(self, kept: np.ndarray | bool = True) -> dict[str, Bool[np.ndarray, " row"]]:
        """Returns the kept rows by the option that positive log-odds stand for, if several options reach every fold.

        A state that leans to "Yes" is pragmatic in a plain question and literal in a flipped one. No one linear
        map can say both, so each side gets its own.
        """
        sides = {name: kept & (self.answers == name) for name in np.unique(self.answers).tolist() if name}
        sides = {name: side for name, side in sides.items() if len(np.unique(self.folds[side & self.fitted])) == FOLDS}
        return sides if len(sides) > 1 and not self.options else {}

    def less_sides(
        self, values: Float[np.ndarray, " row"], kept: Bool[np.ndarray, " row"]
    ) -> Float[np.ndarray, " kept"]:
        """Returns the kept values less their side's mean, so that a fit earns no credit for knowing the side."""
        centred = values.astype(np.float64)
        for side in self.sides().values():
            if (members := side & kept).any():
                centred[members] -= centred[members].mean()
        return centred[kept]

    def each(self, value: Callable[[Trace], Any]) -> np.ndarray:
        """Returns for each row a value of its trace."""
        return np.array([value(trace) for trace in self.traces])[self.trace]

    def at(self, values: Callable[[Trace, np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns a value for each row, from a function of a trace and its cuts among the rows."""
        return np.concatenate([values(trace, cuts) for trace, cuts in zip(self.traces, self.cuts, strict=True)])

    def only(self, kept: np.ndarray) -> Self:
        """Returns just the kept rows, without the traces that have none left."""
        used = np.unique(self.trace[kept])
        cuts = [self.cuts[index][kept[self.trace == index]] for index in used]
        return replace(self, traces=[self.traces[index] for index in used], cuts=cuts, targets=self.targets[kept])


def rows_at_cuts(traces: Sequence[Trace], values: Callable[[Trace], np.ndarray]) -> Rows:
    """Returns a row for each cut of each trace, up to `MOST_CUTS`. `values` gives a trace's targets at all its cuts."""
    kept = [np.unique(np.linspace(0, len(trace.cuts) - 1, MOST_CUTS).round().astype(int)) for trace in traces]
    targets = np.concatenate([values(trace)[places] for trace, places in zip(traces, kept, strict=True)])
    cuts = [trace.cuts[places] for trace, places in zip(traces, kept, strict=True)]
    return Rows(traces, cuts, targets.reshape(len(targets), -1).astype(np.float64))


def followed(traces: Sequence[Trace]) -> list[Trace]:
    """Returns the distinct thinking traces with a pragmatic option if enough have one, and otherwise the others."""
    thinking = distinct_thinking(traces)
    deciding = without_test(thinking) or thinking
    groups = Counter(reading for reading, _ in {(trace.item.reading, trace.item.group) for trace in deciding})
    reading = "pragmatic" if groups["pragmatic"] >= min(FOLDS, groups["correct"] + 1) else "correct"
    chosen = [trace for trace in thinking if trace.item.reading == reading]
    assign_folds(chosen)  # the plainest reason for giving up comes first
    return chosen


def current(traces: Sequence[Trace]) -> Rows:
    """Returns rows whose target is the forced log-odds at each cut."""
    return _two_sided(rows_at_cuts(followed(traces), lambda trace: trace.log_odds), "forced")


def final(traces: Sequence[Trace]) -> Rows:
    """Returns rows whose target, at every cut, is the forced log-odds at the trace's end."""
    rows = rows_at_cuts(followed(traces), lambda trace: np.full(len(trace.cuts), trace.log_odds[-1]))
    return _two_sided(rows, "final")


def _two_sided(rows: Rows, name: str) -> Rows:
    if len(np.unique(rows.targets[rows.fitted] > 0)) < 2:
        raise TooFewTraces(f"Every {name} answer is on the same side, so there is a single class to tell apart.")
    return rows


def shuffled(traces: Sequence[Trace]) -> Rows:
    """Returns rows in which each item group has a random trace's curve, stretched, and every other one upside down.

    Curves stay whole, so a fit that has seen some of a group's rows would predict the rest.
    """
    chosen, random = followed(traces), np.random.default_rng(0)
    groups = random.permutation(sorted({trace.item.group for trace in chosen})).tolist()
    drawn = {group: (chosen[random.integers(len(chosen))], (-1) ** place) for place, group in enumerate(groups)}

    def curve(trace: Trace) -> np.ndarray:
        other, sign = drawn[trace.item.group]
        return sign * other.log_odds_at(trace.cuts * other.thinking_tokens // trace.thinking_tokens)

    return rows_at_cuts(chosen, curve)


def cancelled(traces: Sequence[Trace]) -> Rows:
    """Returns rows whose target is 1 after a reversal, and -1 in a trace that never held the target answer.

    The forced answer is against that option at all these cuts. Each option and stretch of positions has as many of one
    class as of the other.
    """

    def classes(trace: Trace) -> np.ndarray:
        course = follow(trace.cuts, trace.log_odds)
        if course.cut is not None:
            return np.where((trace.cuts >= course.cut) & (trace.log_odds < 0), 1, 0)
        return np.where((course.kind == "never-held") & (trace.log_odds < 0), -1, 0)

    rows, random = rows_at_cuts(followed(traces), classes), np.random.default_rng(0)
    labels, kept = rows.targets[:, 0], np.zeros(len(rows.targets), bool)
    if (abandoned := rows.fitted & (labels > 0)).any():
        edges = np.quantile(rows.positions[abandoned], np.linspace(0, 1, MATCHED_STRETCHES + 1))
        stretches = np.digitize(rows.positions, [*edges[:-1], edges[-1] + 1])
        answers = rows.at(lambda trace, cuts: np.array([trace.forced_answer_at(cut) for cut in cuts]))
        # The `test` split is matched apart and last, so that it has no say in which of the other rows are drawn.
        tested = ~rows.fitted
        for test, stretch, answer in sorted(set(zip(tested, stretches, answers, strict=True))):
            alike = (tested == test) & (stretches == stretch) & (answers == answer)
            sides = [np.flatnonzero(alike & (labels == side)) for side in (1, -1)]
            for side in sides:
                kept[random.permutation(side)[: min(map(len, sides))]] = True
    if (fewest := min(len(set(rows.groups[kept & rows.fitted & (labels == side)])) for side in (1, -1))) < FOLDS:
        raise TooFewTraces(
            f"It takes {FOLDS} item groups that give it up and {FOLDS} that never held it, at matching positions, "
            f"and one side has {fewest}."
        )
    return rows.only(kept)


def options(traces: Sequence[Trace]) -> Rows:
    """Returns rows whose targets are the options' centred log-probabilities, in traces with the commonest options."""
    if not (thinking := [trace for trace in distinct_thinking(traces) if not trace.item.is_free]):
        raise TooFewTraces("No thinking is about a question with options.")
    assign_folds(thinking)
    names = Counter(tuple(sorted(trace.item.options)) for trace in without_test(thinking)).most_common(1)[0][0]

    def centred(trace: Trace) -> np.ndarray:
        logprobs = trace.option_logprobs[:, [trace.item.options.index(name) for name in names]]
        return logprobs - logprobs.mean(axis=1, keepdims=True)

    alike = [trace for trace in thinking if tuple(sorted(trace.item.options)) == names]
    return replace(rows_at_cuts(alike, centred), options=names)


TARGETS = {target.__name__: target for target in (current, final, cancelled, options, shuffled)}
