"""The thinking effect: how a dose changes the share of pragmatic or correct answers, paired by item."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.trace import is_readout
from secondthoughts.experiments.intervals import Estimate, change, mean, share
from secondthoughts.experiments.stages.cells import by, format_of, groups_of, reading_of

Answer = Callable[[Trace], str]
ANSWERS: dict[str, Answer] = {"written": lambda trace: trace.answer, "forced": lambda trace: trace.forced_answer}


def effects(run: Run, *, by_format: bool = False) -> list[dict[str, Any]]:
    """A row for each family, condition and dose but the baseline, which is the dose that thinks least unwatched."""
    rows, order = [], sorted(run.doses, key=is_readout)
    plain_doses = by(lambda trace: trace.dose, (trace for trace in run.traces if trace.condition == PLAIN))
    for (family, form, condition), traces in by(
        lambda trace: (trace.item.family, format_of(trace) if by_format else "", trace.condition), run.traces
    ).items():
        doses = by(lambda trace: trace.dose, traces)
        baseline, *others = order
        # A condition that changes only the thinking, as an imported trace does, is compared with the plain baseline.
        doses.setdefault(baseline, plain_doses.get(baseline, []))
        for dose in (dose for dose in others if dose in doses):
            row = {"family": family, "format": form, "condition": condition, "dose": dose, "baseline": baseline}
            measures = {name: _compare(doses[baseline], doses[dose], answer) for name, answer in ANSWERS.items()}
            rows.append(row | {"reading": reading_of(traces)} | measures)
    return rows


def _rates(traces: Sequence[Trace], answer: Answer) -> dict[str, float]:
    """For each item with an answer that commits, the share of such answers, over seeds, that take its target."""
    items = by(lambda trace: trace.item.id, filter(answer, traces))
    return {item: fmean(answer(trace) == trace.item.target for trace in own) for item, own in items.items()}


def _compare(before: Sequence[Trace], after: Sequence[Trace], answer: Answer) -> dict[str, Estimate | int]:
    first, second = _rates(before, answer), _rates(after, answer)
    group = {trace.item.id: trace.item.group for trace in after}
    items = [item for item in second if item in first]
    groups = [group[item] for item in items]
    return {
        "items": len(items),
        "before": mean([100 * first[item] for item in items], groups),
        "after": mean([100 * second[item] for item in items], groups),
        "effect": change([100 * (second[item] - first[item]) for item in items], groups),
        "committed": share([bool(answer(trace)) for trace in after], groups_of(after)),
    }
