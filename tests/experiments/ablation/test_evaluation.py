"""One arm against its controls: what earns a verdict, and what does not."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from secondthoughts.activations import Arm, Run
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import STANDARD, split_traces
from secondthoughts.experiments.ablation.evaluation import evaluate
from secondthoughts.experiments.ablation.ledger import Ledger
from secondthoughts.experiments.ablation.result import AblationResult
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.report.document import summarise
from secondthoughts.experiments.rollouts.store import RolloutStore
from secondthoughts.interp import Intervention
from support import ROOT, planted
from support.ablations import marker_axis, said, table, trace_into


@pytest.mark.slow
def test_the_planted_direction_is_supported_and_another_is_not(run, planted_folder, command):
    axis, text = marker_axis(planted_folder), "project blocks.0.hook_resid_pre window=2,2 direction=own.npy"
    np.save("own.npy", axis)
    said_of_it = command("ablate", run.path, "-i", text, "--dtype", "float32").out
    assert re.search(r"100% \[\d+, 100\] end with the pragmatic answer", said_of_it)
    assert re.search("Supported: .*the no-op.*random directions.*the same elsewhere", said_of_it)
    np.save("own.npy", np.roll(axis, 30))  # the same name, so a stale outcome would show
    assert "Not supported" in command("ablate", run.path, "-i", text, "--dtype", "float32").out
    (kept,) = summarise(run).results["ablate"].arms
    assert set(table(run).query("role == 'test'").arm_key) == {kept.key} and "was given" in said(kept)


@pytest.mark.slow
def test_an_arm_that_stops_too_soon_or_only_resamples_gets_no_credit(run):
    (found,) = ablate(run, "patch blocks.0.hook_resid_pre window=1,0", "fresh", dtype="float32").arms
    assert found.holds.value > 0 == found.restored.value == found.controls["no-op"].holds.value
    assert found.controls["resampled"].holds.value > 0
    assert "stop too soon" in said(found) and "Not supported" in said(found)


@pytest.mark.slow
def test_an_arm_that_changes_nothing_is_not_called_harmful(run, monkeypatch):
    monkeypatch.setattr("secondthoughts.experiments.ablation.cohort.FEWEST_ABANDONING", 99)  # so held traces take part
    (found,) = ablate(run, "zero blocks.0.hook_mlp_out strength=0 window=4,4", "fresh", dtype="float32").arms
    for control in (found.controls["no-op"], found.controls["random"]):
        assert control.lead.value == control.restored_lead.value == 0
    assert "behind the no-op" not in said(found) and "against the" not in said(found)


@pytest.mark.slow
def test_traces_that_run_to_the_cap_count_alike_for_an_arm_and_its_controls(tmp_path, planted_folder):
    run = trace_into(tmp_path / "run", planted_folder, planted.items(48)[:48], doses="natural", max_thinking=39)
    idle = Intervention("zero", "blocks.0.hook_mlp_out", span="trace", strength=0)
    (found,) = ablate(run, Arm(interventions=[idle], mode="fresh", stream=1, curve=False), dtype="float32").arms
    assert found.holds.value > found.restored.value
    for control in (found.controls["no-op"], found.controls["random"]):
        assert control.lead.value == 0 and control.lead.p == 1
        assert (control.holds, control.restored) == (found.holds, found.restored)


@pytest.mark.slow
def test_a_control_before_the_window_is_stopped_where_its_arm_is(run):
    silence = Intervention("zero", "blocks.0.hook_mlp_out", window=(2, 2), strength=0)
    (found,) = ablate(run, Arm(interventions=[silence], stop_after=0, curve=False), dtype="float32").arms
    assert found.controls["elsewhere"].log_odds_lead.value == pytest.approx(0, abs=1e-3)


@pytest.mark.slow
def test_a_broken_model_does_not_keep_its_answers(run):
    (found,) = ablate(run, "zero blocks.1.hook_resid_post span=20:80", "fresh", traces=1, dtype="float32").arms
    (bystanders,) = found.side_effects
    assert bystanders.kept.value <= bystanders.committed < 50 and bystanders.idle.kept.value == 100
    assert "a clear loss" in said(found) and "does not locate" in said(found)


def test_an_arm_that_wipes_the_answer_gains_nothing(run):
    (found,) = ablate(run, "zero blocks.1.hook_resid_post span=answer", dtype="float32").arms
    idle = found.controls["no-op"]
    assert [found.shift.value, idle.log_odds_lead.value] == pytest.approx([0, 0], abs=1e-3)
    assert (found.broken, idle.broken) == (100, 0)
    assert "broken in 100% of the traces" in said(found) and "Not supported: it mostly breaks" in said(found)


def test_few_traces_that_all_agree_get_no_verdict(run):
    (found,) = ablate(run, "zero blocks.0.hook_z heads=0 span=answer", traces=5, dtype="float32").arms
    assert found.restored.value == 100 and "Undecided" in said(found)


@pytest.mark.slow
def test_the_reference_runs_verdict_follows_from_its_stored_outcomes():
    run = Run.open(ROOT / "reference")
    ledger, stored = Ledger.read(run), AblationResult.load(run).arms[0]
    cohort = split_traces(run).after(ledger.cohort, run).within(STANDARD)
    unloadable = SimpleNamespace(checkpoint=None)
    runner = TrialRunner(RolloutStore(run), ledger, unloadable, cohort.fitting)
    again = evaluate(ledger.arms[stored.key].arm, runner, cohort, stored.arms_tested)
    assert again.as_json() == stored.as_json()
