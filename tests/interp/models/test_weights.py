import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from secondthoughts.activations import UserError
from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware, has_fast_bfloat16
from secondthoughts.interp.models.weights import loading
from secondthoughts.interp.models.weights.linears import Blocked, Int8, Upcast
from secondthoughts.interp.models.weights.packed import values_of
from support import oracle, tiny


@pytest.fixture(scope="module")
def narrow_folder(tmp_path_factory):
    """Large enough for its matrices to be held in another form."""
    model = tiny.model(hidden_size=256, intermediate_size=1088, initializer_range=0.03).bfloat16()
    return tiny.save(tmp_path_factory.mktemp("narrow"), model)


def test_upcast_weights_give_float32s_numbers(narrow_folder):
    reasoner = Reasoner.load(narrow_folder, dtype="float32", device="cpu")
    assert isinstance(reasoner.model.model.layers[0].mlp.up_proj.weight.packing, Upcast)
    plain = AutoModelForCausalLM.from_pretrained(narrow_folder, dtype=torch.float32)
    oracle.assert_exact(plain, reasoner.think("Why?", ["Yes", "No"], max_thinking=20))


@pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="this processor has no fast bfloat16")
def test_blocked_weights_are_the_checkpoints(narrow_folder):
    reasoner = Reasoner.load(narrow_folder, device="cpu")
    plain = AutoModelForCausalLM.from_pretrained(narrow_folder, dtype=torch.bfloat16)
    assert isinstance(reasoner.model.model.layers[0].mlp.up_proj.weight.packing, Blocked)
    for name, module in plain.named_modules():
        if hasattr(module, "weight"):
            assert torch.equal(values_of(reasoner.model.get_submodule(name).weight), module.weight), name
    trace = reasoner.think("Why?", ["Yes", "No"], max_thinking=20)
    np.testing.assert_allclose(trace.option_logprobs[-1], oracle.option_logprobs(plain, trace, 20), atol=0.1)


@pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="this processor has no fast bfloat16")
def test_a_tied_output_matrix_is_blocked_and_its_embedding_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "LARGE", 1)
    plain = tiny.model(hidden_size=256, tie_word_embeddings=True).bfloat16()
    checkpoint, hardware = Checkpoint.open(tiny.save(tmp_path, plain)), Hardware.choose("cpu")
    model, embedding = Reasoner.load(checkpoint, device="cpu").model, plain.get_input_embeddings().weight
    assert isinstance(model.lm_head.weight.packing, Blocked)
    assert torch.equal(model.lm_head.weight.packing.dense(), embedding)
    assert torch.equal(model.get_input_embeddings().weight, embedding)
    assert loading.weight_bytes(checkpoint, hardware) == 2 * (plain.num_parameters() + embedding.numel())


def test_missing_weights_are_not_filled_with_noise(tmp_path):
    path = tiny.save(tmp_path, tiny.model()) / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if "1.mlp.up" not in name}, path)
    with pytest.raises(UserError, match="lacks 1 of its weights"):
        Reasoner.load(tmp_path)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_vnni"), reason="this processor has no VNNI")
def test_int8_is_close_even_with_an_outlier_and_is_labelled(narrow_folder):
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(2, 5, 256)
    inputs[..., 3], linear.weight[:, 3] = 40, 0
    assert (Int8(linear.weight).multiply(inputs, linear.bias) - linear(inputs)).norm() < 0.03 * linear(inputs).norm()
    trace = Reasoner.load(narrow_folder, dtype="int8", device="cpu").think("Why?", ["Yes", "No"], max_thinking=20)
    plain = AutoModelForCausalLM.from_pretrained(narrow_folder, dtype=torch.float32)
    assert trace.dtype == "int8"
    np.testing.assert_allclose(trace.option_logprobs[-1], oracle.option_logprobs(plain, trace, 20), atol=0.1)


def test_a_quantised_checkpoint_gives_its_own_numbers(tmp_path):
    pytest.importorskip("bitsandbytes")
    folder, four_bits = (
        tiny.save(tmp_path / "plain", tiny.model(hidden_size=64, intermediate_size=128, head_dim=16)),
        BitsAndBytesConfig(load_in_4bit=True),
    )
    tiny.save(
        tmp_path / "small",
        AutoModelForCausalLM.from_pretrained(folder, quantization_config=four_bits, device_map="cpu"),
    )
    reasoner = Reasoner.load(tmp_path / "small", dtype="float32", device="cpu")
    assert type(reasoner.model.model.layers[0].mlp.up_proj).__name__ == "Linear4bit"
    oracle.assert_exact(reasoner.model, reasoner.think("Why?", ["Yes", "No"], max_thinking=20))


def test_free_memory_keeps_to_the_tightest_limit_of_a_job(tmp_path, monkeypatch):
    for group, limit, used in (("slurm", 9000, 2000), ("slurm/job", 5000, 1000), ("slurm/job/step", "max", 900)):
        (tmp_path / group).mkdir()
        (tmp_path / group / "memory.max").write_text(f"{limit}\n")
        (tmp_path / group / "memory.stat").write_text(f"anon {used}\nfile 3000\n")
    (tmp_path / "own").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr("secondthoughts.interp.models.hardware.CGROUPS", tmp_path)
    monkeypatch.setattr("secondthoughts.interp.models.hardware.OWN_CGROUP", tmp_path / "own")
    assert Hardware.choose("cpu").free_memory() == 4000
