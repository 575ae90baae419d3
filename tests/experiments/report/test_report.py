"""The report's numbers and verdicts, on runs whose truth is known."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from secondthoughts.experiments import stages
from secondthoughts.experiments.display.phrases import verdict
from secondthoughts.experiments.report import findings, report
from secondthoughts.experiments.report.summary import summarise
from secondthoughts.experiments.stages.results import plain
from secondthoughts.experiments.statistics.intervals import change, mean, share
from support import synthetic


def test_intervals_match_scipy_and_count_a_group_once():
    values = np.random.default_rng(0).normal(size=60)
    groups = list(map(str, range(60)))
    ours = mean(values, groups)
    theirs = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.02)
    repeated = mean(np.tile(values, 10), groups * 10)
    assert (repeated.low, repeated.high) == pytest.approx((ours.low, ours.high))


@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("flag", [False, True])
def test_a_share_of_none_or_all_keeps_its_doubt(flag, groups):
    ours = share([flag] * groups, list(map(str, range(groups))))
    exact = scipy.stats.binomtest(flag * groups, groups).proportion_ci()
    assert (ours.low / 100, ours.high / 100) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("changed", "said"), [(0, "no clear change"), (4, "too few changes for a verdict"), (6, "a fall")]
)
def test_a_verdict_needs_an_exact_test_and_no_change_has_a_bound(changed, said):
    estimate = change([-100] * changed + [0] * (100 - changed), list(map(str, range(100))))
    assert verdict(plain(estimate)) == said
    assert estimate.low < -2.9


def test_forced_answers_lead_when_the_cap_leaves_few_written_ones(tmp_path):
    before = [synthetic.trace(synthetic.item(n), [4], dose="off") for n in range(12)]
    after = [synthetic.trace(one.item, synthetic.step(9), answer="", ending="cap") for one in before[1:]]
    after.append(synthetic.trace(before[0].item, synthetic.step(99)))
    (sentence,) = findings(summarise(synthetic.run(tmp_path, before + after)))["effects"]
    assert "of forced answers" in sentence
    assert "over 12 items, a fall" in sentence


def test_an_effect_counts_only_answers_that_commit(tmp_path):
    items = [synthetic.item(number) for number in range(4)]
    before = [synthetic.trace(item, [4], dose="off") for item in items]
    after = [synthetic.trace(item, synthetic.step(at)) for item, at in zip(items, (9, 99, 99, 9), strict=True)]
    after[3] = replace(after[3], answer="", ending="cap")
    summary = summarise(synthetic.run(tmp_path, before + after))
    (row,) = summary["effects"]
    assert (row["written"]["items"], row["written"]["effect"]["value"], row["measure"]) == (3, None, "forced")
    assert (row["forced"]["items"], row["forced"]["effect"]["value"]) == (4, -50)
    assert "1 of 4 traces hit the cap" in findings(summary)["cautions"][0]


def test_a_finished_trace_keeps_its_last_value(tmp_path):
    traces = [synthetic.trace(synthetic.item(n), synthetic.step(4, length)) for n, length in enumerate((8, 8, 8))]
    traces.append(synthetic.trace(synthetic.item(3), synthetic.step(12, 20, before=-4, after=4)))
    (curve,) = summarise(synthetic.run(tmp_path, traces))["curves"]
    assert curve["positions"] == [0, 4, 8, 12, 16, 20]
    assert curve["rate"]["value"] == [75, 0, 0, 25, 25, 25]
    assert curve["lost"]["value"] == [0, 75, 75, 75, 75, 75]
    assert curve["gained"]["value"] == [0, 0, 0, 25, 25, 25]
    assert curve["running"] == [100, 100, 25, 25, 25, 0]


@pytest.mark.parametrize(("sign", "said"), [(1, "its questions fall too"), (-1, "points to a drift")])
def test_flipped_questions_tell_a_cancellation_from_a_drift(tmp_path, sign, said):
    straight = [synthetic.item(2 * n, extra={"format": "inference"}) for n in range(8)]
    flipped = [synthetic.item(2 * n + 1, pragmatic="No", literal="Yes", extra={"format": "flipped"}) for n in range(8)]
    traces = [synthetic.trace(item, synthetic.step(30)) for item in straight]
    traces += [synthetic.trace(item, sign * synthetic.step(30)) for item in flipped]
    assert said in findings(summarise(synthetic.run(tmp_path / "two", traces)))["curves"][-1]
    third = [replace(item, id=f"{item.id}-third", extra={"format": "felicity"}) for item in flipped]
    traces += [synthetic.trace(item, -sign * synthetic.step(30)) for item in third]
    curves = findings(summarise(synthetic.run(tmp_path / "three", traces)))["curves"]
    assert "depends on the wording" in " ".join(curves)


@pytest.mark.parametrize(("signal", "said"), [(1.0, "is ahead of it"), (0.0, "loses to it")])
def test_the_probe_is_judged_against_the_best_baseline(tmp_path, signal, said):
    traces, changes = synthetic.cancelling(40, signal)
    if not signal:  # then only the text tells of the change
        words = [[" no" if at >= (change or 99) else " yes" for at in range(1, 61)] for change in changes]
        traces = [replace(trace, tokens=own) for trace, own in zip(traces, words, strict=True)]
    stages.probe(run := synthetic.run(tmp_path, traces))
    assert said in findings(summarise(run))["probe"][1]


def test_text_stays_text(tmp_path, command):
    attack = "=1+1</script><img src=x>{{ 7*7 }}$\\frac$\x1b[2J"
    items = [synthetic.item(n, prompt=f"{attack}{n}", family=attack, extra={"answer": attack}) for n in range(2)]
    traces = [synthetic.trace(item, synthetic.step(9), tokens=[attack] * 60, answer_text=attack) for item in items]
    run = synthetic.run(tmp_path / "run", traces)
    report(run)
    page = (run.path / "report.html").read_text()
    assert "<img src=x>" not in page
    assert "{{ 7*7 }}" in page
    assert page.count("</script>") == 2
    with (run.path / "answers.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["family"], row["item_answer"], row["answer"]) == (f"'{attack}", f"'{attack}", "No")
    assert float(row["log_odds"]) == pytest.approx(-4)
    assert "\x1b" not in command("report", run.path).out
