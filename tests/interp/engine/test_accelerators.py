"""Each of these runs where its hardware is."""

import copy

import numpy as np
import pytest
import torch

from secondthoughts.experiments.bench.stand_in import never_ending
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import PackedEngine
from secondthoughts.interp.models.hardware import Hardware
from support import kernels, oracle, tiny


def on(device, present):
    return pytest.param(device, marks=pytest.mark.skipif(not present, reason=f"there is no {device} here"))


CUDA, MPS = on("cuda", torch.cuda.is_available()), on("mps", torch.backends.mps.is_available())
TWO_GPUS = on("cuda:0,cuda:1", torch.cuda.device_count() > 1)
needs_cuda = CUDA.marks[0]
SETTINGS = {"doses": ["off", 7, "natural"], "layers": "all", "max_thinking": 30, "max_answer": 3}


@pytest.fixture
def replays(monkeypatch):
    """Collects the graphs as they are replayed."""
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(graph) or replay(graph))
    return replayed


def on_both(model):
    return Reasoner(model, tiny.tokenizer()), Reasoner(copy.deepcopy(model).cuda(), tiny.tokenizer())


def traces_of(reasoner, **settings):
    return sorted(reasoner.trace(tiny.ITEMS, **SETTINGS | settings), key=lambda trace: trace.id)


@pytest.mark.parametrize("device", [CUDA, MPS, TWO_GPUS])
@pytest.mark.parametrize("architecture", [*tiny.PACKED, *tiny.HYBRID])
def test_an_accelerator_matches_plain_passes_on_the_cpu(tmp_path, device, architecture):
    model = tiny.model(architecture)
    reasoner = Reasoner.load(tiny.save(tmp_path, model), device=device, dtype="float32")
    assert len(reasoner.hardware.devices) == len(device.split(","))
    assert reasoner.why_slower is None
    for trace in traces_of(reasoner):
        oracle.assert_exact(model, trace)


@needs_cuda
def test_graphs_in_overlapping_steps_give_the_traces_of_a_processor(monkeypatch, replays):
    monkeypatch.setattr(Hardware, "overlap_from", 4)
    processor, gpu = on_both(tiny.model("qwen3"))
    for ours, theirs in zip(traces_of(gpu, seeds=3), traces_of(processor, seeds=3), strict=True):
        oracle.assert_same(ours, theirs)
    assert len(replays) > 30 > len(set(replays))


@needs_cuda
def test_a_job_gives_the_same_bits_again_in_bfloat16():
    reasoner = Reasoner(tiny.model("qwen2").to("cuda", torch.bfloat16), tiny.tokenizer())
    for first, second in zip(traces_of(reasoner, seeds=4), traces_of(reasoner, seeds=4), strict=True):
        assert np.array_equal(first.option_logprobs, second.option_logprobs)
        assert np.array_equal(first.residuals(2), second.residuals(2))


@needs_cuda
def test_a_hook_that_is_added_after_loading_sees_every_step(replays):
    processor, gpu = on_both(tiny.model())
    replays.clear()
    for reasoner in (processor, gpu):
        reasoner.model.model.layers[1].mlp.register_forward_hook(lambda _, __, output: -output)
    for ours, theirs in zip(traces_of(gpu), traces_of(processor), strict=True):
        oracle.assert_same(ours, theirs)
    assert not replays


@needs_cuda
def test_a_decoding_step_waits_for_the_gpu_once(monkeypatch):
    monkeypatch.setattr(Hardware, "free_rows", 0)
    reasoner = Reasoner(tiny.model("qwen3").cuda(), tiny.tokenizer())
    never_ending(reasoner)

    def waits(tokens):
        with torch.profiler.profile() as profile:
            list(reasoner.trace(tiny.ITEMS[:1], seeds=32, max_thinking=tokens, max_answer=0))
        return sum("Synchronize" in event.name for event in profile.events())

    waits(40)
    assert waits(72) - waits(40) == pytest.approx(32, abs=2)  # a trace may follow the start of its closer past the cap


@needs_cuda
def test_without_kernels_of_ours_a_gpu_is_still_exact(monkeypatch):
    monkeypatch.setattr(kernels.module("attention"), "LAUNCH", {"num_warps": 3})
    model = tiny.model("gpt_oss")
    reasoner = Reasoner(copy.deepcopy(model).cuda(), tiny.tokenizer())
    assert isinstance(reasoner.engine, PackedEngine) and "num_warps" in reasoner.why_slower
    for trace in traces_of(reasoner):
        oracle.assert_exact(model, trace)
