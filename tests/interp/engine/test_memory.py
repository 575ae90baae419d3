"""The memory plan, for published configs on the cards that people have."""

import pytest
import torch
from transformers import AutoConfig, DynamicCache

from secondthoughts.activations import Recording, Sampling, UserError
from secondthoughts.interp.engine.memory import plan_memory
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.shape import shape_of
from secondthoughts.interp.models.weights import quantised
from secondthoughts.interp.models.weights.loading import memory_beside_weights, weight_bytes
from support import tiny

SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "tie_word_embeddings")
QWEN3 = {
    "4B": (36, 2560, 9728, 32, True),
    "8B": (36, 4096, 12288, 32, False),
    "14B": (40, 5120, 17408, 40, False),
    "32B": (64, 5120, 25600, 64, False),
}
LONGEST = 200 + Sampling().max_thinking + Sampling().max_answer


def published(folder, architecture, **sizes):
    AutoConfig.for_model(architecture, dtype="bfloat16", **sizes).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return Checkpoint.open(folder)


def qwen3(folder, size):
    shared = {"vocab_size": 151_936, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 40_960}
    return published(folder, "qwen3", **dict(zip(SIZES, QWEN3[size], strict=True)), **shared)


def default_plan(checkpoint, card, **options):
    recording, free = Recording(layers=checkpoint.shape.layers(None)), memory_beside_weights(checkpoint, card)
    return plan_memory(checkpoint.shape, card, recording, [LONGEST] * 900, [()] * 900, free, **options)


@pytest.mark.parametrize(
    ("size", "billions", "gigabytes"), [("4B", 4.0, 16), ("8B", 8.2, 24), ("14B", 14.8, 40), ("32B", 32.8, 80)]
)
def test_keys_and_values_get_most_of_a_card(tmp_path, size, billions, gigabytes):
    checkpoint, card = qwen3(tmp_path, size), Hardware.planned_gpu(gigabytes)
    assert round(checkpoint.parameters / 1e9, 1) == billions
    plan, free = default_plan(checkpoint, card), memory_beside_weights(checkpoint, card)
    cache_bytes = plan.cache_tokens * QWEN3[size][0] * 2 * 8 * 128 * 2
    assert 0.8 * free <= cache_bytes < plan.peak_bytes <= free
    assert plan.traces_at_once(600) >= 50


def test_a_card_that_is_too_small_is_refused(tmp_path):
    with pytest.raises(UserError, match="of memory beside the weights"):
        default_plan(qwen3(tmp_path, "8B"), Hardware.planned_gpu(18))


def test_padded_batches_are_planned_at_their_caps(tmp_path):
    checkpoint, card = qwen3(tmp_path, "8B"), Hardware.planned_gpu(80)
    plan = default_plan(checkpoint, card, padded=True)
    assert 1 < plan.batch_size <= default_plan(checkpoint, card).cache_tokens / (3 * LONGEST)


def test_a_hybrid_pays_for_its_attention_layers_and_its_states(tmp_path):
    """The defaults of this config are Qwen3.5-9B's."""
    checkpoint, card = published(tmp_path, "qwen3_5_text"), Hardware.planned_gpu(40)
    assert checkpoint.shape.kv_values == 8 * 2 * 4 * 256
    plan = default_plan(checkpoint, card)
    assert plan.traces_at_once(600) > 150 and plan.peak_bytes <= memory_beside_weights(checkpoint, card)


@pytest.mark.parametrize("architecture", tiny.HYBRID)
@torch.inference_mode()
def test_the_size_of_a_state_is_what_transformers_keeps(architecture):
    model = tiny.model(architecture)
    cache = DynamicCache(config=model.config)
    model(torch.arange(9)[None], past_key_values=cache)
    kinds = (getattr(layer, name, {}) for layer in cache.layers for name in ("conv_states", "recurrent_states"))
    held = sum(state.nbytes for kind in kinds for state in kind.values() if state is not None)
    assert shape_of(model).state_bytes == held


def test_mxfp4_counts_as_it_will_lie_in_memory(tmp_path, monkeypatch):
    sizes = {"num_hidden_layers": 24, "num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"}}
    checkpoint, card = published(tmp_path, "gpt_oss", **sizes), Hardware.planned_gpu(24)
    monkeypatch.setattr(quantised, "is_kernels_available", lambda: True)
    assert weight_bytes(checkpoint, card) == pytest.approx(13.8e9, rel=0.01)
    monkeypatch.setattr(quantised, "is_kernels_available", lambda: False)
    with pytest.raises(UserError, match=r"needs 41\.8 GB.*MXFP4 weights are widened.*`kernels`"):
        memory_beside_weights(checkpoint, card)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU may keep them")
def test_fp8_is_widened_on_a_processor(tmp_path):
    checkpoint = published(tmp_path, "qwen3", quantization_config={"quant_method": "fp8"})
    assert weight_bytes(checkpoint, Hardware(torch.device("cpu"), torch.bfloat16)) == 2 * checkpoint.parameters
