"""The guide for newcomers, followed to the letter."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import grimp
import pytest
import typer.main

from secondthoughts.activations import Manifest, RunWriter
from secondthoughts.experiments import cli
from secondthoughts.experiments.stages import STAGES
from support import ROOT

GUIDE = (ROOT / "docs/architecture.md").read_text()


def test_every_command_is_where_the_guide_says():
    found = {}
    for names, options, work in re.findall(r"^\| (`.*) \| `(\S+\.py)` \| (.*) \|$", GUIDE.split("## Add a")[0], re.M):
        found |= dict.fromkeys(re.findall(r"`([\w-]+)`", names), str(ROOT / "experiments" / options))
        for path in re.findall(r"`(\S+(?:\.py|/))`", work):
            assert (ROOT / "experiments" / path).exists(), path
    commands = typer.main.get_command(cli.app).commands
    files = {name: command.callback.__wrapped__.__code__.co_filename for name, command in commands.items()}
    assert {name: os.path.realpath(file) for name, file in files.items()} == found


def test_a_stage_imports_only_from_those_before_it_in_the_list():
    graph, names = grimp.build_graph("secondthoughts.experiments", cache_dir=None), [stage.name for stage in STAGES]
    layers = [*reversed(names), "stage", "tracks", "cells"]
    assert {folder.parent.name for folder in ROOT.glob("experiments/stages/*/__init__.py")} == set(names)
    assert not graph.find_illegal_dependencies_for_layers(layers, containers={"secondthoughts.experiments.stages"})


@pytest.mark.slow
def test_the_toy_stage_takes_one_folder_and_one_list(tmp_path):
    package = tmp_path / "secondthoughts"
    for name in ("activations", "probes", "interp", "experiments"):
        shutil.copytree(ROOT / name, package / name)
    (stage := package / "experiments/stages/length").mkdir()
    (stage / "__init__.py").touch()
    for name, code in re.findall(r"^`(\w+\.\w+)` .*\n\n```\w+\n((?s:.*?))```", GUIDE, re.M):
        (stage / name).write_text(code)
    with (stage.parent / "__init__.py").open("a") as listed:
        listed.write("from secondthoughts.experiments.stages.length.section import LENGTH\nSTAGES += (LENGTH,)\n")
    run = shutil.copytree(ROOT / "tests/formats/2/run", tmp_path / "run")

    def command(name):
        line = [sys.executable, "-c", "from secondthoughts.experiments import cli; cli.main()", name, run]
        return subprocess.check_output(line, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)

    sentence = command("length").strip()
    assert sentence.startswith("The model thinks for") and sentence in command("report")
    assert sentence in (run / "report.html").read_text() and (run / "lengths.csv").exists()
    assert json.loads((run / "summary.json").read_text())["length"]["tokens"]["value"] > 0
    assert (run / "figures/lengths.png").exists() and "lengths.pdf" in (run / "report.html").read_text()
    with RunWriter(run, Manifest.read(run), []) as writer:
        writer.add(replace(writer.run.traces[0], seed=7))
    assert (run / "outdated/lengths.csv").exists() and not (run / "lengths.csv").exists()
