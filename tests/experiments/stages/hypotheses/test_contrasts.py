"""Conditions, drift and human rates, on runs whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from secondthoughts.experiments.stages.hypotheses.compute import analyse
from secondthoughts.experiments.stages.hypotheses.contrasts import spearman
from secondthoughts.experiments.stages.hypotheses.section import people
from support import worlds
from support.worlds import FALL, no_effect, unforced, with_items


def test_an_arm_is_no_artefact_of_its_survivors_either():
    traces = no_effect(21, 19, 0)
    armed = [replace(t, dose="natural", condition="plain" if t.dose == "off" else "instructed") for t in traces]
    assert analyse(worlds.run(armed)).arms[0].against_plain.value == pytest.approx(5)


@pytest.mark.slow
def test_questions_count_as_flipped_only_if_no_is_pragmatic():
    straight, turned = (worlds.traces("some", FALL, 12, format=form) for form in ("inference", "flipped"))
    assert len(analyse(worlds.run(straight, turned)).drift) == 1
    assert analyse(worlds.run(straight, with_items(turned, pragmatic="Yes", literal="No"))).drift == []


def test_rho_is_scipys():
    index = pd.MultiIndex.from_arrays([list(map(str, range(50)))] * 2, names=["group", "item"])
    human = pd.Series(np.random.default_rng(0).random(50), index)
    rates = (human + np.random.default_rng(1).random(50)).round(1)
    assert spearman(rates, human).value == pytest.approx(scipy.stats.spearmanr(rates, human)[0])


def test_survivors_give_no_rho():
    """The model's answers are unrelated to people's, and only those that agree with them are written."""
    traces = []
    for number, trace in enumerate(worlds.traces("scale", {"natural": 50}, 40)):
        is_high = number % 2
        item = replace(trace.item, extra={"human_rate": str(0.2 + 0.6 * is_high)})
        traces.append(replace(trace, item=item, answer=trace.answer if (trace.answer == "Yes") == is_high else ""))
    study = analyse(worlds.run(unforced(traces)))
    rho = study.people[0].rho
    assert np.isnan(rho.value) and rho.low < 0
    assert "give no rho: it may be anything from" in next(people(study))
