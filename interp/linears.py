"""Forms of a linear layer that a processor multiplies faster, or holds in less memory, than the plain one."""

import math
from typing import Any

import scipy.linalg
import torch
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.interp import panels
from secondthoughts.interp.hardware import Hardware, has_fast_bfloat16


class _Product(torch.autograd.Function):
    """The gradient of a layer's inputs. Its dense weights exist only for the moment in which they are needed."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: nn.Module) -> torch.Tensor:
        context.layer = layer
        return type(layer).forward(layer, inputs.detach())  # hooks on the layer have been called already

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient @ context.layer.weight, None


class BlockedLinear(nn.Module):
    """A bfloat16 linear layer in oneDNN's blocked layout, which a plain layer converts to on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.blocked, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight, 64), linear.bias
        self.in_panels = panels.can_read(self.blocked, weight)

    @property
    def weight(self) -> torch.Tensor:
        return self.blocked.to_dense()

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        if inputs.requires_grad:
            return _Product.apply(inputs, self)
        if self.in_panels and panels.suits(inputs, self.blocked, self.bias):
            return panels.multiply(inputs, self.blocked, self.bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.blocked, self.bias, "none", [], "")


class WidenedLinear(nn.Module):
    """A linear layer that keeps bfloat16 weights and computes in float32: the same numbers in half the memory."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed, self.bias = panels.pack(linear.weight.detach()), linear.bias

    @property
    def weight(self) -> torch.Tensor:
        return panels.unpack(self.packed).float()

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        if inputs.requires_grad:
            return _Product.apply(inputs, self)
        if panels.suits(inputs, self.packed, self.bias):
            return panels.multiply(inputs, self.packed, self.bias)
        return nn.functional.linear(inputs, self.weight, self.bias)


class Int8Linear(nn.Module):
    """Weights and inputs rounded to 8 bits, each row with its own scale. It is not exact.

    Both are first turned by one Hadamard matrix in blocks. That leaves their product as it is, and spreads the few huge
    values of a residual, which would otherwise use up a row's whole range.
    """

    BLOCK = 64
    rounds_to_int8 = True

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        block = math.gcd(linear.in_features, self.BLOCK)
        self.turn, self.bias = torch.tensor(scipy.linalg.hadamard(block) / block**0.5, dtype=torch.float32), linear.bias
        rounded, scales = self._round(linear.weight.detach())
        self.scales, self.zeros = scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self.blocked = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [64, linear.in_features])

    def _round(self, rows: Float[torch.Tensor, "row d_in"]) -> tuple[torch.Tensor, torch.Tensor]:
        turned = (rows.float().reshape(-1, len(self.turn)) @ self.turn).view(rows.shape)
        scales = turned.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / 127
        return turned.div_(scales).round_(), scales

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        if inputs.requires_grad and torch.is_grad_enabled():
            raise UserError("Rounding to int8 has no gradient. Load the model in bfloat16 or float32.")
        rounded, scales = self._round(inputs.flatten(0, -2))
        weights = self.blocked, self.scales, self.zeros, None
        outputs = torch.ops.onednn.qlinear_pointwise(
            rounded.add_(128).to(torch.uint8), 1.0, 128, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs = outputs.mul_(scales).to(inputs.dtype).view(*inputs.shape[:-1], len(self.scales))
        return outputs if self.bias is None else outputs + self.bias


Form = type[BlockedLinear | WidenedLinear | Int8Linear]


def fastest_form(hardware: Hardware) -> Form | None:
    """None where the plain layer is the fastest."""
    if hardware.int8:
        return Int8Linear
    blocks = hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16 and has_fast_bfloat16(hardware.device)
    return BlockedLinear if blocks else None
