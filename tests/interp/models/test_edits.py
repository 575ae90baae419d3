"""An edit of a loaded model's weights takes effect, and changes the model's hash."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoModelForCausalLM

from secondthoughts.activations import UserError
from secondthoughts.interp import Nnsight, Reasoner, TransformerLens
from secondthoughts.interp.models.hardware import has_fast_bfloat16
from secondthoughts.interp.models.lens import read_lens
from secondthoughts.interp.models.weights import loading
from secondthoughts.interp.models.weights.checksums import BLOCK, condensed
from secondthoughts.interp.models.weights.linears import Blocked, Int8
from secondthoughts.interp.models.weights.packed import PackedWeight, pack
from support import oracle, tiny

DOWN = "model.layers.1.mlp.down_proj.weight"
SHORT = {"max_thinking": 4, "max_answer": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """bfloat16 weights with a tied output matrix, all of a size that can be packed."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16, "vocab_size": 320}
    return tiny.save(tmp_path_factory.mktemp("edits"), tiny.model(**sizes, tie_word_embeddings=True).bfloat16())


@pytest.fixture
def model(folder, monkeypatch):
    monkeypatch.setattr(loading, "LARGE", 1)
    return Reasoner.load(folder, dtype="float32", device="cpu")


@pytest.fixture
def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def down(network):
    return network.model.layers[1].mlp.down_proj


def packed_names(network):
    return {name for name, weight in network.named_parameters() if isinstance(weight, PackedWeight)}


def in_inference_mode(network):
    with torch.inference_mode():
        down(network).weight.mul_(2)


def by_gradient(network):
    weight = down(network).weight.requires_grad_()
    network(torch.tensor([[1, 2, 3]])).logits[0, -1].log_softmax(-1)[4].backward()
    torch.optim.SGD([weight], lr=0.1).step()


def swap_layers(network):
    first, second = (network.model.layers[index].mlp.down_proj for index in (0, 1))
    first.weight, second.weight = second.weight, first.weight


EDITS = {
    "in place": lambda network: down(network).weight.zero_(),
    "a view": lambda network: down(network).weight[:, :32].neg_(),
    "by index": lambda network: down(network).weight.__setitem__(slice(9), 1 / 3),
    "through data": lambda network: down(network).weight.data.mul_(3),
    "through numpy": lambda network: down(network).weight.detach().numpy().fill(0),
    "as out": lambda network: torch.mul(torch.eye(64), 3, out=down(network).weight),
    "by init": lambda network: nn.init.eye_(down(network).weight),
    "new data": lambda network: setattr(down(network).weight, "data", torch.eye(64)),
    "a new parameter": lambda network: setattr(down(network), "weight", nn.Parameter(torch.eye(64))),
    "named_parameters": lambda network: [w.zero_() for name, w in network.named_parameters() if "down_" in name],
    "state_dict": lambda network: network.state_dict()[DOWN].zero_(),
    "load_state_dict": lambda network: network.load_state_dict(network.state_dict() | {DOWN: torch.eye(64)}),
    "a part of a state dict": lambda network: network.load_state_dict({DOWN: torch.eye(64)}, strict=False),
    "an assigned state dict": lambda network: network.load_state_dict({DOWN: torch.eye(64)}, False, assign=True),
    "the tied embedding": lambda network: network.get_input_embeddings().weight.data[::2].mul_(2),
    "the tied output matrix": lambda network: network.lm_head.weight[::2].mul_(2),
    "a norm": lambda network: network.model.norm.weight.data.mul_(2),
    "in inference mode": in_inference_mode,
    "by gradient": by_gradient,
    "swapped layers": swap_layers,
}


@pytest.mark.parametrize("edit", tiny.slow_but(EDITS, "in place", "through numpy", "the tied embedding", "by gradient"))
def test_an_edit_does_what_it_does_to_a_plain_model(model, plain, edit):
    assert {DOWN, "model.embed_tokens.weight"} <= packed_names(model.model)
    before = model.think("Why?", ["Yes", "No"], **SHORT)
    for network in (model.model, plain):
        EDITS[edit](network)
    after = model.think("Why?", ["Yes", "No"], **SHORT)
    oracle.assert_exact(plain, after)
    assert np.abs(after.option_logprobs[0] - before.option_logprobs[0]).max() > 0.01
    assert after.model == model.info
    assert after.model.commit != before.model.commit
    assert after.model.name == f"{before.model.name} (edited)"


