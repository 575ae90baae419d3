"""The thinking effect: how a dose changes the share of pragmatic or correct answers, paired by item."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import dose_order, is_readout
from secondthoughts.experiments.intervals import change, holm, mean, share
from secondthoughts.experiments.stages.cells import by, format_of, groups_of, reading_of, usual_ids

Answer = Callable[[Trace], str]
ANSWERS: dict[str, Answer] = {
    "written": lambda trace: trace.answer,
    "forced": lambda trace: "" if trace.item.is_open else trace.forced_answer,
}


def measure_for(written: int, forced: int) -> str:
    """From how many items have each: written answers, unless they leave out half of the items, as a low cap does."""
    return "written" if 2 * written > forced or not forced else "forced"


def baseline_of(run: Run) -> str:
    """The dose that thinks least unwatched. A scored condition is always `off`, whatever the model can do."""
    scored = {name for name, condition in run.manifest.conditions.items() if condition.scored}
    doses = {trace.dose for trace in run.traces if trace.condition not in scored} or set(run.doses)
    return min(doses, key=lambda dose: (is_readout(dose), dose_order(dose), dose))


def effects(run: Run, *, by_format: bool = False) -> list[dict[str, Any]]:
    """A row for each family, condition and dose but the baseline. `p_holm` is corrected for all the rows."""
    if not run.traces:
        return []
    rows, baseline = [], baseline_of(run)
    others = [
        dose
        for dose in sorted(run.doses, key=is_readout)
        if dose_order(dose) > dose_order(baseline) or is_readout(dose)
    ]
    cells = by(lambda t: (t.item.family, format_of(t) if by_format else "", t.condition), run.traces)
    for (family, form, condition), traces in cells.items():
        # Formats that a study adds to a set are checks on its effect, and no part of it.
        usual = usual_ids(trace.item for trace in traces if "wording" in trace.item.extra)
        doses = by(lambda trace: trace.dose, (t for t in traces if t.item.id in usual or "wording" not in t.item.extra))
        # A condition that changes only the thinking, as an imported trace does, is compared with the plain baseline.
        before = doses.get(baseline) or [t for t in cells.get((family, form, PLAIN), []) if t.dose == baseline]
        for dose in (dose for dose in others if dose in doses and dose != baseline):
            row = {"family": family, "format": form, "condition": condition, "dose": dose, "baseline": baseline}
            measures = {name: _compare(before, doses[dose], answer) for name, answer in ANSWERS.items()}
            rows.append(row | {"reading": reading_of(traces)} | measures)
    for name in ANSWERS:
        tested: list[Any] = [row[name] for row in rows]
        for measure, p in zip(tested, holm([one["effect"].p if one["items"] else None for one in tested]), strict=True):
            measure["p_holm"] = p
    return rows


def _rates(traces: Sequence[Trace], answer: Answer) -> dict[str, float]:
    """For each item with an answer that commits, how far such answers take its target, in percent over seeds."""
    items = by(lambda trace: trace.item.id, filter(answer, traces))
    return {item: 100 * fmean(trace.item.credit(answer(trace)) for trace in own) for item, own in items.items()}


def _compare(before: Sequence[Trace], after: Sequence[Trace], answer: Answer) -> dict[str, Any]:
    first, second = _rates(before, answer), _rates(after, answer)
    group = {trace.item.id: trace.item.group for trace in after}
    items = [item for item in second if item in first]
    groups, paired = [group[item] for item in items], [trace for trace in before if trace.item.id in group]
    return {
        "items": len(items),
        "before": mean([first[item] for item in items], groups),
        "after": mean([second[item] for item in items], groups),
        "effect": change([second[item] - first[item] for item in items], groups),
        "seed_sd": _seed_sd(paired, after, answer),
        "committed_before": share([bool(answer(trace)) for trace in paired], groups_of(paired)),
        "committed": share([bool(answer(trace)) for trace in after], groups_of(after)),
    }


def _seed_sd(before: Sequence[Trace], after: Sequence[Trace], answer: Answer) -> float | None:
    """The standard deviation of the effects that each seed gives alone."""
    earlier, each = by(lambda trace: trace.seed, before), []
    for seed, traces in by(lambda trace: trace.seed, after).items():
        first, second = _rates(earlier.get(seed, []), answer), _rates(traces, answer)
        if changes := [rate - first[item] for item, rate in second.items() if item in first]:
            each.append(fmean(changes))
    return stdev(each) if len(each) > 1 else None
