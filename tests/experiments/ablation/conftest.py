"""A run of a model with a planted circuit: head 0 of block 0 notices one word, and changes the answer."""

import shutil

import pytest

from secondthoughts.activations import Run
from support import planted
from support.ablations import trace_into


@pytest.fixture(scope="session")
def traced(tmp_path_factory, planted_folder):
    return trace_into(tmp_path_factory.mktemp("ablate") / "run", planted_folder, planted.items(24))


@pytest.fixture
def run(traced, tmp_path):
    return Run.open(shutil.copytree(traced.path, tmp_path / "runs" / "demo"))
