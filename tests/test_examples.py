"""The worked examples, whose notebooks need the real model, against their stored runs."""

import nbformat
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.report.document import summarise
from secondthoughts.experiments.study import Study
from support import ROOT

SHOWN = {"hints": ["switches"], "arithmetic": ["curves", "locate", "probe", "readout"]}


@pytest.mark.parametrize("name", SHOWN)
def test_a_notebook_is_short_and_shows_what_its_stored_run_holds(name):
    folder = ROOT / "examples" / name
    cells = [cell for cell in nbformat.read(folder / f"{name}.ipynb", as_version=4).cells if cell.cell_type == "code"]
    assert sum(bool(line) for cell in cells for line in cell.source.splitlines()) < 25
    run = Run.open(folder / "run")
    assert set(Study.read(folder / f"{name}.toml").load_items()) == set(run.items) and len(run.items) >= 60
    printed, summary = "".join(output.get("text", "") for cell in cells for output in cell.outputs), summarise(run)
    for stage in SHOWN[name]:
        assert summary.findings(stage)[0] in printed
