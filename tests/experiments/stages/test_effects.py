"""A family has one effect, which counts all of a user's items and does not depend on which traces have an answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.experiments.display.phrases import direction, leading
from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.report import findings
from secondthoughts.experiments.report.figures import FIGURES
from secondthoughts.experiments.report.summary import summarise
from secondthoughts.experiments.stages.cells import by_format
from secondthoughts.experiments.stages.curves.compute import curves
from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.experiments.stages.hypotheses import analyse
from secondthoughts.experiments.stages.hypotheses.figures import budgets
from secondthoughts.experiments.stages.results import plain
from secondthoughts.experiments.statistics.effects import effect_of, pair
from support import synthetic, worlds

FALL, RISE = {"off": 100, "natural": 0}, {"off": 0, "natural": 100}


def with_items(traces, **fields):
    return [replace(trace, item=replace(trace.item, **fields)) for trace in traces]


def capped(traces):
    return [trace if trace.dose == "off" else replace(trace, answer="", ending="cap") for trace in traces]


def unforced(traces):
    return [replace(trace, option_logprobs=trace.option_logprobs * np.nan) for trace in traces]


def both_effects(run):
    """The first family's, as `report` and `compare` have it."""
    row = effects(run)[0]
    return row["written"]["effect"].value, analyse(run)["families"][0]["effect"].value


@pytest.mark.parametrize("column", ["wording", "format", "class", "variety", "labels", "study"])
@pytest.mark.parametrize("cells", [("1", "2"), ("formal", "casual"), ("inference", "other")])
def test_a_users_column_takes_no_item_from_a_result(column, cells):
    parts = worlds.traces("some", FALL, 6, **{column: cells[0]}), worlds.traces("some", RISE, 18, **{column: cells[1]})
    run = worlds.run(*parts)
    assert both_effects(run) == (50, 50)
    assert analyse(run)["hypotheses"][0]["claims"][0]["estimate"].value == 50


def test_a_users_wordings_all_have_their_curves_and_free_text_has_none():
    run = worlds.run(*(worlds.traces(family, FALL, 2, wording=wording) for family in "abcde" for wording in "123"))
    assert len(leading(curves(run))) == 15
    noted = [worlds.traces("some", FALL, 1, wording=f"Sentence {number}") for number in range(20)]
    assert [(row["format"], row["traces"]) for row in curves(worlds.run(*noted))] == [("", 20)]


def test_a_familys_name_alone_does_not_make_it_an_implicature(command, tmp_path):
    def sums(family):
        return with_items(worlds.traces(family, FALL, 12), pragmatic=None, literal=None, correct="Yes")

    assert analyse(worlds.run(sums("indirect")))["hypotheses"] == []
    assert analyse(worlds.run(worlds.traces("verb", FALL, **{"class": "neither"})))["hypotheses"] == []
    synthetic.run(tmp_path / "run", sums("scale"), worlds.manifest("Qwen/Qwen3-4B"))
    command("compare", "run", "--out", "both")
    assert pd.read_csv("both/effects.csv")["paper_effect"].isna().all()


def test_questions_count_as_flipped_only_if_no_is_pragmatic():
    straight, turned = (worlds.traces("some", FALL, 12, format=form) for form in ("inference", "flipped"))
    assert len(analyse(worlds.run(straight, turned))["drift"]) == 1
    assert analyse(worlds.run(straight, with_items(turned, pragmatic="Yes", literal="No")))["drift"] == []


def test_report_and_compare_give_a_family_one_effect(command, tmp_path):
    rates = {"inference": 80, "flipped": 20, "felicity": 50}
    traces = [t for form, r in rates.items() for t in worlds.traces("some", {"off": 90, "natural": r}, 10, format=form)]
    # One family's missing answers must not change how another is measured.
    traces += capped(worlds.traces("or", FALL, 40))
    traces[1] = replace(traces[1], answer="No")
    synthetic.run(tmp_path / "run", traces)
    said = command("report", "run").out
    assert "or: 100% of forced answers" in said and "some: 90% of written answers" in said
    command("compare", "run", "--out", "both")
    alone, beside = (pd.read_csv(f"{folder}/effects.csv").set_index("family") for folder in ("run", "both"))
    columns = ["effect", "low", "high", "items", "before", "after", "measure", "left_out", "traces"]
    assert beside.loc["some", "effect"] == pytest.approx(100 * (14 - 27) / 30)
    pd.testing.assert_frame_equal(beside[columns], alone[columns])
    assert list(alone.loc["or", ["effect", "measure", "committed", "written_left_out"]]) == [-100, "forced", 0, 40]


