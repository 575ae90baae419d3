"""Sweeps on Ray and job arrays, held to a single process."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.storage.locks import WHOLE, ItemShard
from secondthoughts.experiments.display import progress
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.sweep import cluster
from secondthoughts.experiments.sweep.work import Resources, Worker, resources_for
from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.weights.loading import weight_bytes
from support import planted, tiny

SETTINGS = """
items = "items.jsonl"
doses = ["off", 8, "natural"]
conditions = ["plain", "stop-phrase"]
seeds = 2
max_thinking = 24
max_answer = 2
cut_every = 8
dtype = "float32"
batch_size = 2
out = "sweep"
"""


def study_of(folder, models, items):
    (folder / "items.jsonl").write_text("".join(json.dumps(as_row(item)) + "\n" for item in planted.items(items)))
    (folder / "study.toml").write_text(f"models = {json.dumps(list(map(str, models)))}{SETTINGS}")
    return "study.toml"


def assert_same(folder, alone):
    ours, theirs = Run.open(folder), Run.open(alone)
    assert [(t.id, t.token_ids, t.answer_ids) for t in ours.traces] == [
        (t.id, t.token_ids, t.answer_ids) for t in theirs.traces
    ]
    assert sum(map(len, ours.index.values())) == len(ours.traces), "a trace was stored twice"
    assert ours.layers == theirs.layers and (ours.lens.weight == theirs.lens.weight).all()
    for table in ("answers.csv", "curves.csv", "effects.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(run.path / table) for run in (ours, theirs)), atol=1e-4)


def test_a_job_array_may_count_from_0_or_from_1():
    assert ItemShard.parse("3/3") == ItemShard.parse("0/3") == ItemShard(0, 3)


@pytest.mark.slow
def test_shards_of_a_job_array_add_up_to_one_run(command, tmp_path, tiny_folder):
    study, folder = study_of(tmp_path, [tiny_folder], 2), Path("sweep") / tiny_folder.name
    sizes = []
    for number in (3, 1, 2):
        command("trace", study, "--shard", f"{number}/3")
        sizes.append(len(Run.open(folder).traces))
    assert sizes == [16, 24, 32]
    text = Path(study).read_text().replace(json.dumps(str(tiny_folder)), f"{{ name = '{tiny_folder}', stage = 'RL' }}")
    Path(study).write_text(text)
    assert "already holds" in command("trace", study).err and Run.open(folder).manifest.lineage.stage == "RL"
    command("trace", study, "--out", "alone")
    assert_same(folder, Path("alone") / tiny_folder.name)
    assert "I/N" in command("trace", study, "--shard", "4/3", status=2).err


@pytest.fixture
def two_nodes(tmp_path_factory, monkeypatch):
    """Each has one core. Its address is on loopback."""
    script = (
        "import sys, ray.cluster_utils as c; nodes = c.Cluster(shutdown_at_exit=False);"
        "[nodes.add_node(num_cpus=1, memory=2e9, object_store_memory=10**8, include_dashboard=False) for _ in 'ab'];"
        "print(nodes.address, flush=True); sys.stdin.read(); nodes.shutdown()"
    )
    private = cluster.private_environment(home := tmp_path_factory.mktemp("home"))
    for name in (name for name in private if name.startswith("RAY_")):
        monkeypatch.setenv(name, private[name])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=home, env=os.environ | private, **pipes) as head:
        yield SimpleNamespace(address=head.stdout.readline().strip(), process=psutil.Process(head.pid))


@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")
@pytest.mark.slow
def test_two_nodes_match_one_process_though_a_worker_is_killed(command, tmp_path, tiny_folder, two_nodes, monkeypatch):
    study, folder = study_of(tmp_path, [tiny_folder], 32), tmp_path / "sweep" / tiny_folder.name
    killed, over = [], threading.Event()

    def kill_a_worker():
        while not list(folder.glob("traces/*.h5")):
            if over.wait(0.02):
                return
        stored = Run.open(folder)
        place = {item.id: number % 2 for number, item in enumerate(stored.items)}
        lock = f".lock-{place[stored.traces[0].item.id]}-of-2"
        for process in two_nodes.process.children(recursive=True):
            if process.name().startswith("ray::") and any(f.path.endswith(lock) for f in process.open_files()):
                process.kill()
                killed.append(len(stored.traces))

    (killer := threading.Thread(target=kill_a_worker)).start()
    try:
        err = command("sweep", study, "--address", two_nodes.address).err
    finally:
        over.set()
        killer.join()
    assert two_nodes.address.startswith("127.0.0.1:") and "was lost" in err
    assert len(killed) == 1 and 0 < killed[0] < 512
    command("trace", study, "--out", "alone", "--batch-size", 64)
    assert_same(folder, Path("alone") / tiny_folder.name)

    # A relative path leads each process to a folder of its own, as a disk that is not shared would.
    monkeypatch.setattr(Path, "resolve", lambda path: path.relative_to(tmp_path) if ".check-" in path.name else path)
    with cluster.connected(two_nodes.address), pytest.raises(UserError, match="every node mounts at the same path"):
        cluster.check_nodes(tmp_path)


@pytest.mark.slow
def test_a_ray_of_its_own_goes_on_past_models_that_fail_and_resumes(command, tmp_path, tiny_folder):
    shutil.copytree(tiny_folder, "good")
    (shutil.copytree(tiny_folder, tmp_path / "broken") / "model.safetensors").write_bytes(b"no weights")
    (tmp_path / "empty").mkdir()
    study = study_of(tmp_path, ["broken", "empty", "good"], 1)
    program = Path(sys.executable).with_name("secondthoughts")
    result = subprocess.run([program, "sweep", study], capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert "broken: failed. The weights" in result.stdout and "empty: failed" in result.stdout
    assert "good: done" in result.stdout and len(Run.open("sweep/good").traces) == 16
    assert "good" in (tmp_path / "sweep/compare.html").read_text()
    assert "Adding" not in command("sweep", study, "--models", "good").err


def test_the_time_left_does_not_count_loading(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 600, 700]).__next__))
    bars = progress.SweepProgress({"model": 1301})
    bars.update("model", 1, "at work")
    bars.update("model", 101, "at work")
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("starting") and second.endswith("about 20 min left")


def test_a_worker_asks_for_what_its_model_needs():
    config = tiny.model().config
    checkpoint = SimpleNamespace(parameters=70e9, outer_parameters=0, quantisation={}, config=config)
    plan = SimpleNamespace(study=Study(dtype="bfloat16"), checkpoint=checkpoint)
    gpus, cpus = cluster.Node(64, 10**12, 8, 80 * 10**9), cluster.Node(64, 10**12, 0, 0)
    request = resources_for(plan, [gpus, cpus], 8, None)
    assert (request, request.placed(plan.study).device) == (Resources(8, 3, 0), "cuda:0,cuda:1,cuda:2")
    assert resources_for(plan, [cpus], 4, None) == Resources(16, 0, 250 * 10**9)
    assert resources_for(plan, [cpus], 8, None) == Resources(8, 0, 176 * 10**9)
    with pytest.raises(UserError, match="needs 3 GPUs"):
        resources_for(plan, [cluster.Node(64, 10**12, 2, 80 * 10**9)], 2, None)


def test_a_worker_keeps_to_the_memory_that_it_asked_for(tiny_folder, tmp_path):
    study = Study(model=str(tiny_folder), items="demo", limit=1, max_thinking=8, dtype="float32", out=tmp_path)
    plan = Plan(study)
    tight = Resources(1, 0, weight_bytes(plan.checkpoint, Hardware.choose("cpu", "float32")) + 1000)
    with pytest.raises(UserError, match="memory beside the weights, and 0 MB is free"):
        Worker(study, plan.design, tight, Path.cwd()).trace(WHOLE, False)


def test_models_with_one_short_name_get_folders_of_their_own():
    studies = Study(models=["a/model", "b/model", "a/model@step-1", "api:openai/gpt-5"], out=Path("out")).each_model()
    assert Counter(study.folder.parent for study in studies) == {Path("out"): 4}
    assert len({study.folder for study in studies}) == 4 and studies[0].folder.name == "model"


def test_a_model_that_is_chosen_by_name_keeps_what_the_file_says_of_it():
    (study,) = Study.read("paper", models="allenai/OLMo-2-1124-7B").each_model()
    assert (study.model_spec.stage, study.model_spec.conditions) == ("base", ["few-shot"])
