"""How the reading changes with the budget: rates at each, and a mixed-effects model across them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.doses import EFFORTS, WITHOUT_THINKING, dose_order, is_readout
from secondthoughts.experiments.analysis.answers import GENERALISED, PARTICULARISED, Answers, change, level
from secondthoughts.experiments.intervals import TAIL, Estimate

Row = dict[str, Any]
FLOOR, CEILING = 10, 90
FEWEST_GROUPS = 10
CONDITIONS = (PLAIN, "stop-phrase")


def dose_response(answers: Answers) -> Row | None:
    """On the items that have a budget or an effort level. None if there are none."""
    frame = answers.usual.where(condition=CONDITIONS).frame
    between = [dose for dose in set(frame["dose"]) - {answers.baseline, "natural"} if not is_readout(dose)]
    if not between:
        return None
    chosen = answers.where(item=list(answers.where(dose=between).frame["item"].unique()), condition=CONDITIONS)
    own, dosed = chosen.usual, chosen.where(kind=PARTICULARISED)  # only some formats have a literal option
    doses = sorted({answers.baseline, *between, "natural"}, key=dose_order)
    levels = [dose for dose in doses if dose in EFFORTS]
    classed = own.where(condition=PLAIN, kind=(GENERALISED, PARTICULARISED))
    return {
        "rates": [
            {"family": family, "condition": condition, "dose": dose, "rate": rate}
            | {"tokens": rows.where(dose=dose).frame["tokens"].mean()}
            for family, of_family in own.each("family")
            for condition, rows in of_family.each("condition")
            for dose in doses
            if (rate := level(rows.rates(dose, condition)))
        ],
        "efforts": [
            {"family": family, "lowest": levels[0], "highest": levels[-1], "change": moved}
            for family, rows in (own.each("family") if len(levels) > 1 else ())
            if (moved := change(rows.rates(levels[-1]) - rows.rates(levels[0])))
        ],
        "particularised": [
            {"dose": dose, "accuracy": accuracy, "literal_errors": level(dosed.rates(dose, column="literal_error"))}
            for dose in doses
            if (accuracy := level(own.where(kind=PARTICULARISED).rates(dose)))
        ],
        "model": _model(classed) if len(classed.frame) else None,
    }


def _model(answers: Answers) -> Row:
    budgets = dict.fromkeys(WITHOUT_THINKING, 0) | {"natural": answers.cap}
    rows = answers.frame.groupby(["kind", "group", "item", "dose"], as_index=False)["score"].mean()
    budget = pd.to_numeric(rows["dose"].map(lambda dose: budgets.get(dose, dose)), errors="coerce")
    rows = rows.assign(x=np.log2(budget.clip(upper=answers.cap) + 1)).dropna()
    rows = rows.groupby("kind").filter(lambda own: own["x"].nunique() > 2 and own["group"].nunique() >= FEWEST_GROUPS)
    start = answers.where(kind=GENERALISED).rates(answers.unthinking)
    if GENERALISED not in set(rows["kind"]) or not len(start):
        return {"skipped": f"It takes {FEWEST_GROUPS} groups of generalised items, at no thinking and two budgets."}
    if not FLOOR <= start.mean() <= CEILING:
        outside = f"{start.mean():.0f}% is outside {FLOOR} to {CEILING}%"
        return {"skipped": f"This model is excluded: its rate without thinking of {outside}.", "excluded": True}
    try:
        return fit_slopes(rows)
    except np.linalg.LinAlgError:
        return {"skipped": "The answers vary too little between items for the model to be fitted."}


def fit_slopes(rows: pd.DataFrame) -> Row:
    """Points for a doubling of the budget. Each `group` has an intercept and a slope, and each `kind` its variances."""
    fits = {str(kind): _fit(own) for kind, own in rows.groupby("kind")}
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
