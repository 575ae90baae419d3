"""The study's statistics, in simulations whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import expit

from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.experiments.stages.hypotheses import analyse
from secondthoughts.experiments.stages.hypotheses.contrasts import spearman
from secondthoughts.experiments.stages.hypotheses.dose_response import fit_slopes
from secondthoughts.experiments.stages.hypotheses.verdicts import FEWEST_GROUPS, Claim
from secondthoughts.experiments.statistics import intervals
from support import synthetic, worlds


def clustered(random, groups, each=4):
    """Paired yes-or-no answers. Groups differ in their level, and in how far thinking moves them."""
    level, shift = (np.repeat(random.normal(*moments, groups), each) for moments in ((0.8, 1.5), (-1.5, 1.5)))
    before, after = (100.0 * (random.random(len(level)) < expit(logit)) for logit in (level, level + shift))
    return after - before, np.repeat(np.arange(groups), each).astype(str).tolist()


def coverage(estimate, truth, simulations=1000):
    random = np.random.default_rng(0)
    covers = [(one := estimate(random)).low <= truth <= one.high for _ in range(simulations)]
    return 100 * float(np.mean(covers))  # a test process cannot send a numpy number to its parent


@pytest.mark.parametrize("groups", [40, 100])
def test_intervals_cover_a_clustered_effect(groups, record_property):
    truth = clustered(np.random.default_rng(1), 400_000, 1)[0].mean()
    covered = coverage(lambda random: intervals.change(*clustered(random, groups)), truth)
    record_property("coverage", covered)
    assert 93 <= covered <= 97


def test_intervals_cover_a_gap_and_would_not_if_groups_were_ignored(record_property):
    covered = coverage(lambda random: intervals.gap(*clustered(random, 40), *clustered(random, 40)), 0)
    record_property("coverage", covered)
    assert 93 <= covered <= 97

    def ignoring(random):
        return intervals.mean(clustered(random, 10, 10)[0], list(map(str, range(100))))

    assert coverage(ignoring, clustered(np.random.default_rng(1), 400_000, 1)[0].mean(), 100) < 85


@pytest.mark.parametrize("each", [1, 4])
def test_verdicts_on_the_fewest_groups_are_seldom_wrong(each, record_property):
    def share_of(outcome, estimate, size):
        random = np.random.default_rng(0)
        claims = [Claim("It falls", estimate(random), -1, size) for _ in range(1000)]
        return sum(claim.outcome(claim.p_zero, claim.p_size) == outcome for claim in claims) / 10

    def groups(random):
        return clustered(random, FEWEST_GROUPS, each)

    def unchanged(random):
        points, names = groups(random)
        return intervals.change(points * np.repeat(random.choice([-1, 1], FEWEST_GROUPS), each), names)

    truth = clustered(np.random.default_rng(1), 400_000, 1)[0].mean()
    wrong = {
        "change holds": share_of("holds", unchanged, 5),
        "gap holds": share_of("holds", lambda random: intervals.gap(*groups(random), *groups(random)), 10),
        "refuted": share_of("refuted", lambda random: intervals.change(*groups(random)), -truth),
    }
    record_property("wrong", wrong)
    record_property("coverage", coverage(lambda random: intervals.change(*groups(random)), truth))
    assert max(wrong.values()) <= 5


def test_the_mixed_model_recovers_planted_slopes():
    random, rows = np.random.default_rng(0), []
    for kind, start, slope in (("generalised", 0.7, -0.03), ("particularised", 0.5, 0.015)):
        for group in range(150):
            own = start + random.uniform(-0.15, 0.15), slope + random.uniform(-0.008, 0.008)
            for x in np.log2(np.array([0, 128, 512, 1024, 8192]) + 1):
                rows.append((kind, f"{kind}-{group}", x, 100 * random.binomial(3, own[0] + own[1] * x) / 3))
    fit = fit_slopes(pd.DataFrame(rows, columns=["kind", "group", "x", "score"]))
    for name, truth in {"generalised": -3, "particularised": 1.5, "interaction": 4.5}.items():
        assert fit[name].low < truth < fit[name].high < fit[name].low + 1.5


@pytest.mark.parametrize(("start", "excluded"), [(95, True), (5, True), (80, False)])
def test_a_model_at_the_floor_or_ceiling_is_excluded(start, excluded):
    run = worlds.run(worlds.traces("some", {"off": start, "128": 50, "natural": 20}, 40))
    response = analyse(run)["dose_response"]
    assert [row["rate"].value for row in response["rates"]] == [start, 50, 20]
    assert response["model"].get("excluded", False) == excluded
    if not excluded:  # in a balanced design the fixed slope is that of least squares
        slope = np.polyfit(np.log2([1, 129, 8193]), [80, 50, 20], 1)[0]
        assert response["model"]["generalised"].value == pytest.approx(slope)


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
        for dose, own in answers.items()
        for item, answer in zip(items, own, strict=True)
    ]
    rows = analyse(worlds.run(traces))["dose_response"]["particularised"]
    assert [(row["accuracy"].value, row["literal_errors"].value) for row in rows] == [(60, 75), (80, 0)]


def test_rho_is_scipys_and_holm_steps_down():
    index = pd.MultiIndex.from_arrays([list(map(str, range(50)))] * 2, names=["group", "item"])
    human = pd.Series(np.random.default_rng(0).random(50), index)
    rates = (human + np.random.default_rng(1).random(50)).round(1)
    assert spearman(rates, human).value == pytest.approx(scipy.stats.spearmanr(rates, human)[0])
    assert intervals.holm([0.01, None, 0.04, 0.03]) == [0.03, None, 0.06, 0.06]


def test_an_effect_has_its_spread_over_seeds_and_its_commit_rate():
    seeds = [worlds.traces("some", {"off": 100, "natural": rate}, 20) for rate in (20, 40, 90)]
    traces = [replace(trace, seed=seed) for seed, own in enumerate(seeds) for trace in own]
    (row,) = effects(worlds.run(traces))
    assert (row["written"]["effect"].value, row["written"]["seed_sd"]) == pytest.approx(
        (-50, np.std([20, 40, 90], ddof=1))
    )
    (row,) = effects(worlds.run([replace(t, answer="") if t.seed and t.dose == "natural" else t for t in traces]))
    assert (row["written"]["committed"].value, row[row["measure"]]["effect"].value) == pytest.approx((100 / 3, -50))


def test_other_formats_and_wordings_stand_apart_and_change_no_finding():
    def put(form, rate, family="some", wording="1"):
        return worlds.traces(family, {"off": 50, "natural": rate}, 20, public=True, format=form, wording=wording)

    run = worlds.run(
        put("flipped", 90),
        put("inference", 0, wording="2"),
        put("inference", 20),
        put("no-utterance", 30, "some-unsaid"),
    )
    by_format = {row["format"]: row["written"]["effect"].value for row in effects(run, by_format=True)}
    assert by_format == {"flipped": 40, "inference, wording 2": -50, "inference": -30, "no-utterance": -20}
    (drift,) = (study := analyse(run))["drift"]
    assert study["families"][0]["effect"].value == effects(run)[0]["written"]["effect"].value == -30
    assert [drift[name].value for name in ("flipped", "no_utterance", "beyond")] == [40, -20, -10]


def test_accuracy_by_dose_is_of_the_same_items_at_each():
    budgeted = worlds.traces("ludwig", dict.fromkeys(("off", "128", "natural"), 50), 10)
    study = analyse(worlds.run(budgeted, worlds.traces("circa", {"off": 100, "natural": 100}, 30)))
    assert [row["accuracy"].value for row in study["dose_response"]["particularised"]] == [50, 50, 50]


def test_efforts_are_set_lowest_against_highest_and_lose_no_family():
    levels = worlds.traces("some", {"low": 80, "high": 20, "natural": 50}, 10)
    assert analyse(worlds.run(levels))["top"] == "high"
    study = analyse(worlds.run(levels, worlds.traces("or", {"low": 80, "natural": 60}, 10)))
    assert [row["effect"].value for row in study["families"]] == [-30, -20]
    assert study["dose_response"]["efforts"][0]["change"].value == -60


def test_forced_answers_count_where_the_baseline_wrote_none():
    own = [replace(t, answer="") if t.dose == "off" else t for t in worlds.traces("or", {"off": 80, "natural": 60}, 10)]
    assert ((study := analyse(worlds.run(own)))["measure"], study["families"][0]["effect"].value) == ("forced", -20)
