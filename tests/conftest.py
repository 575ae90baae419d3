import gc
import os
import sys
from types import SimpleNamespace

import pytest

from secondthoughts.experiments import cli
from support import ROOT, planted, reader, tiny

SHARED = ROOT.parent / "shared"


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that torch and transformers hold, for half a second


@pytest.fixture(scope="session", autouse=True)
def assumed_rates():
    """A forecast would time large matrix products for each batch size, which takes longer than the traces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("secondthoughts.experiments.study.forecast.measure_flops", lambda *_: (1e10, 1e9))
        yield


@pytest.fixture
def two_threads():
    """`make test` gives each process one, and the compiled kernels have to be right when they share out their work."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared():
    def find(name):
        if not (SHARED / name).exists():
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"the third-party files in ../shared/{name} are absent")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny"), tiny.model())


@pytest.fixture(scope="session")
def planted_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("planted"), planted.model(), planted.tokenizer())


@pytest.fixture(scope="session")
def reader_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("reader"), reader.model(), reader.tokenizer())


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["secondthoughts", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def unrendered_figures(monkeypatch):
    """Collects a report's figures in the place of rendering them, which would take most of its time."""
    figures = []
    monkeypatch.setattr(
        "secondthoughts.experiments.display.images._save", lambda made, _: figures.append(made) or (b"", b"")
    )
    return figures
