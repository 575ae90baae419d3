"""The thinking effect: how a dose changes the share of pragmatic or correct answers, paired by item."""

from collections.abc import Iterator
from statistics import stdev

import pandas as pd

from secondthoughts.activations import Run
from secondthoughts.experiments.stages.effects.answers import Answers, answers_of
from secondthoughts.experiments.stages.effects.result import DoseEffect, EffectsResult, PairedAnswers
from secondthoughts.experiments.statistics import holm, share
from secondthoughts.experiments.statistics.effects import Measure, effect_of, measure_for, pair, rate_on


def effects(run: Run) -> EffectsResult:
    """Returns the effects on each family, and on each of its formats."""
    answers = answers_of(run)
    by_format = [row for row in dose_effects(answers, by_format=True) if row.format]
    return EffectsResult(effects=dose_effects(answers), effects_by_format=by_format).rounded()


def dose_effects(answers: Answers, *, by_format: bool = False) -> list[DoseEffect]:
    """Returns a row for each family, condition and dose but the baseline. Holm's correction is over all of them."""
    rows = list(_uncorrected(answers, by_format))
    written = _corrected([row.written for row in rows])
    forced = _corrected([row.forced for row in rows])
    counted = _corrected([row.counted for row in rows])
    return [row.but(written=written[at], forced=forced[at], p_holm=counted[at].p_holm) for at, row in enumerate(rows)]


def _corrected(tested: list[PairedAnswers]) -> list[PairedAnswers]:
    p_values = holm([paired.effect.p if paired.items else None for paired in tested])
    return [paired.but(p_holm=p) for paired, p in zip(tested, p_values, strict=True)]


def _uncorrected(answers: Answers, by_format: bool) -> Iterator[DoseEffect]:
    for (family, *form), cell in answers.each(["family", "asked"] if by_format else ["family"]):
        for condition, rows in cell.each("condition"):
            counted = rows if by_format else rows.usual
            before = counted.at(answers.baseline, condition)
            if before.empty:  # the condition changes only the thinking, as an imported trace does
                before = cell.at(answers.baseline)
            for dose in answers.doses:
                if (after := counted.at(dose, condition)).empty:
                    continue
                yield DoseEffect(
                    family=family,
                    format=form[0] if by_format else "",
                    condition=condition,
                    dose=dose,
                    baseline=answers.baseline,
                    reading=" or ".join(sorted(set(counted.frame["reading"]), reverse=True)),
                    measure=measure_for(before, after),
                    checks=len(set(rows.at(dose, condition)["item"]) - set(after["item"])),
                    written=_paired_answers(before, after, "written"),
                    forced=_paired_answers(before, after, "forced"),
                    p_holm=None,
                )


def _paired_answers(before: pd.DataFrame, after: pd.DataFrame, measure: Measure) -> PairedAnswers:
    before = before[before["item"].isin(after["item"])]
    pairs = pair(before, after, measure)
    effect = effect_of(pairs)
    first, second = (scores.set_index(["seed", "item"])[measure] for scores in (before, after))
    by_seed = (second - first).dropna().groupby("seed").mean()
    return PairedAnswers(
        items=len(pairs.dropna()),
        before=rate_on("before", pairs, effect),
        after=rate_on("after", pairs, effect),
        effect=effect,
        seed_sd=stdev(by_seed) if len(by_seed) > 1 and not effect.is_withheld else None,
        committed_before=share(before[measure].notna().to_numpy(), list(before["group"])),
        committed=share(after[measure].notna().to_numpy(), list(after["group"])),
        p_holm=None,
    )
