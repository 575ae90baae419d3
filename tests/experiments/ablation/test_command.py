"""`ablate` from the command line, a study file and the manual."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from secondthoughts.experiments.study import Study
from secondthoughts.interp import Reasoner
from support import ROOT, planted
from support.ablations import SETTINGS, marker_axis, table
from support.traced import write_items


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "zero blocks.2.hook_mlp_out"], "no layer 2"),
        (["-i", "zero blocks.0.hook_mlp_out span=answer", "--mode", "fresh"], "takes the mode replay"),
        (["-i", "zero blocks.0.hook_mlp_out", "--mode", "anew"], "'replay' or 'fresh'"),
        (["-i", "zero blocks.0.hook_mlp_out span=500:600"], "lies outside"),
        (["-i", "patch blocks.0.hook_mlp_out source=nobody"], "no trace 'nobody'"),
        (["-i", "patch blocks.0.hook_mlp_out span=0:5"], "finds nothing"),
        (["-i", "add blocks.0.hook_resid_post direction=absent.h5"], "no file absent.h5"),
        (["--mode", "fresh"], "are for --intervention"),
        (["-i", "zero blocks.0.hook_mlp_out", "--start", "0"], "takes no start"),
        (["-i", "none blocks.0.hook_mlp_out"], "is a control"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(run, command, monkeypatch, arguments, message):
    monkeypatch.setattr(Reasoner, "load", None)
    assert message in command("ablate", run.path, *arguments, status=2).err
    assert not (run.path / "ablations").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_a_study_file_runs_its_interventions(run, planted_folder, command):
    (folder := Path("elsewhere")).mkdir()
    np.save(folder / "own.npy", marker_axis(planted_folder))
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SETTINGS.items())
    (folder / "study.toml").write_text(
        f'model = "{planted_folder}"\nitems = "{write_items(folder.resolve() / "items.jsonl", planted.items(24))}"\n'
        f'out = "{run.path}"\n{settings}mode = "fresh"\n'
        'interventions = ["add blocks.1.hook_resid_post direction=own.npy strength=0.1",\n'
        '{ operation = "mean", site = "blocks.0.hook_z", heads = [0], span = "answer", mode = "replay" }]\n'
    )
    Path("bad.toml").write_text(f'model = "{planted_folder}"\nout = "never"\ninterventions = ["zero blocks.9.hook_z"]')
    assert "no layer 9" in command("run", "bad.toml", status=2).err and not Path("never").exists()
    command("run", folder / "study.toml")
    rows = table(run)
    assert set(zip(rows.intervention[~rows.control], rows["mode"][~rows.control], strict=True)) == {
        ("add", "fresh"),
        ("mean", "replay"),
    }
    assert "span=answer heads=0" in (run.path / "report.html").read_text()
    assert "span=answer heads=0" in command("ablate", run.path, "--study", folder / "study.toml").out


@pytest.mark.slow
def test_the_manuals_examples_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "ablations.md").read_text()
    how_to, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(how_to.splitlines()) < 20
    Path("examples.py").write_text("\n".join([how_to, *others]))
    runpy.run_path("examples.py")
    assert set(table(run).role) >= {"test", "no-op", "resampled", "random"}
    Path("study.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    assert [arm.mode for arm in Study.read("study.toml").interventions] == ["fresh", "replay"]
