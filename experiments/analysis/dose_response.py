"""How the reading changes with the budget: rates at each, and a mixed-effects model across them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.run import dose_order
from secondthoughts.activations.trace import WITHOUT_THINKING, is_readout
from secondthoughts.experiments.analysis.answers import GENERALISED, PARTICULARISED, Answers, level
from secondthoughts.experiments.intervals import Estimate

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
    own = answers.where(item=list(frame["item"][frame["dose"].isin(between)].unique()), condition=CONDITIONS)
    doses = sorted({answers.baseline, *between, "natural"}, key=dose_order)
    return {
        "rates": [
            {"family": family, "condition": condition, "dose": dose, "rate": rate}
            | {"tokens": rows.where(dose=dose).frame["tokens"].mean()}
            for family, of_family in own.each("family")
            for condition, rows in of_family.each("condition")
            for dose in doses
            if (rate := level(rows.rates(dose, condition)))
        ],
        "particularised": [
            {"dose": dose, "accuracy": accuracy, "literal_errors": level(rows.rates(dose, column="literal_error"))}
            for rows in [answers.where(kind=PARTICULARISED)]
            for dose in doses
            if (accuracy := level(rows.usual.rates(dose)))
        ],
        "model": _model(own.where(condition=PLAIN, kind=(GENERALISED, PARTICULARISED))),
    }


def _model(answers: Answers) -> Row:
    budgets = dict.fromkeys(WITHOUT_THINKING, 0) | {"natural": answers.cap}
    rows = answers.frame.groupby(["kind", "group", "item", "dose"], as_index=False)["score"].mean()
    budget = pd.to_numeric(rows["dose"].map(lambda dose: budgets.get(dose, dose)), errors="coerce")
    rows = rows.assign(x=np.log2(budget.clip(upper=answers.cap) + 1)).dropna()
    start = answers.where(kind=GENERALISED).rates(answers.baseline)
    if rows["x"].nunique() < 3 or rows["group"].nunique() < FEWEST_GROUPS or not len(start):
        return {"skipped": f"It takes three budgets, and {FEWEST_GROUPS} groups with generalised items among them."}
    if not FLOOR <= start.mean() <= CEILING:
        outside = f"{start.mean():.0f}% is outside {FLOOR} to {CEILING}%"
        return {"skipped": f"This model is excluded: its rate without thinking of {outside}.", "excluded": True}
    try:
        return fit_slopes(rows)
    except np.linalg.LinAlgError:
        return {"skipped": "The answers vary too little between items for the model to be fitted."}


def fit_slopes(rows: pd.DataFrame) -> Row:
    """Points for a doubling of the budget, by `kind`. Each `group` has an intercept and a slope of its own."""
    from statsmodels.regression.mixed_linear_model import MixedLM  # it takes a second

    x, other = rows["x"].to_numpy() - rows["x"].mean(), (rows["kind"] == PARTICULARISED).to_numpy(float)
    fixed = np.column_stack([np.ones(len(x)), x, *([other, other * x] if other.any() else [])])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a variance of 0 is common with yes-or-no answers, and does the slopes no harm
        fit = MixedLM(rows["score"].to_numpy(), fixed, rows["group"].to_numpy(), fixed[:, :2] / [1, x.std()]).fit()

    def estimate(*weights: int) -> Estimate:
        test = fit.t_test(np.array([weights[: fixed.shape[1]]]))
        return Estimate(test.effect.item(), *test.conf_int()[0], rows["group"].nunique(), test.pvalue.item())

    both = {PARTICULARISED: estimate(0, 1, 0, 1), "interaction": estimate(0, 0, 0, 1)} if other.any() else {}
    return {GENERALISED: estimate(0, 1, 0, 0), **both, "converged": bool(fit.converged)}
