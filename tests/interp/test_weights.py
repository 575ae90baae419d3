import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from secondthoughts.activations import UserError
from secondthoughts.interp import Reasoner
from secondthoughts.interp.hardware import has_fast_bfloat16
from secondthoughts.interp.weights import BlockedLinear, WidenedLinear
from support import oracle, tiny


@pytest.fixture(scope="module")
def narrow_folder(tmp_path_factory):
    """Large enough for its matrices to be held in another form."""
    model = tiny.model(hidden_size=256, intermediate_size=1100, initializer_range=0.03).bfloat16()
    return tiny.save(tmp_path_factory.mktemp("narrow"), model)


def test_widened_weights_give_float32s_numbers(narrow_folder):
    reasoner = Reasoner.load(narrow_folder, dtype="float32", device="cpu")
    assert isinstance(reasoner.model.model.layers[0].mlp.up_proj, WidenedLinear)
    plain = AutoModelForCausalLM.from_pretrained(narrow_folder, dtype=torch.float32)
    oracle.assert_exact(plain, reasoner.think("Why?", max_thinking=20))


@pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="this processor has no fast bfloat16")
def test_blocked_weights_are_the_checkpoints(narrow_folder):
    reasoner = Reasoner.load(narrow_folder, device="cpu")
    plain = AutoModelForCausalLM.from_pretrained(narrow_folder, dtype=torch.bfloat16)
    assert isinstance(reasoner.model.model.layers[0].mlp.up_proj, BlockedLinear)
    for name, module in plain.named_modules():
        if hasattr(module, "weight"):
            assert torch.equal(reasoner.model.get_submodule(name).weight, module.weight), name
    trace = reasoner.think("Why?", max_thinking=20)
    np.testing.assert_allclose(trace.option_logprobs[-1], oracle.option_logprobs(plain, trace, 20), atol=0.1)


def test_missing_weights_are_not_filled_with_noise(tmp_path):
    path = tiny.save(tmp_path, tiny.model()) / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if "1.mlp.up" not in name}, path)
    with pytest.raises(UserError, match="lacks 1 of its weights"):
        Reasoner.load(tmp_path)
