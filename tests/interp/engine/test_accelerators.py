"""Each of these runs where its hardware is."""

import numpy as np
import pytest
import torch

from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import PackedEngine
from secondthoughts.interp.engine.cuda.tiles import attend_blocks
from support import oracle, tiny


def on(device, present):
    return pytest.param(device, marks=pytest.mark.skipif(not present, reason=f"there is no {device} here"))


CUDA, MPS = on("cuda", torch.cuda.is_available()), on("mps", torch.backends.mps.is_available())
TWO_GPUS = on("cuda:0,cuda:1", torch.cuda.device_count() > 1)


@pytest.mark.parametrize("device", ["cpu", CUDA, MPS])
@pytest.mark.parametrize("rows", [2, 37])
def test_kernels_give_softmax_attention_and_its_log_sum(device, rows):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 2, rows, 16), torch.randn(3, 2, 128, 16), torch.randn(3, 2, 128, 16)
    mask = -5e4 * (torch.rand(3, 1, rows, 128) < 0.5)
    scores = 0.3 * queries @ keys.mT + mask
    mixed, log_sum = attend_blocks(*(tensor.to(device) for tensor in (queries, keys, values, mask)), 0.3, None)
    np.testing.assert_allclose(mixed.cpu(), scores.softmax(-1) @ values, atol=1e-4)
    np.testing.assert_allclose(log_sum.cpu(), scores.logsumexp(-1), atol=1e-4)


@pytest.mark.parametrize("device", [CUDA, MPS, TWO_GPUS])
@pytest.mark.parametrize("architecture", ["llama", "gpt_oss", "gemma2", "qwen3_5_text"])
def test_an_accelerator_matches_plain_passes_on_the_cpu(tmp_path, device, architecture):
    model = tiny.model(architecture)
    reasoner = Reasoner.load(tiny.save(tmp_path, model), device=device, dtype="float32")
    assert len(reasoner.hardware.devices) == len(device.split(","))
    assert isinstance(reasoner.engine, PackedEngine) == (architecture in tiny.PACKED)
    for trace in reasoner.trace(tiny.ITEMS, doses=["off", 7, "natural"], layers="all", max_thinking=30, max_answer=3):
        oracle.assert_exact(model, trace, tolerance=1e-3)


@pytest.mark.parametrize("device", [CUDA])
def test_waiting_for_the_gpu_does_not_grow_with_the_batch(tiny_folder, device):
    reasoner = Reasoner.load(tiny_folder, device=device, dtype="float32")

    def waits(seeds):
        with torch.profiler.profile() as profile:
            list(reasoner.trace(tiny.ITEMS[:1], seeds=seeds, max_thinking=8, max_answer=0))
        return sum("Synchronize" in event.name for event in profile.events())

    assert 0 < waits(32) < 2 * waits(4)
