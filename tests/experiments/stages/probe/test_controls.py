"""The controls of `probe`, each on a run where it should fire and one where it should not."""

import shutil
from dataclasses import replace

import pytest

from secondthoughts.activations import Run
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments import stages
from secondthoughts.experiments.display.links import Links
from secondthoughts.experiments.report.document import summarise
from secondthoughts.experiments.stages.probe import targets
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.probe.section import PROBE
from secondthoughts.experiments.stages.tracks import load_tracks
from secondthoughts.probes import Probe, ProbeFit
from support import synthetic
from support.worlds import findings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    run = synthetic.run(tmp_path_factory.mktemp("probed"), synthetic.cancelling(40)[0])
    stages.probe(run, full=True)
    return run


def test_a_probe_that_reads_the_change_is_ahead_of_the_best_baseline(probed):
    assert "is ahead of it" in findings(PROBE, probed)[1]


def test_it_loses_to_the_best_baseline_where_only_the_text_tells_of_the_change(tmp_path):
    traces, changes = synthetic.cancelling(40, signal=0.0)
    words = [[" no" if at >= (change or 99) else " yes" for at in range(1, 61)] for change in changes]
    run = synthetic.run(tmp_path, [replace(trace, tokens=tokens) for trace, tokens in zip(traces, words, strict=True)])
    assert "loses to it" in PROBE.sentences(run, stages.probe(run))[1]


def test_the_probes_for_other_targets_are_saved_beside_it(probed):
    assert Probe.load(probed.path / "probe-final.h5").target == "final"


def test_a_fit_is_kept_until_something_that_it_rests_on_changes(probed, tmp_path, monkeypatch):
    run = Run.open(shutil.copytree(probed.path, tmp_path / "copy"))
    with monkeypatch.context() as patch:
        patch.delattr(ProbeFit, "of")
        assert stages.probe(run).learning_curve and stages.probe(run, full=True).full
    refitted = stages.probe(run, method="mean-difference")
    assert (refitted.method, refitted.full, refitted.final) == ("mean-difference", False, None)
    assert not (run.path / "probe-final.h5").exists() and (run.path / "outdated" / "probe-final.h5").exists()
    assert "--full" in PROBE.section(run, refitted, {}, Links(), lambda _, figure: figure)
    assert stages.probe(run, method="mean-difference", full=True).final


def test_a_copy_without_residuals_keeps_its_probe_results(probed, tmp_path):
    copy = Run.open(shutil.copytree(probed.path, tmp_path / "copy", ignore=shutil.ignore_patterns("residuals")))
    assert stages.probe(copy).scores == ProbeResult.load(probed).scores == summarise(copy).results["probe"].scores
    assert len(load_tracks(copy)) == 40


@pytest.mark.parametrize("remembered", [True, False])
def test_a_trace_of_an_abandoned_answer_and_a_foregone_conclusion_are_found_where_planted(tmp_path, remembered):
    traces = []
    for number in range(72):
        trace = synthetic.trace(synthetic.item(number), synthetic.step([20 + number // 4, 0, 99][number % 3]))
        if remembered:
            trace.source.arrays["trace", 0][:, :2] += [3 * (number % 3 == 0), 3 * (number % 3 == 2)]
        # Without that memory, the state holds nothing at all.
        traces.append(replace(trace, source=HeldResiduals({("trace", 0): trace.residuals(0)})))
    run = synthetic.run(tmp_path, traces)
    (_, cancelled), (_, final) = targets.cancelled(run), targets.final(run)
    assert (cancelled.scores["probe"].auc > 0.8) == remembered
    assert cancelled.scores["position"].auc == pytest.approx(0.5, abs=0.15)
    assert (final.r["probe"][0].value > 0.8) == remembered


def test_items_outside_the_train_split_are_scored_apart(tmp_path):
    """Only the `train` items have the answer in their residuals."""
    traces = [
        synthetic.trace(
            synthetic.item(n, split="train" if n < 40 else "test"), synthetic.step(12 + n % 30), signal=float(n < 40)
        )
        for n in range(50)
    ]
    run = synthetic.run(tmp_path, traces)
    scored, located = stages.probe(run), stages.locate(run)
    assert scored.held_out.traces == len(located.held_out.probe.pairs) == 10
    assert scored.held_out.within_r.high < scored.scores["probe"].within_r.value
    assert located.held_out.probe.pairs == located.probe.pairs[40:]
