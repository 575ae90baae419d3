import shutil
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.experiments.items import load_items

REFERENCE = Path(__file__).parents[2] / "reference"


def test_the_reference_run_can_still_grow_on_the_builtin_items():
    run = Run.open(REFERENCE)
    assert set(load_items("demo")) <= set(run.items) <= set(load_items("builtin"))


def test_the_reference_run_is_reported_without_model_or_residuals(command):
    shutil.copytree(REFERENCE, "run", ignore=shutil.ignore_patterns("residuals"))
    assert "`secondthoughts record` adds residuals" in command("probe", "run").out
    assert "hold the pragmatic reading and then cancel it" in command("locate", "run").out
    assert "some (flipped)" in command("report", "run").out
