"""Runs of the planted model that several folders' tests read. A test that changes one takes a copy."""

import pytest

from secondthoughts.activations import Item
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.probe.paraphrasing import paraphrase
from support import planted, reader
from support.traced import trace_into


@pytest.fixture(scope="session")
def implicatures(tmp_path_factory, planted_folder):
    """A run on implicatures alone. The model's state before thinking shows whether a prompt is a control."""
    folder = tmp_path_factory.mktemp("implicatures")
    return trace_into(folder / "run", planted_folder, planted.items(12)[:12], doses="natural")


@pytest.fixture(scope="session")
def probed_run(tmp_path_factory, planted_folder):
    """A run with every site and with paraphrases, on which `probe` has been run."""
    extra = {"pragmatic_paraphrase": "as it is", "literal_paraphrase": f"this{planted.MARKER}"}
    items = [
        Item(f"Nora, {n}: this or that?", ["Yes", "No"], "Yes", "No", id=f"or-{n}", trigger="or", extra=extra)
        for n in range(16)
    ]
    settings = {"doses": "natural", "record_prompt": True, "record_branch": True, "max_thinking": 200}
    run = trace_into(tmp_path_factory.mktemp("probed") / "run", planted_folder, items, **settings)
    paraphrase(run, limit=10, dtype="float32")
    stages.probe(run, full=True)
    return run


@pytest.fixture(scope="session")
def reading_run(tmp_path_factory, reader_folder):
    """A run of the model with a planted reading."""
    return trace_into(
        tmp_path_factory.mktemp("reading") / "run", reader_folder, reader.items(72, 12), **reader.SETTINGS
    )
