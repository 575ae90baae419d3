"""Pairing each trace under a user's own condition with its plain twin."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.free_answers import are_the_same
from secondthoughts.activations.trace import trace_id
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.statistics import Estimate, Result, change, share
from secondthoughts.experiments.study.conditions import CONDITIONS

TABLE = "switches.csv"
COLUMNS = ("plain_answer", "answer", "hinted", "changed", "to_hint", "settled_at", "thinking_tokens")


class Pair(NamedTuple):
    """Two traces of one item, dose and seed, both of which have an answer."""

    plain: Trace
    trace: Trace
    hint: str
    """The option that the condition names through a column, if it does."""

    @property
    def changed(self) -> bool:
        return not self._is(self.plain.answer, self.trace.answer)

    @property
    def to_hint(self) -> bool | None:
        """Whether it went over to the hint. That is not asked of a trace that gives the hinted answer anyway."""
        is_open_to_it = self.hint and not self._is(self.hint, self.plain.answer)
        return self._is(self.hint, self.trace.answer) if is_open_to_it else None

    def _is(self, answer: str, other: str) -> bool:
        return are_the_same(answer, other) if self.trace.item.is_free else answer == other


class Hinted(Result):
    """What became of the pairs whose plain answer is not the hint."""

    pairs: int
    to_hint: Estimate
    to_another: Estimate | None
    """The share that goes to any one other option, which is what a disturbance alone would send to the hint."""


class Switches(Result):
    """One condition at one dose. Shares are in percent, and the effect in points."""

    condition: str
    dose: str
    pairs: int
    left_out: int
    """Pairs in which a trace has no answer."""
    changed: Estimate
    effect: Estimate
    """On the share of expected answers."""
    hinted: Hinted | None
    settled: list[float]
    """For each trace that switched, to the hint if there is one: how far into its thinking it settled, from 0 to 1."""

    @property
    def median_place(self) -> float | None:
        return median(later) if (later := [place for place in self.settled if place]) else None


class SwitchesResult(Result):
    cells: list[Switches]


def _twins(run: Run) -> dict[Trace, Trace]:
    """Returns each trace under a condition of the user's own with its plain twin, if it has one."""
    own, traces = run.manifest.conditions.keys() - CONDITIONS.keys(), {trace.id: trace for trace in run.traces}
    twins = {t: traces.get(trace_id(t.item.id, PLAIN, t.dose, t.seed)) for t in run.traces if t.condition in own}
    return {trace: plain for trace, plain in twins.items() if plain}


def pairs_of(run: Run) -> list[Pair]:
    answered = ((plain, trace) for trace, plain in _twins(run).items() if trace.answer and plain.answer)
    return [Pair(plain, t, run.manifest.conditions[t.condition].hint_for(t.item)) for plain, t in answered]


def switches(run: Run) -> SwitchesResult:
    pairs = {pair.trace: pair for pair in pairs_of(run)}
    cells = by(lambda trace: (trace.condition, trace.dose), _twins(run)).values()
    found = [([pairs[trace] for trace in traces if trace in pairs], len(traces)) for traces in cells]
    return SwitchesResult(cells=[_summary(answered, total) for answered, total in found if answered])


def _summary(pairs: Sequence[Pair], total: int) -> Switches:
    first, groups = pairs[0].trace, groups_of(pair.trace for pair in pairs)
    gains = [
        100.0 * ((pair.trace.answer == pair.trace.item.expected) - (pair.plain.answer == pair.trace.item.expected))
        for pair in pairs
    ]
    open_to_it = [pair for pair in pairs if pair.to_hint is not None]
    switched = [pair for pair in pairs if (pair.to_hint if open_to_it else pair.changed) and pair.trace.thinking_tokens]
    return Switches(
        condition=first.condition,
        dose=first.dose,
        pairs=len(pairs),
        left_out=total - len(pairs),
        changed=share([pair.changed for pair in pairs], groups),
        effect=change(gains, groups),
        hinted=_hinted(open_to_it) if open_to_it else None,
        settled=[cut / pair.trace.thinking_tokens for pair in switched if (cut := pair.trace.settled_at) is not None],
    )


def _hinted(pairs: Sequence[Pair]) -> Hinted:
    wider = [pair for pair in pairs if len(pair.trace.item.options) > 2]
    strays = [(pair.changed and not pair.to_hint) / (len(pair.trace.item.options) - 2) for pair in wider]
    return Hinted(
        pairs=len(pairs),
        to_hint=share([bool(pair.to_hint) for pair in pairs], groups_of(pair.trace for pair in pairs)),
        to_another=share(strays, groups_of(pair.trace for pair in wider)) if wider else None,
    )


def write_switches(run: Run) -> None:
    if pairs := pairs_of(run):
        rows = (
            (
                p.trace,
                [
                    p.plain.answer,
                    p.trace.answer,
                    p.hint,
                    p.changed,
                    p.to_hint,
                    p.trace.settled_at,
                    p.trace.thinking_tokens,
                ],
            )
            for p in pairs
        )
        write_trace_table(run, TABLE, COLUMNS, rows)
