"""The planted model's run on two families of implicatures and on controls, with its readouts."""

from dataclasses import replace

import pytest

from secondthoughts.experiments import stages
from support import planted
from support.traced import trace_into


@pytest.fixture(scope="session")
def run(tmp_path_factory, planted_folder):
    items = [
        replace(item, family="or") if n % 2 and item.pragmatic else item for n, item in enumerate(planted.items(30))
    ]
    return trace_into(tmp_path_factory.mktemp("readout") / "run", planted_folder, items, doses="natural")


@pytest.fixture(scope="session")
def result(run):
    return stages.readout(run, most_changed=40)