def no_effect(rising, falling_capped, steady):
    """As many items rise as fall, and those that fall think too long to write an answer."""
    return [
        *worlds.traces("some", RISE, rising, note="up"),
        *capped(with_own_groups(worlds.traces("some", FALL, falling_capped, note="down"))),
        *with_own_groups(worlds.traces("some", {"off": 100, "natural": 100}, steady, note="level")),
    ]


def with_own_groups(traces):
    return [replace(trace, item=replace(trace.item, group=trace.item.id)) for trace in traces]


@pytest.mark.parametrize("sizes", [(21, 19, 0), (12, 12, 140)])
def test_survivors_make_no_effect(sizes):
    summary = summarise(worlds.run(no_effect(*sizes)))
    (sentence,) = findings(summary)["effects"]
    assert "of forced answers" in sentence and "no clear change" in sentence
    assert f"{sizes[1]} of {2 * sum(sizes)} traces have no written one" in sentence
    assert summary["effects"][0]["written"]["effect"]["low"] < 0
    assert summary["study"]["families"][0]["effect"]["value"] == pytest.approx(100 * (sizes[0] - sizes[1]) / sum(sizes))
    assert summary["study"]["hypotheses"][0]["verdict"] != "supported"


def test_without_forced_answers_the_interval_covers_whatever_the_rest_might_say(command, tmp_path):
    summary = summarise(synthetic.run(tmp_path / "run", unforced(no_effect(20, 20, 0))))
    (sentence,) = findings(summary)["effects"]
    assert "too many traces left out for a verdict" in sentence and "20 of 80 traces have no answer" in sentence
    assert "100" not in sentence
    claim = summary["study"]["hypotheses"][0]["claims"][0]
    assert claim["outcome"] == "open" and claim["estimate"]["low"] < 0
    assert FIGURES["effects"](summary).axes[0].get_yticklabels()[0].get_text() == "some, 20 left out"
    command("report", "run")
    command("compare", "run", "--out", "both")
    for folder in ("run", "both"):
        row = pd.read_csv(f"{folder}/effects.csv").iloc[0]
        assert row[["effect", "before", "after"]].isna().all() and row["low"] < 0 < 50 < row["high"]
        assert (row["left_out"], row["traces"]) == (20, 80)


def test_a_slope_is_no_artefact_of_one_budgets_survivors():
    level = worlds.traces("some", {"off": 50, "128": 50, "512": 50, "natural": 50}, 40)
    traces = [replace(t, answer="") if t.dose == "512" and t.answer == "Yes" else t for t in level]
    summary = summarise(worlds.run(traces))
    assert [row["rate"]["value"] for row in summary["study"]["dose_response"]["rates"]] == [50] * 4
    assert "Forced answers count for some" in " ".join(findings(summary)["dose_response"])
    said = " ".join(findings(summarise(worlds.run(unforced(traces))))["dose_response"])
    assert "No dose-response model was fitted. 20 of 160 traces have no answer" in said
    assert "leave out 20 traces with a budget of 512" in said


def test_missing_answers_that_depend_on_the_answer_make_no_false_finding():
    """Thinking changes nothing here, and up to 60% of the thinking traces that would say No have no answer."""
    random, found, found_by_survivors = np.random.default_rng(0), 0, 0
    items = pd.DataFrame({"group": list(map(str, range(100))), "item": list(map(str, range(100)))})
    for lost in np.linspace(0, 0.6, 100):
        before, after = 100.0 * random.integers(2, size=(2, 100))
        after[(after == 0) & (random.random(100) < lost)] = np.nan
        pairs = pair(items.assign(written=before), items.assign(written=after), "written")
        found += abs(direction(plain(effect_of(pairs))))
        found_by_survivors += abs(direction(plain(effect_of(pairs.dropna()))))
    assert found <= 5 and found_by_survivors >= 15


def test_an_arm_is_no_artefact_of_its_survivors_either():
    traces = no_effect(21, 19, 0)
    armed = [replace(t, dose="natural", condition="plain" if t.dose == "off" else "instructed") for t in traces]
    assert analyse(worlds.run(armed))["arms"][0]["against_plain"].value == pytest.approx(5)


