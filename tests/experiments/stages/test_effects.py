"""A family has one effect, which counts all of a user's items and does not depend on which traces have an answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.report import report
from secondthoughts.experiments.report.overview import cautions, overview
from secondthoughts.experiments.stages.cells import by_format
from secondthoughts.experiments.stages.effects import section
from secondthoughts.experiments.stages.effects.answers import answers_of
from secondthoughts.experiments.stages.effects.compute import dose_effects, effects
from secondthoughts.experiments.stages.effects.section import EFFECTS
from secondthoughts.experiments.stages.hypotheses.compute import analyse
from support import synthetic, worlds
from support.tiers import first_is_quick
from support.worlds import FALL, RISE, capped, findings, no_effect, unforced, with_items, with_own_groups


def test_forced_answers_lead_when_the_cap_leaves_few_written_ones():
    before = [synthetic.trace(synthetic.item(n), [4], dose="off") for n in range(12)]
    after = [synthetic.trace(off.item, synthetic.step(9), answer="", ending="cap") for off in before[1:]]
    after.append(synthetic.trace(before[0].item, synthetic.step(99)))
    (sentence,) = findings(EFFECTS, worlds.run(before, after))
    assert "of forced answers" in sentence
    assert "over 12 items, a fall" in sentence


def test_an_effect_counts_only_answers_that_commit():
    items = [synthetic.item(number) for number in range(4)]
    before = [synthetic.trace(item, [4], dose="off") for item in items]
    after = [synthetic.trace(item, synthetic.step(at)) for item, at in zip(items, (9, 99, 99, 9), strict=True)]
    after[3] = replace(after[3], answer="", ending="cap")
    run = worlds.run(before, after)
    (row,) = effects(run).effects
    assert (row.written.items, row.measure) == (3, "forced") and np.isnan(row.written.effect.value)
    assert (row.forced.items, row.forced.effect.value) == (4, -50)
    assert "1 of 4 traces hit the cap" in next(cautions(overview(run)))


@pytest.mark.slow
def test_an_effect_has_its_spread_over_seeds_and_its_commit_rate():
    seeds = [worlds.traces("some", {"off": 100, "natural": rate}, 20) for rate in (20, 40, 90)]
    traces = [replace(trace, seed=seed) for seed, part in enumerate(seeds) for trace in part]
    (row,) = effects(worlds.run(traces)).effects
    assert (row.written.effect.value, row.written.seed_sd) == pytest.approx((-50, np.std([20, 40, 90], ddof=1)))
    (row,) = effects(
        worlds.run([replace(t, answer="") if t.seed and t.dose == "natural" else t for t in traces])
    ).effects
    assert (row.written.committed.value, row.counted.effect.value) == pytest.approx((100 / 3, -50))


@pytest.mark.parametrize("column", first_is_quick(["wording", "format", "class", "variety", "labels", "study"]))
@pytest.mark.parametrize(
    ("first", "second"), first_is_quick([("1", "2"), ("formal", "casual"), ("inference", "other")])
)
def test_a_users_column_takes_no_item_from_a_result(column, first, second):
    parts = worlds.traces("some", FALL, 6, **{column: first}), worlds.traces("some", RISE, 18, **{column: second})
    run = worlds.run(*parts)
    study = analyse(run)
    assert dose_effects(answers_of(run))[0].written.effect.value == study.families[0].effect.value == 50
    assert study.hypotheses[0].claims[0].estimate.value == 50


def test_a_users_format_splits_items_that_have_only_a_correct_answer():
    parts = worlds.traces("control", FALL, 2, format="choice"), worlds.traces("control", RISE, 2, format="cloze")
    run = worlds.run(*(with_items(part, pragmatic=None, literal=None, correct="Yes") for part in parts))
    assert [row.format for row in effects(run).effects_by_format] == ["choice", "cloze"]
    controls = [replace(parts[0][0], item=item) for item in load_items("builtin") if item.family == "control"]
    assert list(by_format(controls)) == [("control", "")]


@pytest.mark.slow
def test_other_formats_and_wordings_stand_apart_and_change_no_finding():
    def put(form, rate, family="some", wording="1"):
        return worlds.traces(family, {"off": 50, "natural": rate}, 20, public=True, format=form, wording=wording)

    run = worlds.run(
        put("flipped", 90),
        put("inference", 0, wording="2"),
        put("inference", 20),
        put("no-utterance", 30, "some-unsaid"),
    )
    found = effects(run)
    by_format = {row.format: row.written.effect.value for row in found.effects_by_format}
    assert by_format == {"flipped": 40, "inference, wording 2": -50, "inference": -30, "no-utterance": -20}
    (drift,) = (study := analyse(run)).drift
    assert study.families[0].effect.value == found.effects[0].written.effect.value == -30
    assert [drift.flipped.value, drift.no_utterance.value, drift.beyond.value] == [40, -20, -10]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(21, 19, 0), (12, 12, 140)])
def test_survivors_make_no_effect(sizes):
    run = worlds.run(no_effect(*sizes))
    found, study = effects(run), analyse(run)
    (sentence,) = EFFECTS.sentences(run, found)
    assert "of forced answers" in sentence and "no clear change" in sentence
    assert f"{sizes[1]} of {2 * sum(sizes)} traces have no written one" in sentence
    assert found.effects[0].written.effect.low < 0
    assert study.families[0].effect.value == pytest.approx(100 * (sizes[0] - sizes[1]) / sum(sizes))
    assert study.hypotheses[0].verdict != "supported"


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_without_forced_answers_the_interval_covers_whatever_the_rest_might_say(command, tmp_path):
    run = synthetic.run(tmp_path / "run", unforced(no_effect(20, 20, 0)))
    summary = report(run)
    (sentence,) = summary.findings("effects")
    assert "too many traces left out for a verdict" in sentence and "20 of 80 traces have no answer" in sentence
    assert "100" not in sentence
    claim = summary.results["hypotheses"].hypotheses[0].claims[0]
    assert claim.outcome == "open" and claim.estimate.low < 0
    figure = section.effects(run, summary.results["effects"])
    assert figure.axes[0].get_yticklabels()[0].get_text() == "some, 20 left out"
    command("compare", "run", "--out", "both")
    for folder in ("run", "both"):
        row = pd.read_csv(f"{folder}/effects.csv").iloc[0]
        assert row[["effect", "before", "after"]].isna().all() and row["low"] < 0 < 50 < row["high"]
        assert (row["left_out"], row["traces"]) == (20, 80)


@pytest.mark.slow
def test_a_few_missing_answers_leave_a_clear_effect_as_it_is():
    answered = worlds.traces("some", {"off": 70, "natural": 32}, 93)
    missing = capped(with_own_groups(worlds.traces("some", {"off": 70, "natural": 0}, 7, note="long")))
    run = worlds.run(answered, missing)
    alone, effect = effects(worlds.run(answered)).effects[0].written.effect, analyse(run).families[0].effect
    assert (effect.value, effect.low, effect.high, effect.p) == (alone.value, alone.low, alone.high, alone.p)
    (sentence,) = findings(EFFECTS, run)
    assert "of written answers" in sentence and "over 93 items, a fall. That leaves out 7 of 200 traces" in sentence


@pytest.mark.slow
def test_of_many_rows_the_report_tells_the_dose_that_compare_takes():
    run = worlds.run(*(worlds.traces(family, {"low": 80, "high": 20, "natural": 50}, 10) for family in "abcdefg"))
    assert all("20% with high effort" in sentence for sentence in findings(EFFECTS, run))


@pytest.mark.slow
def test_a_run_with_only_a_readout_has_its_effect_and_judges_no_hypothesis():
    run = worlds.run(worlds.traces("some", {"off": 100, "entertained-0123abcd": 50}, 12))
    study = analyse(run)
    assert effects(run).effects[0].written.effect.value == study.families[0].effect.value == -50
    assert study.hypotheses == []


@pytest.mark.slow
def test_forced_answers_count_where_the_baseline_wrote_none():
    traces = [
        replace(t, answer="") if t.dose == "off" else t for t in worlds.traces("or", {"off": 80, "natural": 60}, 10)
    ]
    study = analyse(worlds.run(traces))
    assert (study.measure, study.families[0].effect.value) == ("forced", -20)
