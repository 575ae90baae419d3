"""How the reading changes with the budget: rates at each, and a mixed-effects model across them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import EFFORTS, EMPTY, OFF, Dose
from secondthoughts.experiments.stages.hypotheses.answers import GENERALISED, PARTICULARISED, Answers, effect
from secondthoughts.experiments.statistics.effects import bounded_rate, effect_of, pair
from secondthoughts.experiments.statistics.intervals import TAIL, Estimate

Row = dict[str, Any]
FLOOR, CEILING = 10, 90
FEWEST_GROUPS = 10
CONDITIONS = (PLAIN, "stop-phrase")


def dose_response(answers: Answers) -> Row | None:
    """On the items that have a budget or an effort level. None if there are none."""
    frame = answers.usual.where(condition=CONDITIONS).frame
    between = [dose for dose in set(frame["dose"]) - {answers.baseline, "natural"} if not Dose(dose).is_readout]
    if not between:
        return None
    chosen = answers.where(item=list(answers.where(dose=between).frame["item"].unique()), condition=CONDITIONS)
    doses = sorted({answers.baseline, *between, "natural"}, key=lambda dose: Dose(dose).order)
    chosen = chosen.scored_for(doses[1:])
    usual, dosed = chosen.usual, chosen.where(kind=PARTICULARISED)  # only some formats have a literal option
    levels = [dose for dose in doses if dose in EFFORTS]
    classed = usual.where(condition=PLAIN, kind=(GENERALISED, PARTICULARISED))
    return {
        "rates": [
            {"family": family, "condition": condition, "dose": dose, "rate": rate}
            | {"tokens": rows.where(dose=dose).frame["tokens"].mean(), "measure": rows.measures[family]}
            | {"left_out": int(rows.at(dose, condition)["score"].isna().sum())}
            for family, of_family in usual.each("family")
            for condition, rows in of_family.each("condition")
            for dose in doses
            if (rate := bounded_rate(rows.at(dose, condition), "score"))
        ],
        "efforts": [
            {"family": family, "lowest": levels[0], "highest": levels[-1], "change": moved}
            for family, rows in (usual.each("family") if len(levels) > 1 else ())
            if (moved := effect(rows.pairs((levels[0], PLAIN), (levels[-1], PLAIN))))
        ],
        "particularised": [
            {"dose": dose, "accuracy": accuracy, "literal_errors": _literal_errors(dosed.at(dose))}
            for dose in doses
            if (accuracy := bounded_rate(usual.where(kind=PARTICULARISED).at(dose), "score"))
        ],
        "model": _model(classed) if len(classed.frame) else None,
    }


def _literal_errors(rows: pd.DataFrame) -> Estimate | None:
    """Of the wrong answers, the share that are literal. A missing answer may have been a wrong one of either kind."""
    could_count = rows["literal_error"].notna() | (rows["score"].isna() & rows["has_literal"])
    return bounded_rate(rows[could_count], "literal_error")


def _model(answers: Answers) -> Row:
    budgets = dict.fromkeys((OFF, EMPTY), 0) | {"natural": answers.cap}
    rows = answers.frame.groupby(["kind", "group", "item", "dose"], as_index=False)["score"].mean()
    budget = pd.to_numeric(rows["dose"].map(lambda dose: budgets.get(dose, dose)), errors="coerce")
    rows = rows.assign(x=np.log2(budget.clip(upper=answers.cap) + 1)).dropna()
    rows = rows.groupby("kind").filter(
        lambda kind: kind["x"].nunique() > 2 and kind["group"].nunique() >= FEWEST_GROUPS
    )
    start = answers.where(kind=GENERALISED).rates(answers.unthinking)
    if GENERALISED not in set(rows["kind"]) or not len(start):
        return {"skipped": f"It takes {FEWEST_GROUPS} groups of generalised items, at no thinking and two budgets."}
    if _depends_on_missing_answers(answers):
        missing = f"{answers.frame['score'].isna().sum()} of {len(answers.frame)}"
        return {"skipped": f"{missing} traces have no answer, which could change the slope."}
    if not FLOOR <= start.mean() <= CEILING:
        outside = f"{start.mean():.0f}% is outside {FLOOR} to {CEILING}%"
        return {"skipped": f"This model is excluded: its rate without thinking of {outside}.", "excluded": True}
    try:
        return fit_slopes(rows)
    except np.linalg.LinAlgError:
        return {"skipped": "The answers vary too little between items for the model to be fitted."}


def _depends_on_missing_answers(answers: Answers) -> bool:
    """Whether they could change the effect of any dose on either class."""
    return any(
        effect_of(pair(rows.at(answers.baseline), rows.at(dose), "score")).widened
        for _, rows in answers.each("kind")
        for dose in set(rows.frame["dose"]) - {answers.baseline}
        if not Dose(dose).is_readout
    )


def fit_slopes(rows: pd.DataFrame) -> Row:
    """Points for a doubling of the budget. Each `group` has an intercept and a slope, and each `kind` its variances."""
    fits = {str(kind): _fit(of_kind) for kind, of_kind in rows.groupby("kind")}
    slopes = {kind: (slope, error) for kind, (slope, error, _) in fits.items()}
    if PARTICULARISED in slopes:
        (first, first_error), (second, second_error) = slopes[GENERALISED], slopes[PARTICULARISED]
        slopes["interaction"] = second - first, np.hypot(first_error, second_error)
    z, groups = norm.isf(TAIL), rows["group"].nunique()
    return {
        name: Estimate(slope, slope - z * error, slope + z * error, groups, 2 * norm.sf(abs(slope) / max(error, 1e-9)))
        for name, (slope, error) in slopes.items()
    } | {"converged": all(converged for *_, converged in fits.values())}


def _fit(rows: pd.DataFrame) -> tuple[float, float, bool]:
    from statsmodels.regression.mixed_linear_model import MixedLM  # it takes a second

    x = rows["x"].to_numpy()
    terms = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a variance of 0 is common with yes-or-no answers, and does the slopes no harm
        fit = MixedLM(rows["score"].to_numpy(), terms, rows["group"].to_numpy(), terms).fit()
        return fit.fe_params[1] / x.std(), fit.bse_fe[1] / x.std(), bool(fit.converged)
