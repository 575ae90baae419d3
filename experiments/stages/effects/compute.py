"""The thinking effect: how a dose changes the share of pragmatic or correct answers, paired by item."""

from collections import Counter
from collections.abc import Sequence
from statistics import stdev
from typing import Any

import pandas as pd

from secondthoughts.activations import Run
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import EFFORTS, Dose
from secondthoughts.experiments.stages import cells
from secondthoughts.experiments.statistics.effects import ANSWERS, effect_of, measure_for, pair, rate_on, score_table
from secondthoughts.experiments.statistics.intervals import holm, share


def baseline_of(run: Run) -> str:
    """The dose that thinks least unwatched. A scored condition is always `off`, whatever the model can do."""
    scored = {name for name, condition in run.manifest.conditions.items() if condition.scored}
    doses = {trace.dose for trace in run.traces if trace.condition not in scored} or set(run.doses)
    return min(doses, key=lambda dose: (Dose(dose).is_readout, Dose(dose).order, dose))


def top_of(run: Run) -> str:
    """The dose that stands for thinking where only one is set against the baseline.

    An API's `natural` is only its default, so the highest effort counts there, unless fewer traces have it.
    """
    baseline, counts = baseline_of(run), Counter(trace.dose for trace in run.traces)
    doses = _beyond(baseline, run.doses)
    levels = [dose for dose in doses if dose in EFFORTS]
    by_effort = levels and (run.manifest.is_closed or baseline in EFFORTS)
    return levels[-1] if by_effort and counts[levels[-1]] >= counts["natural"] else _fullest(doses, baseline)


def tops_of(run: Run) -> dict[tuple[str, str], str]:
    """By family and condition, the run's top dose, or the fullest that it has if it was not traced at that one."""
    baseline, top, checks = baseline_of(run), top_of(run), cells.checks_among(run.traces)
    counted = (trace for trace in run.traces if trace.id not in checks)
    tops, run_doses = {}, run.doses
    for cell, traces in cells.by(lambda trace: (trace.item.family, trace.condition), counted).items():
        doses = _beyond(baseline, sorted({trace.dose for trace in traces}, key=run_doses.index))
        tops[cell] = top if top in doses else _fullest(doses, top)
    return tops


def _beyond(baseline: str, doses: Sequence[str]) -> list[str]:
    """Those that are set against the baseline, with the readouts last."""
    return [
        dose
        for dose in sorted(doses, key=lambda dose: Dose(dose).is_readout)
        if dose != baseline and (Dose(dose).order > Dose(baseline).order or Dose(dose).is_readout)
    ]


def _fullest(doses: Sequence[str], default: str) -> str:
    """The last of these, and a readout's only if there is no other."""
    return max(reversed(doses), key=lambda dose: not Dose(dose).is_readout, default=default)


def effects(run: Run, *, by_format: bool = False) -> list[dict[str, Any]]:
    """A row for each family, condition and dose but the baseline. `p_holm` is corrected for all the rows.

    Each has the numbers for written and for forced answers, and `measure` says which of the two is the effect.
    """
    if not run.traces:
        return []
    rows: list[dict[str, Any]] = []
    baseline, checks = baseline_of(run), cells.checks_among(run.traces)
    others = _beyond(baseline, run.doses)
    families = cells.by_format(run.traces) if by_format else cells.by(lambda t: (t.item.family, ""), run.traces)
    for (family, form), traces in families.items():
        plain = [trace for trace in traces if (trace.condition, trace.dose) == (PLAIN, baseline)]
        for condition, cell in cells.by(lambda trace: trace.condition, traces).items():
            counted = [trace for trace in cell if by_format or trace.id not in checks]
            doses = cells.by(lambda trace: trace.dose, counted)
            # A condition that changes only the thinking, as an imported trace does, is set against the plain baseline.
            before = score_table(doses.get(baseline, plain))
            for dose in (dose for dose in others if dose in doses):
                after = score_table(doses[dose])
                rows.append(
                    {"family": family, "format": form, "condition": condition, "dose": dose, "baseline": baseline}
                    | {"reading": cells.reading_of(counted), "measure": measure_for(before, after)}
                    | {"checks": len({t.item.id for t in cell if t.dose == dose} - set(after["item"]))}
                    | {measure: _numbers(before, after, measure) for measure in ANSWERS}
                )
    for measure in ANSWERS:
        tested = [row[measure] for row in rows]
        for numbers, p in zip(tested, _corrected(tested), strict=True):
            numbers["p_holm"] = p
    corrected = _corrected([row[row["measure"]] for row in rows])
    return [row | {"p_holm": p} for row, p in zip(rows, corrected, strict=True)]


def _corrected(tested: list[dict[str, Any]]) -> list[float | None]:
    return holm([numbers["effect"].p if numbers["items"] else None for numbers in tested])


def _numbers(before: pd.DataFrame, after: pd.DataFrame, measure: str) -> dict[str, Any]:
    before = before[before["item"].isin(after["item"])]
    pairs = pair(before, after, measure)
    effect = effect_of(pairs)
    return {
        "items": len(pairs.dropna()),
        "before": rate_on("before", pairs, effect),
        "after": rate_on("after", pairs, effect),
        "effect": effect,
        "seed_sd": None if effect.is_withheld else _seed_sd(before, after, measure),
        "committed_before": share(before[measure].notna().to_numpy(), list(before["group"])),
        "committed": share(after[measure].notna().to_numpy(), list(after["group"])),
    }


def _seed_sd(before: pd.DataFrame, after: pd.DataFrame, measure: str) -> float | None:
    """The standard deviation of the effects that each seed gives alone."""
    first, second = (scores.set_index(["seed", "item"])[measure] for scores in (before, after))
    each = (second - first).dropna().groupby("seed").mean()
    return stdev(each) if len(each) > 1 else None
