import pytest
import torch

from secondthoughts.interp import compiled
from secondthoughts.interp.models.weights import panels
from secondthoughts.interp.models.weights.linears import Blocked, Upcast
from secondthoughts.interp.models.weights.packed import pack, values_of

pytestmark = pytest.mark.usefixtures("two_threads")
in_bfloat16 = pytest.mark.skipif(
    not compiled.has("avx512bf16") or compiled.has("amx-bf16"), reason="the kernel is for AVX-512 BF16 without AMX"
)


def linear(d_in, d_out, bias=False):
    torch.manual_seed(0)
    return torch.nn.Linear(d_in, d_out, bias=bias).bfloat16().requires_grad_(False)


def packed(form, d_in, d_out, bias=False):
    layer = linear(d_in, d_out, bias)
    pack(layer.weight, form(layer.weight.detach()))
    if bias:
        layer.bias.data = layer.bias.data.to(layer.weight.dtype)
    return layer


@pytest.mark.parametrize(("d_in", "d_out", "bias"), [(1376, 512, True), (512, 1024, False)])
def test_upcast_weights_give_float32s_product(d_in, d_out, bias):
    layer, exact = packed(Upcast, d_in, d_out, bias), linear(d_in, d_out, bias).double()
    assert torch.equal(values_of(layer.weight).double(), exact.weight)
    for rows in [*range(1, 15), 200]:
        inputs = torch.randn(1, d_in, rows).mT
        assert panels.suits(inputs, layer.weight.packing.packed, layer.bias)
        torch.testing.assert_close(layer(inputs).double(), exact(inputs.double()), rtol=0, atol=1e-5)


def test_gradients_pass_through_upcast_weights():
    inputs = torch.ones(1, 512, requires_grad=True)
    layer = packed(Upcast, 512, 64, bias=True)
    layer.bias.requires_grad_()
    layer(inputs)[0, 3].backward()
    assert torch.equal(inputs.grad[0], linear(512, 64).weight[3].float())
    assert torch.equal(layer.bias.grad, torch.eye(64)[3])


@in_bfloat16
@pytest.mark.parametrize(("d_in", "d_out", "bias"), [(1376, 512, True), (512, 1024, False)])
def test_every_number_of_rows_gives_the_rounded_product(d_in, d_out, bias):
    layer, exact = packed(Blocked, d_in, d_out, bias), linear(d_in, d_out, bias).double()
    assert layer.weight.packing.in_panels
    for rows in [*range(1, 15), panels.MOST_ROWS]:
        inputs = torch.randn(1, d_in, rows).bfloat16().mT
        outputs, expected = panels.multiply(inputs, layer.weight.packing.blocked, layer.bias), exact(inputs.double())
        torch.testing.assert_close(outputs.double(), expected, rtol=2**-8, atol=1e-5)
        assert torch.equal(layer(inputs), outputs)


@in_bfloat16
def test_another_layout_is_noticed():
    weight = linear(512, 1024).weight
    assert panels.can_read(torch.ops.mkldnn._reorder_linear_weight(weight, 64), weight)
    assert not panels.can_read(weight.to_mkldnn(), weight)
    assert not Blocked(linear(512, 1000).weight).in_panels


@in_bfloat16
@pytest.mark.parametrize("inputs", [torch.ones(2, 512), torch.ones(2, 256).bfloat16(), torch.ones(0, 512).bfloat16()])
def test_what_the_kernel_would_misread_is_left_to_torch(inputs):
    blocked = Blocked(linear(512, 1024).weight).blocked
    assert panels.suits(torch.ones(2, 512).bfloat16(), blocked, None)
    assert not panels.suits(inputs, blocked, None)
