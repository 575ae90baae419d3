"""The reference run, whose traces and results are stored with the source."""

import shutil

import numpy as np
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation.result import AblationResult
from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.stages.locate.result import LocateResult
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.reading.result import ReadingResult
from secondthoughts.experiments.stages.readout.result import ReadoutResult
from secondthoughts.experiments.study import Study
from secondthoughts.probes import Probe, Readout
from support import ROOT
from support.traced import page_of

REFERENCE = ROOT / "reference"


def test_the_reference_run_can_still_grow_on_the_builtin_items():
    run = Run.open(REFERENCE)
    assert set(load_items("reference")) <= {trace.item for trace in run.traces} <= set(load_items("builtin"))


def test_the_run_on_pairs_is_that_of_its_study_and_has_its_results():
    run, study = Run.open(REFERENCE / "pairs"), Study.read(REFERENCE / "pairs/study.toml")
    asked = set(study.load_items())
    assert {trace.item for trace in run.traces} == asked and len(asked) == 300
    assert all(result.is_current(run) for result in (ProbeResult, ReadingResult, LocateResult))


def test_the_stored_results_and_the_packaged_probe_are_of_these_traces():
    run, probe = Run.open(REFERENCE), Probe.packaged()
    assert all(result.is_current(run) for result in (ProbeResult, LocateResult, AblationResult, ReadoutResult))
    probe.origin.check(run.manifest.model)
    assert all(probe.origin.saw(trace) for trace in run.traces if trace.thinking_tokens and probe.suits(trace.item))


@pytest.mark.parametrize("method", ["entertained", "settled", "steered"])
def test_the_packaged_readouts_are_those_that_were_scored_on_wordings_that_they_never_saw(method):
    run, readout = Run.open(REFERENCE / "reworded"), Readout.packaged(method)
    readout.origin.check(run.manifest.model)
    assert (
        readout.calibration.guaranteed and readout.calibration.wordings and not any(map(readout.origin.saw, run.traces))
    )
    stored = ReadoutResult.load(run)
    assert stored.readouts[method].promise == str(readout.calibration) and method in stored.cells["all"].methods
    assert np.nan_to_num(stored.readouts[method].threshold, nan=np.inf) == pytest.approx(readout.threshold, abs=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_the_reference_run_is_reported_without_model_or_residuals(command):
    shutil.copytree(REFERENCE, "run", ignore=shutil.ignore_patterns("residuals"))
    assert "this is its stored result" in command("probe", "run").out
    assert "within 32 tokens of where forced answers put them" in command("locate", "run").out
    assert len(command("report", "run").out.splitlines()) <= 14
    assert "some (flipped)" in page_of("run")
