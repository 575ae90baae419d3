import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from secondthoughts.experiments import cli
from support import planted, tiny

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"the third-party files in ../shared/{name} are absent")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tiny"), tiny.model())


@pytest.fixture(scope="session")
def planted_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("planted"), planted.model(), planted.tokenizer())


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