def test_the_hash_follows_the_values(model):
    first, weight = model.info, down(model.model).weight
    saved = weight.clone()
    assert model.info == first
    commits = set()
    for factor in (2, 3, 2):
        weight.copy_(factor * saved)
        commits.add(model.info.commit)
    assert len(commits - {first.commit}) == 2
    weight.copy_(saved)
    assert model.info == first


def test_only_a_weight_that_is_used_is_unpacked(model):
    packed = packed_names(model.model)
    model.think("Why?", ["Yes", "No"], **SHORT)
    read_lens(model.model, [1, 2])
    model.model.requires_grad_(False).num_parameters()
    assert packed_names(model.model) == packed
    down(model.model).weight.norm()
    assert packed_names(model.model) == packed - {DOWN}


def test_a_loaded_model_is_copied_and_saved_whole(model, plain, tmp_path):
    copied, pickled = copy.deepcopy(model.model), io.BytesIO()
    torch.save(down(model.model), pickled)
    pickled.seek(0)
    assert torch.equal(torch.load(pickled, weights_only=False).weight, down(plain).weight)
    model.model.save_pretrained(tmp_path)
    for other in (copied, AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)):
        torch.testing.assert_close(other.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("edit", ["in place", "a new parameter", "a norm"])
def test_an_edit_under_running_traces_is_refused(model, edit):
    traces = model.trace(tiny.ITEMS, batch_size=1, **SHORT)
    next(traces)
    EDITS[edit](model.model)
    with pytest.raises(UserError, match="edited while traces were being made"):
        list(traces)


def test_reading_a_weight_under_running_traces_is_allowed(model):
    norms = [float(down(model.model).weight.norm()) for _ in model.trace(tiny.ITEMS, batch_size=1, **SHORT)]
    assert norms == norms[:1] * len(tiny.ITEMS)


@pytest.mark.parametrize("kind", [Nnsight, TransformerLens])
def test_a_library_follows_an_edit_and_an_old_trace_needs_consent(model, plain, kind):
    library, old = kind(model), model.think("Why?", ["Yes", "No"], **SHORT)
    for network in (model.model, plain):
        EDITS["a new parameter"](network)
    with pytest.raises(UserError, match=r"other weights.*model\.info = None"):
        library.replay(old)
    model.info = None
    (outcome,) = library.replay(old)
    expected = oracle.option_logprobs(plain, old, old.thinking_tokens)
    np.testing.assert_allclose(outcome.after.option_logprobs[-1], expected, atol=1e-4)


def test_a_blocked_weight_is_edited():
    layer = nn.Linear(64, 64, dtype=torch.bfloat16 if has_fast_bfloat16(torch.device("cpu")) else torch.float32)
    expected = copy.deepcopy(layer.requires_grad_(False))
    inputs = torch.randn(3, 64, dtype=layer.weight.dtype)
    pack(layer.weight, Blocked(layer.weight.detach()))
    torch.testing.assert_close(layer(inputs), expected(inputs), atol=0.02, rtol=0)
    for linear in (layer, expected):
        linear.weight[:32].zero_()
    assert torch.equal(layer(inputs), expected(inputs))


def test_an_int8_weight_says_how_to_load_the_model_for_editing():
    layer = nn.Linear(64, 64).requires_grad_(False)
    pack(layer.weight, Int8(layer.weight.detach()))
    for edit in (lambda: layer.weight.zero_(), lambda: layer.load_state_dict({"weight": torch.eye(64)}, strict=False)):
        with pytest.raises((UserError, RuntimeError), match='Load the model with dtype="float32"'):
            edit()


def test_the_sums_that_leave_an_accelerator_show_every_kind_of_edit():
    weight = torch.randn(6, BLOCK + 1, generator=torch.Generator().manual_seed(0))
    nudged = [weight.clone(), weight.clone()]
    for other, place in zip(nudged, [(0, 0), (-1, -1)], strict=True):
        other[place] = other[place].nextafter(torch.tensor(9.0))
    variants = [weight, -weight, weight.flip(0), weight.flip(1), *nudged]
    assert len({condensed(variant.view(-1).view(torch.uint8)).numpy().tobytes() for variant in variants}) == 6
