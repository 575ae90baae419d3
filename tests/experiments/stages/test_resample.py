"""`resample` finds the sentence that decides a planted model's answer."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from secondthoughts.activations import Run
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages import label, resample
from secondthoughts.experiments.stages.resample import allocation
from secondthoughts.experiments.stages.resample.importance import difference
from secondthoughts.interp import Reasoner
from support import reader
from support.traced import page_of

BUDGET = 6000


@pytest.fixture(scope="module")
def resampled(reading_run, tmp_path_factory):
    run = Run.open(shutil.copytree(reading_run.path, tmp_path_factory.mktemp("resample") / "run"))
    return run, resample(run, 3, budget=BUDGET, dtype="float32")


def test_the_planted_sentence_is_found_in_traces_that_cancel(resampled):
    run, result = resampled
    for trace in (trace for trace in run.traces if trace.id in result.traces):
        opening, first, middle, second, closing = result.traces[trace.id]
        assert reader.stated(trace) == [1, -1]
        assert second.importance.high < -50 and first.importance.value > 20
        assert opening.importance is middle.importance is closing.importance is None
        # The second statement repeats the first with this chance, and the answer follows it.
        assert abs(second.outcome.value - 100 * expit(2 * reader.SWAY)) < 25 and closing.outcome.value < 25
        assert second.answer_jump < -90 < 40 < first.answer_jump
    assert result.answer_agreement.value > 0.9


def test_the_tables_and_the_page_have_each_importance(resampled):
    run, result = resampled
    label(run)  # it writes `sentences.csv` again
    both = pd.read_csv(run.path / "resample.csv").merge(
        pd.read_csv(run.path / "sentences.csv"), on=["trace", "sentence"]
    )
    assert len(both) == 15 and both.importance_x.notna().sum() == 6
    np.testing.assert_allclose(both.importance_x, both.importance_y, atol=0.01)
    assert 0.8 * BUDGET < result.tokens < 1.1 * BUDGET


@pytest.mark.slow
def test_the_report_quotes_the_sentence(resampled):
    report(resampled[0])
    assert 'just means at least one, and possibly all." moves pragmatic answers by −' in page_of(resampled[0].path)  # noqa: RUF001


def test_a_second_call_needs_no_weights_and_no_rollout_is_a_copy_of_another(resampled, monkeypatch):
    run, result = resampled
    monkeypatch.setattr(Reasoner, "load", None)
    assert resample(run, list(result.traces), budget=BUDGET).as_json() == result.as_json()
    # On shared streams, the two boundaries between the statements would give the very same outcomes.
    assert any(scores[2].answers != scores[3].answers for scores in result.traces.values())


def test_a_dry_run_shows_the_budget_and_mistakes_are_named(reading_run, command, monkeypatch):
    monkeypatch.setattr(Reasoner, "load", None)
    assert "budget of 9,000 generated" in command("resample", reading_run.path, "--budget", 9000, "--dry-run").err
    assert "Raise --budget" in command("resample", reading_run.path, "--budget", 10, status=2).err
    assert "no trace 'nobody'" in command("resample", reading_run.path, "--trace", "nobody", status=2).err
    assert not (reading_run.path / "rollouts").exists()


def test_rollouts_go_where_the_outcome_is_uncertain_and_stay_within_the_budget():
    hits, costs = np.array([2, 2, 2, 2, 2, 4, 4, 4, 4, 4]), np.full(10, 100.0)
    variances = allocation.variances(hits, 4)
    counts = allocation.allocate(4, variances, costs, 8050)
    assert counts.sum() == 40 + 80 and counts[:3].min() >= 2 * counts[-3:].max()
    hits[0] = 4
    assert allocation.variances(hits, 4)[0] == variances[0]


def test_the_interval_is_newcombes():
    found = difference([True] * 56 + [False] * 14, [True] * 48 + [False] * 32)
    assert [found.value, found.low, found.high] == pytest.approx([20, 5.24, 33.39], abs=0.01)  # his first example


@pytest.mark.slow
def test_the_benchmark_times_both_ways(reading_run, command):
    said = command("bench-resample", reading_run.path, "--rollouts", 2, "--dtype", "float32").out
    assert "12 rollouts from 6 starts" in said and "times as long" in said
