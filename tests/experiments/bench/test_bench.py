"""The benchmark's contenders do the job that they are timed on. No test here asserts a time."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from secondthoughts.activations import UserError
from secondthoughts.experiments.bench import contenders, exactness, machine, script, vllm
from secondthoughts.experiments.bench.machine import Demand, Rates, demand_of
from secondthoughts.experiments.bench.runner import Results, TimedRun, table
from secondthoughts.experiments.bench.workload import Timing, Workload, set_up
from secondthoughts.interp.engine.cpu import rowwise
from support import synthetic


@pytest.fixture
def setup(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workload = Workload(
        model=str(tiny_folder), items="demo", traces=3, tokens=12, cut_every=5, dtype="float32", device="cpu"
    )
    return set_up(workload)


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


@pytest.mark.slow
def test_the_limit_asks_for_no_more_arithmetic_than_the_engine_does(setup, monkeypatch):
    monkeypatch.setattr(rowwise, "suits", lambda query: False)  # the counter does not see compiled attention
    with FlopCounterMode(display=False) as counter:
        timing = contenders.engine(setup)
    assert timing.lengths == [12] * 3
    assert 0.3 < demand_of(setup).flop / counter.get_total_flops() < 1


def test_the_other_contenders_run(setup):
    assert contenders.pass_per_cut(setup).tokens_read > 3 * 4 * min(len(job.prompt_ids) for job in setup.jobs)
    assert contenders.generate_batch(setup).scaled is None


def test_llama_cpp_gets_the_job_and_its_times_are_scaled_to_it(setup, tmp_path, monkeypatch):
    program = tmp_path / contenders.LLAMA_CPP
    program.write_text("""#!/bin/sh\necho "$@" > flags\necho loading\necho '{"t_pp": 2.0, "t_tg": 5.0}'\n""")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    timing, prompts = contenders.llama_cpp(setup), [len(job.prompt_ids) for job in setup.jobs]
    assert "-ntg 12 -npl 3" in Path("flags").read_text()
    assert timing.seconds == pytest.approx(5 + 2 * (sum(prompts) - 2 * len(setup.shared)) / (sum(prompts) // 3))


def test_vllm_gets_the_job_and_has_no_time_without_its_residuals(setup, monkeypatch):
    asked = []

    def generate(prompts, settings, **_):
        asked[:] = zip(prompts, settings if isinstance(settings, list) else [settings], strict=True)
        return [SimpleNamespace(outputs=[SimpleNamespace(token_ids=[0] * each["max_tokens"])]) for _, each in asked]

    mock = SimpleNamespace(SamplingParams=dict, LLM=lambda *_, **__: SimpleNamespace(generate=generate))
    monkeypatch.setitem(sys.modules, "vllm", mock)
    monkeypatch.setenv("VLLM_PLUGINS", "some")
    setup = setup.with_lengths([5, 12, 8])
    with pytest.raises(UserError, match="recorded no residuals"):
        vllm.generate(setup, lens=True)
    assert asked[0][1]["extra_args"] == {"output_residual_stream": list(setup.recording.layers)}
    vllm.generate(setup)
    given = [(prompt["prompt_token_ids"], each["max_tokens"]) for prompt, each in asked]
    assert given == [(job.prompt_ids, job.cap) for job in setup.jobs]


def test_an_engine_that_is_off_is_not_timed(setup, monkeypatch):
    assert exactness.measure_exactness(setup).residuals < 1e-4
    reasoner = setup.reasoner()
    reasoner.model.model.layers[0].register_forward_hook(
        lambda _, __, output: output + (reasoner.model.config._attn_implementation == "secondthoughts")
    )
    monkeypatch.setattr(type(setup), "reasoner", lambda _: reasoner)
    with pytest.raises(UserError, match="nothing was timed"):
        exactness.measure_exactness(setup)


@pytest.mark.slow
def test_decoding_steps_have_few_shapes(command):
    said = command("bench-step", "--traces", 8, "--tokens", 40).out
    assert int(re.search(r"They have (\d+) shapes", said)[1]) <= 4


def test_a_worker_stands_still_while_the_machine_is_measured_and_goes_on_after_an_error(monkeypatch):
    def reaches(status):
        return any(worker.status() == status or time.sleep(0.01) for _ in range(3000))

    def measure(_matmul):
        assert reaches(psutil.STATUS_STOPPED)
        raise KeyboardInterrupt

    monkeypatch.setattr(machine, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Rates, "measure", measure)
    with psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as worker:
        try:
            with pytest.raises(KeyboardInterrupt):
                machine.measure_in_pauses(worker, Future(), None)
            assert reaches(psutil.STATUS_SLEEPING)
        finally:
            worker.kill()


def test_pauses_are_taken_out_of_a_timing_and_give_its_rates():
    times = [(0, 1), (9, 11), (14, 15), (30, 31)]
    stops = [machine.Pause(start, end, Rates(flops=start, bandwidth=1)) for start, end in times]
    timing, rates = machine.without_pauses(stops, Timing(seconds=100, generating=50, span=(10, 20)))
    assert (timing.seconds, timing.generating) == pytest.approx((80, 40))
    assert [rate.flops for rate in rates] == [9, 14]
    timing, rates = machine.without_pauses(stops, Timing(seconds=1, span=(28, 29)))
    assert (timing.seconds, [rate.flops for rate in rates]) == (1, [30])


def test_the_table_corrects_for_the_machines_speed():
    def entry(name, flops, **timing):
        rates, demand = [Rates(flops=flops, bandwidth=1e9)], Demand(flop=30e9, bytes_read=1e9)
        return TimedRun(contender=name, timing=Timing(**timing), rates=rates, demand=demand)

    entries = [
        entry("ours", 4e9, seconds=10, lengths=[5]),
        entry("script", 2e9, seconds=60, generating=40),
        entry("hooked", 8e9, seconds=100, scaled="a part"),
    ]
    text = table(Results(workload=Workload(), entries=entries))
    assert "script | 60.0 | 60.0 to 60.0 | 1 | 6.00 | 2 | 3.00 |" in text
    assert "(scaled) | 140.0 | 140.0 to 140.0 | 1 | 14.00 | 8 | 22.00 |" in text
    assert "limit | 7.5 | 7.5 to 7.5 | 1 | 0.75 |" in text


@pytest.mark.slow
def test_bench_resumes_and_refuses_another_workload(command, tiny_folder):
    flags = ["bench", "--model", tiny_folder, "--items", "demo", "--traces", 2, "--tokens", 8]
    flags += ["--repeats", 1, "--natural"]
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


def test_the_sweep_and_the_loop_that_it_is_timed_against_give_the_same_estimates(command, tmp_path):
    said = command("bench-probe", synthetic.run(tmp_path / "run", synthetic.cancelling()[0]).path).out
    assert "10 features, 8 penalties and 16 training sets, over 480 cuts" in said
    assert float(re.search(r"differ by at most (\d+\.\d+)", said)[1]) < 0.01


@pytest.mark.slow
def test_the_memory_of_probe_is_measured_on_a_run_that_is_then_removed(command, tmp_path):
    run = synthetic.run(tmp_path / "run", synthetic.cancelling()[0])
    before = sorted(run.path.rglob("*"))
    assert "`probe` on 60 traces" in command("bench-probe", run.path, "--gigabytes", 60 * 61 * 96 / 1e9).out
    assert sorted(run.path.rglob("*")) == before
