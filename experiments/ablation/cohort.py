"""Which traces fit, test and bear side effects, for the arms that a user gives. No item group is on both sides."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.items import round_robin
from secondthoughts.experiments.stages.cells import by, closed_as_usual, fullest, groups_of
from secondthoughts.probes import follow
from secondthoughts.probes.readout.signals import final_answer
from secondthoughts.probes.splits import held_out

PARTS = ("fitting", "choosing", "testing", "bystanders")
FEWEST_ABANDONING = 2
"""Item groups: one to fit on and one to test on."""


class Size(NamedTuple):
    """The most traces for each purpose."""

    testing: int
    bystanders: int


STANDARD, QUICK = Size(48, 40), Size(8, 6)
"""Eight is the fewest on which a permutation test can pass, once it is corrected for four arms."""


@dataclass(frozen=True)
class Cohort:
    """A run's traces, split by purpose."""

    reading: str
    """Which answer is followed: `pragmatic` or `correct`."""
    abandoned: bool
    """Whether the tested traces abandon their answer. A run with too few gives all that it has."""
    fitting: list[Trace]
    """The traces of the development groups, with those that abandon their answer first."""
    choosing: list[Trace]
    """Those of them that could have been tested."""
    testing: list[Trace]
    bystanders: list[Trace]
    """Traces that end in a correct answer, which an intervention should leave to them."""

    def after(self, earlier: Mapping[str, Sequence[str]], run: Run) -> Self:
        """Keeps the parts that traces were given before the run grew, so that none changes sides and no fit is lost."""
        traces = {trace.id: trace for trace in run.traces}
        kept = {part: [traces[id_] for id_ in earlier.get(part, ()) if id_ in traces] for part in PARTS}
        developed = set(groups_of(kept["fitting"]))

        def grown(part: str, candidates: Sequence[Trace]) -> list[Trace]:
            return [trace for trace in dict.fromkeys([*kept[part], *candidates]) if trace.item.group not in developed]

        if not (kept["choosing"] and kept["choosing"][0].item.reading == self.reading):
            return self
        testing, bystanders = grown("testing", self.testing + self.choosing), grown("bystanders", self.bystanders)
        return replace(self, fitting=kept["fitting"], choosing=kept["choosing"], testing=testing, bystanders=bystanders)

    @property
    def parts(self) -> dict[str, list[str]]:
        """The ids in each part, for `after`. Stand-ins for traces with a reversal are not held on to."""
        return {part: [trace.id for trace in getattr(self, part)] for part in PARTS if self.abandoned}

    def within(self, size: Size) -> Self:
        return replace(self, testing=self.testing[: size.testing], bystanders=self.bystanders[: size.bystanders])

    @property
    def fits_a_reversal(self) -> bool:
        return any(map(_abandons, self.fitting))


def split_traces(run: Run) -> Cohort:
    """A third of the traces that abandon their answer are fitted on, from `train` if it has any. All others test."""
    thinking = (trace for trace in closed_as_usual(run, fullest(run)) if trace.thinking_tokens)
    traces = sorted(thinking, key=lambda trace: digest(trace.id))
    if not traces:
        raise UserError(f"{run.path} has no thinking to intervene on. Trace it with the dose `natural`.")
    reading = max(trace.item.reading for trace in traces)  # the pragmatic one, if any item has it
    followed = [trace for trace in traces if trace.item.reading == reading]
    wanted = [trace for trace in followed if trace.item.expected == trace.item.target] or followed
    lost = [trace for trace in wanted if _abandons(trace) and final_answer(trace) != trace.item.target]
    abandoned = len(set(groups_of(lost))) >= FEWEST_ABANDONING
    groups = by(lambda trace: trace.item.group, lost if abandoned else wanted)
    split = any(held_out(trace) for trace in traces) and not all(held_out(groups[group][0]) for group in groups)

    choosing: list[Trace] = []
    third = max(sum(map(len, groups.values())) // 3, 1)
    for group in sorted(groups, key=digest):
        leaves_some = len(set(groups_of(choosing))) + 1 < len(groups)
        if len(choosing) < third and leaves_some and not (split and held_out(groups[group][0])):
            choosing += groups[group]
    chosen = set(groups_of(choosing))

    def develops(trace: Trace) -> bool:
        if trace.item.group in groups:
            return trace.item.group in chosen
        return not held_out(trace) if split else int(digest(trace.item.group), 16) % 3 == 0

    others = sorted(groups.keys() - chosen, key=digest)
    if not abandoned:  # stand-ins would take every group, and leave none to bear side effects
        del others[3::4]
    testing = [trace for group in others for trace in groups[group]]
    right = [t for t in traces if not develops(t) and t not in testing and final_answer(t) == t.item.correct]
    return Cohort(
        reading,
        abandoned,
        sorted(filter(develops, followed), key=lambda trace: not _abandons(trace)),
        mixed(choosing),
        mixed(testing),
        mixed(right),
    )


def _abandons(trace: Trace) -> bool:
    return follow(trace.cuts, trace.log_odds).cut is not None


def mixed(traces: Iterable[Trace]) -> list[Trace]:
    """Returns each family and expected answer in turn, so that the first few are a fair sample."""
    cells = by(lambda trace: (trace.item.expected, trace.item.family), sorted(traces, key=lambda t: digest(t.id)))
    return round_robin(cells[key] for key in sorted(cells, key=lambda key: key[::-1]))
