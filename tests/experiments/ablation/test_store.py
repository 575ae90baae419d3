"""Outcomes and verdicts outlast interruptions, other commands and older formats."""

import json
import shutil

import pandas as pd
import pytest

from secondthoughts.activations import Run, RunWriter
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import split_traces
from secondthoughts.experiments.ablation.result import AblationResult, OutdatedTest
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages.ruler.compute import Measurements
from secondthoughts.experiments.stages.ruler.measure import ruler
from secondthoughts.interp import Reasoner
from support import planted
from support.ablations import table, trace_into

pytestmark = pytest.mark.slow


def test_an_interrupted_run_resumes_to_the_same_outcomes(run, monkeypatch):
    arm, add, count = "zero blocks.0.hook_attn_out window=4,4", RunWriter.add, iter(range(1000))
    whole = Run.open(shutil.copytree(run.path, run.path.with_name("whole")))
    wanted = ablate(whole, arm, "fresh", dtype="float32")

    def interrupting(*arguments):
        add(*arguments)
        if next(count) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunWriter, "add", interrupting)
    with pytest.raises(KeyboardInterrupt):
        ablate(run, arm, "fresh", dtype="float32")
    assert len(run.inner("rollouts").traces) == 21
    ablate(run, arm, "fresh", dtype="float32")
    assert next(count) == len(table(whole)) > 21
    pd.testing.assert_frame_equal(table(run), table(whole), atol=1e-4)
    assert wanted.arms[0].traces == len(split_traces(run).testing)


@pytest.mark.usefixtures("unrendered_figures")
def test_verdicts_of_the_sign_test_are_left_out_until_they_are_judged_again(run, monkeypatch):
    first, second = "zero blocks.0.hook_z heads=0 span=answer", "zero blocks.0.hook_z heads=1 span=answer"
    (judged,), _ = (ablate(run, arm, dtype="float32").arms for arm in (first, second))
    stored = json.loads((file := run.path / "stages" / "ablate.json").read_text())
    for test in stored["result"]["own"]:
        del test["arms_tested"]  # as in format 1
    file.write_text(json.dumps(stored))
    assert '"p"' not in json.dumps(report(run).as_json()["ablate"])
    page = (run.path / "report.html").read_text()
    assert "are left out" in page and "heads=1" in page and "Supported" not in page
    monkeypatch.setattr(Reasoner, "load", None)
    ablate(run, first)
    again, waiting = AblationResult.load(run).arms
    assert again.as_json() == judged.as_json() and isinstance(waiting, OutdatedTest) and "heads=1" in waiting.arm


@pytest.fixture
def just_before_the_lock(monkeypatch):
    """Has another command run to its end at the last moment before the next one asks for a run's lock."""

    def arrange(other_command):
        enter = RunWriter.__enter__

        def overtaken(writer):
            monkeypatch.setattr(RunWriter, "__enter__", enter)
            other_command()
            return enter(writer)

        monkeypatch.setattr(RunWriter, "__enter__", overtaken)

    return arrange


def test_ablate_keeps_what_another_command_stored_just_before_it(run, just_before_the_lock):
    just_before_the_lock(lambda: ablate(run, "zero blocks.0.hook_z heads=0 span=answer", traces=2))
    ablate(run, "zero blocks.0.hook_z heads=1 span=answer", traces=2)
    assert len(AblationResult.load(run).arms) == table(run).query("role == 'test'").arm.nunique() == 2


def test_ablate_and_ruler_see_the_traces_that_were_added_just_before_them(
    tmp_path, planted_folder, just_before_the_lock
):
    def grow(count):
        return trace_into(tmp_path / "run", planted_folder, planted.items(count)[:count], doses="natural")

    small = grow(6)
    just_before_the_lock(lambda: ruler(grow(8), continuations=0))
    assert len(ruler(small, traces=1, continuations=1).cued) == len(Measurements.load(small).cued) == 8
    just_before_the_lock(lambda: grow(10))
    ablate(small, "zero blocks.0.hook_z heads=0 span=answer", traces=2)
    assert AblationResult.is_current(Run.open(small.path))
