"""The benchmark's contenders do the job that they are timed on. No test here asserts a time."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from secondthoughts.experiments.bench import generators, hooked, ours, script
from secondthoughts.experiments.bench.limit import Demand
from secondthoughts.experiments.bench.workload import Setup, Workload


@pytest.fixture
def setup(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workload = Workload(
        model=str(tiny_folder), items="demo", traces=3, tokens=12, cut_every=5, dtype="float32", device="cpu"
    )
    return Setup.of(workload)


@torch.inference_mode()
def test_the_careful_script_computes_the_same_things(setup):
    setup, model = setup.with_lengths([5, 12, 8]), script.plain_model(setup)
    generated = script.generate(model, setup, setup.jobs)
    answers = script.force(model, setup, generated)
    assert set(answers) == {(row, cut) for row, job in enumerate(generated.jobs) for cut in setup.cuts(job)}
    for (row, cut), logprobs in answers.items():
        job = generated.jobs[row]
        context = job.prompt_ids + generated.tokens[row, :cut].tolist()
        plain = model(torch.tensor([context + job.suffix_ids]), output_hidden_states=True)
        first_tokens = [ids[0] for option in job.option_ids for ids in option]
        np.testing.assert_allclose(logprobs, plain.logits[0, -1].log_softmax(-1)[first_tokens], atol=1e-4)
        np.testing.assert_allclose(
            generated.residuals[1][row, cut], plain.hidden_states[2][0, len(context) - 1], atol=1e-4
        )


def test_the_limit_asks_for_no_more_arithmetic_than_the_engine_does(setup):
    with FlopCounterMode(display=False) as counter:
        timing = ours.engine(setup)
    assert timing.lengths == [12] * 3
    assert 0.3 < Demand.of(setup).flop / counter.get_total_flops() < 1


def test_the_other_contenders_run(setup):
    assert hooked.pass_per_cut(setup).tokens_read > 3 * 4 * min(len(job.prompt_ids) for job in setup.jobs)
    assert generators.generate_batch(setup).scaled is None


def test_bench_resumes_and_refuses_another_workload(command, tiny_folder):
    flags = [
        "bench",
        "--model",
        tiny_folder,
        "--items",
        "demo",
        "--traces",
        2,
        "--tokens",
        8,
        "--repeats",
        1,
        "--natural",
    ]
    command(*flags, "--only", "ours")
    said = command(*flags, "--only", "script")
    assert "ours:" not in said.err
    assert [entry["contender"] for entry in json.loads(Path("runs/bench.json").read_text())["entries"]] == [
        "ours",
        "script",
    ]
    assert "(a) careful" in said.out
    assert "(d) the machine's limit" in said.out
    assert "another --tokens" in command(*flags, "--tokens", 9, status=2).err
    assert "equal lengths only" in command(*flags, "--only", "generate-batch", status=2).err
