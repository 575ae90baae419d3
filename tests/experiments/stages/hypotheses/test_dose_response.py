"""Rates by budget and their slope, on runs whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.experiments.stages.hypotheses.compute import analyse
from secondthoughts.experiments.stages.hypotheses.dose_response import fit_slopes
from secondthoughts.experiments.stages.hypotheses.figures import budgets
from secondthoughts.experiments.stages.hypotheses.result import NoSlopes
from secondthoughts.experiments.stages.hypotheses.section import dose_response
from support import synthetic, worlds
from support.tiers import first_is_quick
from support.worlds import unforced


@pytest.mark.slow
def test_the_mixed_model_recovers_planted_slopes():
    random, rows = np.random.default_rng(0), []
    for kind, start, slope in (("generalised", 0.7, -0.03), ("particularised", 0.5, 0.015)):
        for group in range(150):
            line = start + random.uniform(-0.15, 0.15), slope + random.uniform(-0.008, 0.008)
            for x in np.log2(np.array([0, 128, 512, 1024, 8192]) + 1):
                rows.append((kind, f"{kind}-{group}", x, 100 * random.binomial(3, line[0] + line[1] * x) / 3))
    fit = fit_slopes(pd.DataFrame(rows, columns=["kind", "group", "x", "score"]))
    for name, truth in {"generalised": -3, "particularised": 1.5, "interaction": 4.5}.items():
        slope = getattr(fit, name)
        assert slope.low < truth < slope.high < slope.low + 1.5


@pytest.mark.parametrize(("start", "excluded"), first_is_quick([(80, False), (95, True), (5, True)]))
def test_a_model_at_the_floor_or_ceiling_is_excluded(start, excluded):
    run = worlds.run(worlds.traces("some", {"off": start, "128": 50, "natural": 20}, 40))
    response = analyse(run).dose_response
    assert [row.rate.value for row in response.rates] == [start, 50, 20]
    assert (isinstance(response.model, NoSlopes) and response.model.excluded) == excluded
    if not excluded:  # in a balanced design the fixed slope is that of least squares
        slope = np.polyfit(np.log2([1, 129, 8193]), [80, 50, 20], 1)[0]
        assert response.model.generalised.value == pytest.approx(slope)


@pytest.mark.slow
def test_literal_errors_are_a_share_of_the_errors():
    items = [
        synthetic.item(n, family="ludwig", options=["Yes", "No", "Neither"], literal="Neither", correct="Yes")
        for n in range(10)
    ]
    answers = {"off": ["Yes"] * 6 + ["Neither"] * 3 + ["No"], "128": ["Yes"] * 8 + ["No"] * 2}
    traces = [
        replace(
            synthetic.trace(synthetic.item(0), [1], dose=dose),
            item=item,
            answer=answer,
            option_logprobs=np.ones((1, 3)),
        )
        for dose, given in answers.items()
        for item, answer in zip(items, given, strict=True)
    ]
    rows = analyse(worlds.run(traces)).dose_response.particularised
    assert [(row.accuracy.value, row.literal_errors.value) for row in rows] == [(60, 75), (80, 0)]


@pytest.mark.slow
def test_accuracy_by_dose_is_of_the_same_items_at_each():
    budgeted = worlds.traces("ludwig", dict.fromkeys(("off", "128", "natural"), 50), 10)
    study = analyse(worlds.run(budgeted, worlds.traces("circa", {"off": 100, "natural": 100}, 30)))
    assert [row.accuracy.value for row in study.dose_response.particularised] == [50, 50, 50]


@pytest.mark.slow
def test_efforts_are_set_lowest_against_highest_and_lose_no_family():
    levels = worlds.traces("some", {"low": 80, "high": 20, "natural": 50}, 10)
    assert analyse(worlds.run(levels)).top == "high"
    study = analyse(worlds.run(levels, worlds.traces("or", {"low": 80, "natural": 60}, 10)))
    assert [row.effect.value for row in study.families] == [-30, -20]
    assert study.dose_response.efforts[0].change.value == -60


@pytest.mark.slow
def test_a_slope_is_no_artefact_of_one_budgets_survivors():
    level = worlds.traces("some", {"off": 50, "128": 50, "512": 50, "natural": 50}, 40)
    traces = [replace(t, answer="") if t.dose == "512" and t.answer == "Yes" else t for t in level]
    response = analyse(worlds.run(traces)).dose_response
    assert [row.rate.value for row in response.rates] == [50] * 4
    assert "Forced answers count for some" in " ".join(dose_response(response))
    said = " ".join(dose_response(analyse(worlds.run(unforced(traces))).dose_response))
    assert "No dose-response model was fitted. 20 of 160 traces have no answer" in said
    assert "leave out 20 traces with a budget of 512" in said


@pytest.mark.slow
@pytest.mark.parametrize("family", ["some", "ludwig"])
def test_survivors_give_a_dose_no_rate(family):
    level = worlds.traces(family, {"off": 50, "128": 50, "natural": 50}, 24)
    lost = [replace(t, answer="") if t.dose == "natural" and t.answer == "No" else t for t in level]
    run = worlds.run(unforced(lost))
    study = analyse(run)
    response = study.dose_response
    np.testing.assert_array_equal([row.rate.value for row in response.rates], [50, 50, np.nan])
    assert response.rates[-1].rate.low < 50
    np.testing.assert_array_equal(budgets(run, study).axes[0].lines[0].get_ydata(), [50, 50, np.nan])
    assert "has only a bar" in " ".join(dose_response(response))
    if family == "ludwig":
        last = response.particularised[-1]
        assert np.isnan([last.accuracy.value, last.literal_errors.value]).all()
