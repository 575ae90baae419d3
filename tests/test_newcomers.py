"""What someone does first: install it, and follow the manual."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("activations", "probes", "interp", "experiments")


@pytest.mark.slow
def test_the_wheel_has_every_file_and_runs_the_whole_job(tmp_path, planted_folder):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    files = {f"secondthoughts/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert files <= set(wheel.namelist())
        wheel.extractall(site)
    program = "from secondthoughts.experiments import cli; print(cli.__file__); cli.main()"
    line = [sys.executable, "-c", program, "run", "--model", planted_folder, "--items", "demo", "--limit", "2"]
    out = subprocess.check_output(line, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert out.startswith(str(site)) and list(tmp_path.glob("runs/*/report.html"))


@pytest.mark.slow
@pytest.mark.weights
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=ROOT / "docs")
    assert list(tmp_path.glob("*/run/report.html"))
    assert sum("image/png" in out.get("data", ()) for cell in notebook.cells for out in cell.get("outputs", ())) == 2


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_manuals_links_lead_somewhere():
    broken = []
    for page in (
        *ROOT.glob("*.md"),
        *ROOT.glob("docs/*.md"),
        ROOT / "docs/tutorial.ipynb",
        *ROOT.glob("examples/*/*.ipynb"),
    ):
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
