"""What a run holds, and what can make its numbers mean less than they seem to."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from secondthoughts.activations import ModelInfo, Run, Sampling, Trace
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, dose_name
from secondthoughts.experiments.display.style import MOST_PANELS
from secondthoughts.experiments.items.ratings import coded, coded_by, rating_item
from secondthoughts.experiments.stages.cells import by, groups_of, reading_of
from secondthoughts.experiments.statistics import Array, Estimate, Result, share

LOW_MASS = 0.5
WORRYING_SHARE = 0.1


class OpenAnswers(Result):
    answers: int
    coded: int
    by: str | None


class RunFacts(Result):
    model: ModelInfo
    prompted: bool
    reading: str
    closed: bool
    incomplete: int
    """The traces in which a server left out an option at some cut."""
    open: OpenAnswers
    sampling: Sampling
    cut_every: int
    layers: tuple[int, ...]
    dtypes: list[str]
    items: int
    groups: int
    families: int
    traces: int
    withdrawn: int
    labels: list[str]


class DoseChecks(Result):
    """How one dose's traces ended, and whether they answered."""

    dose: str
    traces: int
    endings: dict[str, int]
    thinking_tokens: Array
    """The quantiles at 0.1, 0.5 and 0.9."""
    committed: int
    cut_off: int
    coded_by_model: int
    agreeing: int
    agreement: Estimate
    """Between the written answer and the last forced one."""
    median_option_mass: float | None
    cuts: int
    low_mass_cuts: int


class Overview(Result):
    run: RunFacts
    doses: list[DoseChecks]


def overview(run: Run) -> Overview:
    manifest, traces = run.manifest, coded(run).traces
    open_answers = [trace.answer for trace in traces if rating_item(trace)]
    facts = RunFacts(
        model=manifest.model,
        prompted=manifest.protocol["kind"] == "prompted",
        reading=reading_of(traces),
        closed=manifest.is_closed,
        incomplete=sum(not (trace.has_curve or trace.item.is_open) for trace in traces),
        open=OpenAnswers(answers=len(open_answers), coded=sum(map(bool, open_answers)), by=coded_by(run)),
        sampling=manifest.sampling,
        cut_every=manifest.recording.cut_every,
        layers=run.layers,
        dtypes=sorted({trace.dtype for trace in traces}),
        items=len({trace.item.id for trace in traces}),
        groups=len(set(groups_of(traces))),
        families=len({trace.item.family for trace in traces}),
        traces=len(traces),
        withdrawn=len(run.withdrawn),
        labels=sorted({item.extra["labels"] for item in run.items if "labels" in item.extra}),
    )
    by_dose = by(lambda trace: trace.dose, traces)
    return Overview(run=facts, doses=[_checks(by_dose[dose]) for dose in run.doses]).rounded()


def _checks(traces: Sequence[Trace]) -> DoseChecks:
    committed = [trace for trace in traces if trace.answer]
    both = [trace for trace in committed if trace.has_curve]
    agreeing = [trace.answer == trace.forced_answer for trace in both]
    lengths = [trace.tokens_spent for trace in traces if not np.isnan(trace.tokens_spent)]
    masses = np.concatenate([[], *(trace.option_mass for trace in traces if trace.has_curve and trace.item.options)])
    return DoseChecks(
        dose=traces[0].dose,
        traces=len(traces),
        endings=dict(Counter(trace.ending for trace in traces)),
        thinking_tokens=np.quantile(lengths or [np.nan], [0.1, 0.5, 0.9]),
        committed=len(committed),
        cut_off=sum(trace.cut_off_at is not None for trace in traces),
        coded_by_model=sum(trace.coded_by == "model" for trace in committed),
        agreeing=sum(agreeing),
        agreement=share(agreeing, groups_of(both)),
        median_option_mass=float(np.median(masses)) if len(masses) else None,
        cuts=len(masses),
        low_mass_cuts=int((masses < LOW_MASS).sum()),
    )


def checked_traces(run: Run) -> dict[str, dict[str, Selection]]:
    """Returns by dose the traces behind each row of the table of checks."""
    rows: dict[str, Callable[[Trace], object]] = {
        "Traces": lambda trace: True,
        "Hit the cap": lambda trace: trace.ending == "cap",
        "Never closed their thinking": lambda trace: trace.ending == "unclosed",
        "Written answer cut off": lambda trace: trace.cut_off_at is not None,
        "Written answer commits": lambda trace: trace.answer,
        "Decided by asking the model": lambda trace: trace.answer and trace.coded_by == "model",
        "Written answer is not the forced one": lambda t: t.has_curve and t.answer not in ("", t.forced_answer),
    }
    return {
        dose: {
            name: Selection(f"{name}, with {dose_name(dose)}", list(filter(test, traces)))
            for name, test in rows.items()
        }
        for dose, traces in by(lambda trace: trace.dose, coded(run).traces).items()
    }


def cautions(found: Overview) -> Iterator[str]:
    run = found.run
    if run.prompted:
        yield "This is prompted reasoning: the model was asked to think step by step, and has no thinking of its own."
    if run.incomplete and not run.closed:
        yield (
            f"In {count(run.incomplete, 'trace')} the server left an option out at some cut. They have no part in the "
            "curves or in `locate`, until `secondthoughts record` measures what is missing."
        )
    if run.open.coded:
        yield f"Which option {count(run.open.coded, 'open answer')} amount to is {run.open.by}, and no person checked."
    if uncoded := run.open.answers - run.open.coded:
        yield f"No rater has coded {count(uncoded, 'open answer')}. `secondthoughts rate` does it."
    for dose in found.doses:
        yield from (f"With {dose_name(dose.dose)}, {caution}" for caution in _dose_cautions(dose, run.closed))
    if run.families > MOST_PANELS:
        yield f"The figures show only the first of the {run.families} families. The sentences and tables have them all."


def _dose_cautions(dose: DoseChecks, is_closed: bool) -> Iterator[str]:
    traces, capped, unclosed = dose.traces, dose.endings.get("cap", 0), dose.endings.get("unclosed", 0)
    if capped:
        answers = "They have no answer." if is_closed else "They have forced answers, but wrote none."
        yield f"{capped} of {traces} traces hit the cap. {answers}"
    if unclosed and is_closed:
        yield f"the provider refused or aborted {unclosed} of {traces} replies. They have no answer."
    elif unclosed:
        yield f"{unclosed} of {traces} traces ended without closing their thinking, and wrote no answer."
    if (vague := traces - capped - unclosed - dose.committed) > WORRYING_SHARE * traces:
        yield f"{vague} of {traces} written answers commit to no option."
    if dose.low_mass_cuts > WORRYING_SHARE * dose.cuts:
        yield (
            f"the options hold less than {LOW_MASS:.0%} of the probability at {dose.low_mass_cuts} of {dose.cuts} "
            "cuts. The model was not answering there, and those log-odds mean little."
        )
