"""How the answer changes with the budget: rates at each, and a mixed-effects model across them."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import EMPTY, NATURAL, OFF, Dose
from secondthoughts.experiments.stages.effects.answers import Answers
from secondthoughts.experiments.stages.hypotheses import result
from secondthoughts.experiments.stages.hypotheses.answers import (
    GENERALISED,
    PARTICULARISED,
    effect,
    item_rates,
    measures,
    scored,
)
from secondthoughts.experiments.statistics import Effect, Estimate
from secondthoughts.experiments.statistics.effects import bounded_rate, effect_of, pair
from secondthoughts.experiments.statistics.intervals import TAIL

FLOOR, CEILING = 10, 90
FEWEST_GROUPS = 10
CONDITIONS = (PLAIN, "stop-phrase")


def dose_response(answers: Answers, cap: int) -> result.DoseResponse | None:
    """Returns the response on the items that have a budget or an effort level. `natural` counts as the `cap`."""
    traced = answers.unwatched.usual.where(condition=CONDITIONS).frame["dose"].unique()
    if not (between := [Dose(dose) for dose in traced if dose not in (answers.baseline, NATURAL)]):
        return None
    chosen = answers.where(item=list(answers.where(dose=between).frame["item"].unique()), condition=CONDITIONS)
    doses = sorted({answers.baseline, *between, NATURAL}, key=lambda dose: dose.order)
    chosen = scored(chosen, doses[1:])
    usual, particular = chosen.usual, chosen.where(kind=PARTICULARISED)  # only some formats have a literal option
    levels = [dose for dose in doses if dose.is_effort]
    classed = usual.where(condition=PLAIN, kind=(GENERALISED, PARTICULARISED))
    return result.DoseResponse(
        rates=list(_rates(usual, doses)),
        efforts=[
            result.EffortEffect(family=family, lowest=levels[0], highest=levels[-1], change=moved)
            for family, rows in usual.each("family")
            if len(levels) > 1 and (moved := effect(rows.pairs((levels[0], PLAIN), (levels[-1], PLAIN))))
        ],
        particularised=[
            result.Accuracy(dose=dose, accuracy=accuracy, literal_errors=_literal_errors(particular.at(dose)))
            for dose in doses
            if (accuracy := bounded_rate(particular.usual.at(dose), "score"))
        ],
        model=_model(classed, cap) if len(classed.frame) else None,
    )


def _rates(answers: Answers, doses: Sequence[Dose]) -> Iterator[result.DoseRate]:
    for family, members in answers.each("family"):
        for (condition, under), dose in product(members.each("condition"), doses):
            rows = under.at(dose, condition)
            if rate := bounded_rate(rows, "score"):
                yield result.DoseRate(
                    family=family,
                    condition=condition,
                    dose=dose,
                    rate=rate,
                    tokens=rows["tokens"].mean(),
                    measure=measures(under)[family],
                    left_out=rate.left_out,
                )


def _literal_errors(rows: pd.DataFrame) -> Effect | None:
    """Returns the share of wrong answers that are literal. A missing one may have been wrong in either way."""
    could_count = rows["literal_error"].notna() | (rows["score"].isna() & rows["has_literal"])
    return bounded_rate(rows[could_count], "literal_error")


def _model(answers: Answers, cap: int) -> result.Slopes | result.NoSlopes:
    budgets: dict[str, int] = {OFF: 0, EMPTY: 0, NATURAL: cap}
    rows = answers.frame.groupby(["kind", "group", "item", "dose"], as_index=False)["score"].mean()
    budget = rows["dose"].map(lambda dose: budgets.get(dose, Dose(dose).budget)).astype(float)
    rows = rows.assign(x=np.log2(budget.clip(upper=cap) + 1)).dropna()
    rows = rows.groupby("kind").filter(
        lambda kind: kind["x"].nunique() > 2 and kind["group"].nunique() >= FEWEST_GROUPS
    )
    start = item_rates(answers.where(kind=GENERALISED).at(answers.unthinking))
    if GENERALISED not in set(rows["kind"]) or not len(start):
        needed = f"{FEWEST_GROUPS} groups of generalised items"
        return result.NoSlopes(skipped=f"It takes {needed}, at no thinking and two budgets.")
    if _depends_on_missing_answers(answers):
        missing = f"{answers.frame['score'].isna().sum()} of {len(answers.frame)}"
        return result.NoSlopes(skipped=f"{missing} traces have no answer, which could change the slope.")
    if not FLOOR <= start.mean() <= CEILING:
        outside = f"its rate without thinking of {start.mean():.0f}% is outside {FLOOR} to {CEILING}%"
        return result.NoSlopes(skipped=f"This model is excluded: {outside}.", excluded=True)
    try:
        return fit_slopes(rows)
    except np.linalg.LinAlgError:
        return result.NoSlopes(skipped="The answers vary too little between items for the model to be fitted.")


def _depends_on_missing_answers(answers: Answers) -> bool:
    """Returns whether they could change the effect of any dose on either class."""
    return any(
        effect_of(pair(rows.at(answers.baseline), rows.at(dose), "score")).widened
        for _, rows in answers.unwatched.each("kind")
        for dose in set(rows.frame["dose"]) - {answers.baseline}
    )


def fit_slopes(rows: pd.DataFrame) -> result.Slopes:
    """Fits `score` to `x`. Each `group` has an intercept and a slope, and each `kind` its own variances."""
    fits = {str(kind): _fit(of_kind) for kind, of_kind in rows.groupby("kind")}
    slopes = {kind: (slope, error) for kind, (slope, error, _) in fits.items()}
    if PARTICULARISED in slopes:
        (first, first_error), (second, second_error) = slopes[GENERALISED], slopes[PARTICULARISED]
        slopes["interaction"] = second - first, np.hypot(first_error, second_error)
    z, groups = norm.isf(TAIL), rows["group"].nunique()
    estimates = {
        name: Estimate(slope, slope - z * error, slope + z * error, groups, 2 * norm.sf(abs(slope) / max(error, 1e-9)))
        for name, (slope, error) in slopes.items()
    }
    return result.Slopes(**estimates, converged=all(converged for *_, converged in fits.values()))


def _fit(rows: pd.DataFrame) -> tuple[float, float, bool]:
    """Returns the slope, its standard error, and whether the fit converged."""
    from statsmodels.regression.mixed_linear_model import MixedLM  # it takes a second

    x = rows["x"].to_numpy()
    terms = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a variance of 0 is common with yes-or-no answers, and does the slopes no harm
        fit = MixedLM(rows["score"].to_numpy(), terms, rows["group"].to_numpy(), terms).fit()
        return fit.fe_params[1] / x.std(), fit.bse_fe[1] / x.std(), bool(fit.converged)
