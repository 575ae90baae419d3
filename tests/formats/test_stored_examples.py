"""What an earlier release stored opens whole, and the manual's own code reads it alike. The examples never change."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from secondthoughts.activations import Run
from secondthoughts.activations.files import FORMAT_VERSION
from secondthoughts.probes import Probe, Readout
from secondthoughts.probes.fitting.reading import fit_reading
from support import stating
from support.traced import page_of

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def example(request):
    """`expected.json` is what the release that stored it read from it."""
    folder = HERE / str(request.param)
    return Run.open(folder / "run"), json.loads((folder / "expected.json").read_text())


def test_a_stored_run_probe_and_readout_give_their_numbers(example):
    run, expected = example
    probe, readouts = Probe.load(run.path / "probe.h5"), list(map(Readout.load, sorted(run.path.glob("readout-*.h5"))))
    assert [trace.id for trace in run.traces] == list(expected) and len(readouts) == 2
    for trace in run.traces:
        then = expected[trace.id]
        assert {name: trace.export()[name] for name in then["export"]} == then["export"]
        for site, total in then["residuals"].items():
            assert trace.residuals(1, site).sum(dtype=float) == pytest.approx(total)
        np.testing.assert_allclose(probe.track(trace)[trace.cuts], then["probe"], atol=1e-3)
        assert [stop and [stop.cut, stop.answer] for stop in (rule.stop(trace) for rule in readouts)] == then["stops"]


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_a_stored_run_is_whole_and_is_reported_with_its_results(example, command):
    shutil.copytree(example[0].path, "run")
    assert "is whole" in command("verify", "run").out
    command("report", "run")
    said = page_of("run")
    assert "The answer probe puts" in said and "The settled readout answers" in said


@pytest.fixture(scope="module")
def manual():
    code = "\n".join(re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "docs/formats.md").read_text(), re.DOTALL))
    assert "secondthoughts" not in code
    exec(code, names := {})
    return SimpleNamespace(**names)


@pytest.mark.slow
def test_the_manual_reads_a_reading_probe_with_h5py_alone(manual, tmp_path):
    stated = stating.drawn(24)
    run = stating.run(tmp_path, stated)
    probe = replace(fit_reading(run, stated).probe, carry=2.0)
    probe.save(file := tmp_path / "probe.h5")
    found = manual.held_reading(file, run.path, manual.read_traces(run.path)[run.traces[0].id])
    np.testing.assert_allclose(found, probe.track(run.traces[0]), atol=1e-3)


@pytest.mark.slow
def test_the_manual_reads_them_with_h5py_alone(manual):
    run = Run.open(HERE / str(FORMAT_VERSION) / "run")
    theirs, probe, readout = manual.read_traces(run.path), run.path / "probe.h5", run.path / "readout-settled.h5"
    assert theirs.keys() == {trace.id for trace in run.traces}
    for trace in run.traces:
        stored, stop = theirs[trace.id], Readout.load(readout).stop(trace)
        assert stored["token_ids"].tolist() == trace.token_ids
        assert np.array_equal(stored["option_logprobs"], trace.option_logprobs)
        for site in run.manifest.recording.sites:
            assert np.array_equal(manual.read_residuals(run.path, stored, 1, site), trace.residuals(1, site))
        found = manual.track(probe, run.path, stored, vars(trace.item))
        np.testing.assert_allclose(found, Probe.load(probe).track(trace), atol=1e-3)
        assert manual.settle(readout, run.path, stored) == (stop and (stop.cut, stop.answer))
