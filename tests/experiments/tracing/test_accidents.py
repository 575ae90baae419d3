"""Kills, full disks, full memory and broken downloads cost no finished trace."""

import errno
import hashlib
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.storage import verification
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.interp.engine import PackedEngine
from support import doomed, oracle

KILLS = int(os.environ.get("KILLS", 8))


@pytest.fixture(scope="module")
def study(tiny_folder, tmp_path_factory):
    settings = {"limit": 8, "doses": "off,7,natural", "max_thinking": 20, "max_answer": 3, "batch_size": 2}
    whole = Study(model=str(tiny_folder), items="demo", dtype="float32", out=tmp_path_factory.mktemp("run"), **settings)
    trace(whole)
    return whole


def stored(folder):
    """Every trace has to be whole, and in one shard only."""
    if not (folder / "manifest.json").exists():
        return set()
    run = Run.open(folder)
    assert sum(map(len, run.index.values())) == len(run.traces)
    assert all(len(made.residuals(1)) == made.thinking_tokens + 1 for made in run.traces)
    return {made.id for made in run.traces}


def assert_resumes(study, folder):
    assert 0 < len(stored(folder)) < 24
    trace(study.model_copy(update={"out": folder}))
    oracle.assert_same_runs(folder, study.out)


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing_and_a_reader_sees_only_whole_traces(study, tmp_path, caplog):
    context, chance = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(
        ["secondthoughts.experiments.backends.local", "transformers.models.llama.modeling_llama"]
    )
    kills, folders, seen = 0, [tmp_path / "0"], set()
    while kills < KILLS:
        folder, (hearing, writing) = folders[-1], context.Pipe(duplex=False)
        child = context.Process(target=doomed.trace, args=[study.model_copy(update={"out": folder}), writing])
        child.start()
        writing.close()
        hearing.recv()
        enough = len(seen) + chance.randrange(4)
        while child.is_alive() and len(seen) < enough:
            seen |= stored(folder)
            time.sleep(0.005)
        time.sleep(chance.expovariate(50))
        child.kill()
        child.join()
        assert child.exitcode in (0, -9)
        kills += child.exitcode == -9
        before, seen = seen, stored(folder)
        assert before <= seen
        if len(seen) == 24:
            folders.append(tmp_path / str(len(folders)))
            seen = set()
    for folder in folders:
        trace(study.model_copy(update={"out": folder}))
        assert len(stored(folder)) == 24 and not verification.damaged_files(folder)
        oracle.assert_same_runs(folder, study.out)
    assert "Left out" not in caplog.text


@pytest.mark.parametrize("part", ["traces", "residuals"])
@pytest.mark.slow
def test_a_full_disk_keeps_what_was_stored(study, tmp_path, monkeypatch, part):
    trace(study.model_copy(update={"out": tmp_path, "limit": 2}))
    sync = os.fsync

    def fill_up(descriptor):
        if any((tmp_path / part).glob(".*.draft")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space left.*the same command resumes"):
        patch.setattr(os, "fsync", fill_up)
        trace(study.model_copy(update={"out": tmp_path}))
    assert not list(tmp_path.rglob("*.draft"))
    assert_resumes(study, tmp_path)


@pytest.mark.slow
def test_a_write_that_fails_midway_gives_one_plain_error(tmp_path):
    program = """
import resource, pathlib, numpy
from secondthoughts.activations.files import writing_h5
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    with writing_h5(pathlib.Path("large.h5"), "traces") as file:
        for name in "abcdefgh":
            file.create_dataset(name, data=numpy.zeros(1000), fletcher32=True)
except OSError as error:
    print(error.errno)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr, list(tmp_path.iterdir())) == (str(errno.EFBIG), "", [])


@pytest.mark.parametrize("allocate", [torch.empty, pytest.param(bytearray, marks=pytest.mark.slow)])
def test_running_out_of_memory_keeps_finished_traces(study, tmp_path, monkeypatch, allocate):
    run = PackedEngine.run

    def run_out(engine, tasks, settings):
        for step, count in enumerate(run(engine, tasks, settings)):
            yield allocate(2**60) if step == 40 else count

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"memory ran out.*lower --batch-size"):
        patch.setattr(PackedEngine, "run", run_out)
        trace(study.model_copy(update={"out": tmp_path}))
    assert_resumes(study, tmp_path)


@pytest.fixture
def hub(tiny_folder):
    """Serves the tiny model under any name. While `hub.broken`, the connection closes before its weights."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = "/resolve/" in self.path and (path := tiny_folder / Path(self.path).name).is_file()
            content = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header(
                *("ETag", hashlib.sha1(content).hexdigest()) if found else ("X-Error-Code", "EntryNotFound")
            )
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            self.wfile.write(b"" if server.broken and self.path.endswith(".safetensors") else content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.broken = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_broken_download_gets_advice_and_the_same_command_then_works(hub, tmp_path):
    places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
    line = [Path(sys.executable).with_name("secondthoughts"), "trace", "--model", "some/model", "--out", "run"]
    line += ["--items", "demo", "--limit", "1", "--max-thinking", "4", "--max-answer", "1"]

    def call():
        environment = os.environ | places | {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        return subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)

    first = call()
    assert first.returncode == 2 and "taken up by the same command" in first.stderr, first.stderr
    hub.broken = False
    assert "holds 2 traces" in call().stdout