def test_a_few_missing_answers_leave_a_clear_effect_as_it_is():
    answered = worlds.traces("some", {"off": 70, "natural": 32}, 93)
    missing = capped(with_own_groups(worlds.traces("some", {"off": 70, "natural": 0}, 7, note="long")))
    summary = summarise(worlds.run(answered, missing))
    alone, effect = (
        plain(effects(worlds.run(answered))[0]["written"]["effect"]),
        summary["study"]["families"][0]["effect"],
    )
    assert [effect[name] for name in ("value", "low", "high", "p")] == [alone[n] for n in ("value", "low", "high", "p")]
    (sentence,) = findings(summary)["effects"]
    assert "of written answers" in sentence and "over 93 items, a fall. That leaves out 7 of 200 traces" in sentence


def test_of_many_rows_the_report_tells_the_dose_that_compare_takes():
    run = worlds.run(*(worlds.traces(family, {"low": 80, "high": 20, "natural": 50}, 10) for family in "abcdefg"))
    assert all("20% with high effort" in sentence for sentence in findings(summarise(run))["effects"])


def test_a_family_is_compared_at_the_fullest_dose_that_it_has(command, tmp_path):
    stopped = "settled-0123abcd"
    own_doses = {"some": ("natural", stopped), "or": ("128", stopped), "modal": (stopped,), "verb": ()}
    traces = [
        trace
        for family, doses in own_doses.items()
        for trace in worlds.traces(family, {"off": 100} | dict(zip(doses, (0, 50), strict=False)), 12)
    ]
    synthetic.run(tmp_path / "run", traces)
    said = " ".join(command("compare", "run", "--out", "both").out.split())
    rows = pd.read_csv("both/effects.csv")[["family", "top", "effect"]].to_numpy().tolist()
    assert sorted(rows) == [["modal", stopped, -100], ["or", "128", -100], ["some", "natural", -100]]
    assert "on or is that of a budget of 128" in said and "no estimate for verb" in said


def test_a_run_with_only_a_readout_has_its_effect_and_judges_no_hypothesis():
    run = worlds.run(worlds.traces("some", {"off": 100, "entertained-0123abcd": 50}, 12))
    assert both_effects(run) == (-50, -50) and analyse(run)["hypotheses"] == []


def test_a_users_format_splits_items_that_have_only_a_correct_answer():
    parts = worlds.traces("control", FALL, 2, format="choice"), worlds.traces("control", RISE, 2, format="cloze")
    run = worlds.run(*(with_items(part, pragmatic=None, literal=None, correct="Yes") for part in parts))
    assert [row["format"] for row in effects(run, by_format=True)] == ["choice", "cloze"]
    controls = [replace(parts[0][0], item=item) for item in load_items("builtin") if item.family == "control"]
    assert list(by_format(controls)) == [("control", "")]


@pytest.mark.parametrize("family", ["some", "ludwig"])
def test_survivors_give_a_dose_no_rate(family):
    level = worlds.traces(family, {"off": 50, "128": 50, "natural": 50}, 24)
    lost = [replace(t, answer="") if t.dose == "natural" and t.answer == "No" else t for t in level]
    summary = summarise(worlds.run(unforced(lost)))
    response = summary["study"]["dose_response"]
    assert [row["rate"]["value"] for row in response["rates"]] == [50, 50, None]
    assert response["rates"][-1]["rate"]["low"] < 50
    np.testing.assert_array_equal(budgets(summary).axes[0].lines[0].get_ydata(), [50, 50, np.nan])
    assert "has only a bar" in " ".join(findings(summary)["dose_response"])
    if family == "ludwig":
        assert [response["particularised"][-1][name]["value"] for name in ("accuracy", "literal_errors")] == [None] * 2


def test_survivors_give_no_rho():
    """The model's answers are unrelated to people's, and only those that agree with them are written."""
    traces = []
    for number, trace in enumerate(worlds.traces("scale", {"natural": 50}, 40)):
        is_high = number % 2
        item = replace(trace.item, extra={"human_rate": str(0.2 + 0.6 * is_high)})
        traces.append(replace(trace, item=item, answer=trace.answer if (trace.answer == "Yes") == is_high else ""))
    summary = summarise(worlds.run(unforced(traces)))
    rho = summary["study"]["people"][0]["rho"]
    assert rho["value"] is None and rho["low"] < 0
    assert "give no rho: it may be anything from" in findings(summary)["people"][0]
