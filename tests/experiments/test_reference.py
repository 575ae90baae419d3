import shutil

import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.stages.results import is_current, load_result
from secondthoughts.probes import Probe, Readout
from support import ROOT

REFERENCE = ROOT / "reference"


def test_the_reference_run_can_still_grow_on_the_builtin_items():
    run = Run.open(REFERENCE)
    assert set(load_items("reference")) <= {trace.item for trace in run.traces} <= set(load_items("builtin"))


def test_the_stored_results_and_the_packaged_probe_are_of_these_traces():
    run, probe = Run.open(REFERENCE), Probe.packaged()
    assert all(is_current(run, stage) for stage in ("probe", "locate", "ablate", "readout"))
    probe.origin.check(run.manifest.model)
    assert all(probe.origin.saw(trace) for trace in run.traces if trace.thinking_tokens and probe.suits(trace.item))


@pytest.mark.parametrize("method", ["entertained", "settled"])
def test_the_packaged_readouts_are_those_of_the_stored_result(method):
    run, readout = Run.open(REFERENCE), Readout.packaged(method)
    readout.origin.check(run.manifest.model)
    stored = load_result(run, "readout")["readouts"][method]
    assert readout.calibration.guaranteed and readout.threshold == pytest.approx(stored["threshold"], abs=1e-5)


def test_the_reference_run_is_reported_without_model_or_residuals(command):
    shutil.copytree(REFERENCE, "run", ignore=shutil.ignore_patterns("residuals"))
    assert "this is its stored result" in command("probe", "run").out
    assert "within 32 tokens of where forced answers put them" in command("locate", "run").out
    assert "some (flipped)" in command("report", "run").out
