"""Each verdict rule, on data that support it and on data that do not."""

from dataclasses import replace

import pytest

from secondthoughts.experiments.stages.hypotheses import claims, lineages
from secondthoughts.experiments.stages.hypotheses.answers import study_answers
from secondthoughts.experiments.stages.hypotheses.compute import analyse
from secondthoughts.experiments.stages.hypotheses.verdicts import Claim, Hypothesis, judge
from secondthoughts.experiments.statistics import Estimate
from support import worlds
from support.tiers import first_is_quick
from support.worlds import traces

FALL, RISE = {"off": 90, "natural": 30}, {"off": 30, "natural": 90}


def under(condition, rates):
    return {f"{condition}/{dose}": rate for dose, rate in rates.items()}


def knowing(partial_after):
    full = traces("knowledge", {"off": 90, "natural": 90}, variety="full")
    return full + traces("knowledge", {"off": 20, "natural": partial_after}, variety="partial")


def framed(context_under_truth):
    context = under("truth", context_under_truth) | under("meaning", RISE)
    return traces("some", FALL | under("truth", FALL)) + traces("ludwig", RISE | context)


def scales(human):
    made = traces("scale", {"off": 50, "natural": 50})
    return [replace(t, item=replace(t.item, extra={"human_rate": str(human(n // 2))})) for n, t in enumerate(made)]


def seeded(intent, natural=10):
    return traces(
        "some", {"off": 90, "natural": natural, "seeded-intent/natural": intent, "seeded-neutral/natural": 10}
    )


def marked(where):
    """Every trace states the pragmatic reading, and those that end on the literal answer go on to cancel it."""

    def thinking(trace):
        opening = "Technically" if where(trace) else "Well"
        then = "some means at least one, possibly all." if trace.answer == "No" else "let's see."
        return replace(trace, tokens=["So some implies that not all are ripe.", f" {opening},", *[""] * 9, f" {then}"])

    return [thinking(trace) if trace.tokens else trace for trace in traces("some", FALL, 100)]


WORLDS = {
    "H1 effort": (lambda: traces("modal", RISE), lambda: traces("modal", FALL)),
    "H1 cancel": (lambda: traces("modal", FALL), lambda: traces("modal", RISE)),
    "H1 cancel, some and or": (lambda: traces("or", FALL), lambda: traces("or", RISE) + traces("modal", FALL, 200)),
    "H2": (lambda: traces("or", FALL) + traces("circa", RISE), lambda: traces("or", FALL) + traces("circa", FALL)),
    "H2b": (lambda: knowing(70), lambda: knowing(20)),
    "H2c": (lambda: framed(FALL), lambda: framed(RISE)),
    "H4": (lambda: traces("or", FALL | {"load/off": 40}), lambda: traces("or", RISE | {"load/off": 60})),
    "H5": (lambda: scales(lambda n: 1 - n / 60), lambda: scales(lambda n: n / 60)),
    "H6": (lambda: seeded(85), lambda: seeded(15)),
    "H7": (lambda: marked(lambda trace: trace.answer == "No"), lambda: marked(lambda trace: trace.answer == "Yes")),
}


def verdicts(world):
    return {row.id: row.verdict for row in analyse(worlds.run(world)).hypotheses}


@pytest.mark.parametrize("name", first_is_quick(WORLDS))
def test_a_rule_for_one_model_goes_both_ways(name):
    assert [verdicts(world())[name] for world in WORLDS[name]] == ["supported", "contradicted"]


@pytest.mark.slow
def test_what_is_missing_is_not_run_and_what_is_small_is_inconclusive():
    found = verdicts(traces("some", {"off": 60, "natural": 50}, 20))
    assert (found["H1 cancel"], found["H2"], found["H5"], found["H3"]) == ("inconclusive", *["not run"] * 3)
    assert verdicts(traces("some", {"off": 100, "natural": 0}, 9))["H1 cancel"] == "inconclusive"
    assert verdicts(seeded(15, natural=90))["H6"] == "inconclusive"  # there is no shift to restore
    assert verdicts(traces("arithmetic", RISE)) == {}
    assert verdicts([replace(trace, answer="Yes") for trace in scales(lambda n: n / 60)])["H5"] == "inconclusive"
    assert verdicts(traces("or", {"natural": 90, "load/natural": 10})) == {}  # H4 is about no thinking


@pytest.mark.slow
def test_one_refuted_claim_is_enough():
    assert verdicts(traces("some", RISE))["H2"] == "contradicted"


def test_a_claim_that_is_barely_significant_does_not_survive_the_correction():
    barely = Hypothesis("a", "", "", [Claim("", Estimate(11, 1, 21, 200), 1)])
    nothing = Hypothesis("b", "", "", [Claim("", Estimate(0, -20, 20, 200), 1)] * 3)
    assert [judge(table)[0].verdict for table in ([barely], [barely, nothing])] == ["supported", "inconclusive"]


def model(rates, **lineage):
    run = worlds.run(traces("some", rates), **lineage)
    return lineages.Model("", run.manifest.lineage, study_answers(run))


def across(models, name):
    return next(row.verdict for row in judge(claims.across_models(models)) if row.id == name)


def test_the_rule_for_size_goes_both_ways():
    small = model(FALL, parameters=8e9)
    found = [across([small, model(rates, parameters=33e9)], "H1b") for rates in (RISE, FALL)]
    assert [*found, across([small], "H1b")] == ["supported", "contradicted", "not run"]


@pytest.mark.parametrize(("rates", "verdict"), [((90, 85, 85, 30), "supported"), ((90, 40, 40, 40), "contradicted")])
def test_the_rule_for_training_goes_both_ways(rates, verdict):
    stages = zip(("base", "SFT", "DPO", "RL"), rates, strict=True)
    assert across([model({"few-shot/off": rate}, stage=stage) for stage, rate in stages][::-1], "H3") == verdict


def test_the_literal_rate_is_ranked_against_the_step_of_rl():
    steps = [model({"few-shot/off": rate}, stage="RL", step=step) for step, rate in {300: 20, 0: 80, 100: 50}.items()]
    assert next(lineages.training(steps)).rl_steps.rho == 1
