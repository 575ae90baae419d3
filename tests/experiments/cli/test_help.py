"""`--help` and `--version`."""

import re
import subprocess
import sys
import tomllib

from typer.main import get_command

from secondthoughts.experiments.cli import app
from secondthoughts.experiments.options import ANALYSE, GROUPS, WITH_MODEL
from support import ROOT


def test_the_version_is_the_packages(command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert command("--version").out == f"secondthoughts {project['version']}\n"


def test_help_imports_neither_numpy_nor_torch():
    code = "from secondthoughts.experiments.cli import main; main()"
    said = subprocess.run([sys.executable, "-X", "importtime", "-c", code, "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in said.stderr.splitlines()}
    assert said.returncode == 0 and "Usage" in said.stdout
    assert "typer" in imported and not imported & {"numpy", "torch"}


def test_help_lists_every_command_in_a_group(command):
    plain_text = re.sub(r"\x1b\[[\d;]*m", "", command("--help").out)
    panels = re.findall(r"╭─ (.+?) ─+╮\n(.*?)╰", plain_text, re.DOTALL)
    listed = {title: re.findall(r"^│ ([a-z]\S*)", rows, re.MULTILINE) for title, rows in panels if title != "Options"}
    assert list(listed) == list(GROUPS)
    assert sorted(name for names in listed.values() for name in names) == sorted(get_command(app).commands)
    assert {"probe", "locate", "readout"} <= set(listed[ANALYSE]) and "ablate" in listed[WITH_MODEL]
