"""Whenever `probe`, `locate` or `readout` is killed, the files that it leaves are all of one fit."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.probe import targets
from secondthoughts.experiments.statistics import Skipped
from support import synthetic

pytestmark = pytest.mark.slow

FILES = {
    "probe": ["probe*.h5", "curves.csv", "cancellations.csv", "stages/probe.json", "stages/tracks.h5", "stages/loc*"],
    "locate": ["cancellations.csv", "stages/locate.json"],
    "readout": ["readout*", "stages/readout.json"],
}


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A run in which all three stages ran on only some of the traces, so that each would now write other files."""
    run = synthetic.run(tmp_path_factory.mktemp("grown"), synthetic.cancelling(16)[0])
    for stage in (stages.probe, stages.locate, stages.readout):
        stage(replace(run, traces=run.traces[:12]))
    (run.path / "report.html").write_text("Of the earlier fits")
    return run


@pytest.mark.parametrize("stage", FILES)
def test_a_kill_at_any_moment_leaves_files_of_one_fit(grown, stage, tmp_path, monkeypatch):
    """Files appear by a rename and go by an unlink, so the states after those are all that a kill can leave."""
    folder = shutil.copytree(grown.path, tmp_path / "run")

    def contents():
        paths = [path for pattern in ["report.html", *FILES[stage]] for path in folder.glob(pattern)]
        return {(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths}

    def observed(change):
        def call(*arguments, **keywords):
            change(*arguments, **keywords)
            states.append(contents())

        return call

    old, states = contents(), []
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, observed(getattr(Path, name)))
    getattr(stages, stage)(Run.open(folder))
    new = contents()
    assert len(old - new) > 1 and len(new - old) > 1
    for state in states:
        assert state <= old or state <= new
        if f"{stage}.json" in dict(state):
            assert dict(state).keys() >= dict(old if state <= old else new).keys() - {"report.html"}


def test_a_kill_during_the_fit_leaves_the_old_probe(grown, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    folder = shutil.copytree(grown.path, tmp_path / "run")
    monkeypatch.setattr(targets, "options", interrupt)
    with pytest.raises(KeyboardInterrupt):
        stages.probe(Run.open(folder), full=True)
    for name in ("probe.h5", "stages/probe.json", "cancellations.csv"):
        assert (folder / name).read_bytes() == (grown.path / name).read_bytes()


def test_a_readout_that_can_no_longer_be_fitted_does_not_stay_beside_the_new_one(grown, tmp_path):
    run = Run.open(shutil.copytree(grown.path, tmp_path / "run"))
    assert (run.path / "readout-entertained.h5").exists()
    result = stages.readout(replace(run, traces=[replace(trace, answer="Yes") for trace in run.traces]))
    assert isinstance(result.readouts["entertained"], Skipped)
    assert not (run.path / "readout-entertained.h5").exists()
