"""Formats of a linear layer's weight that a processor multiplies faster, or holds in less memory, than the plain."""

import math
from abc import ABC, abstractmethod
from typing import TypeAlias

import scipy.linalg
import torch
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.interp.models.hardware import Hardware, has_fast_bfloat16
from secondthoughts.interp.models.weights import panels
from secondthoughts.interp.models.weights.checksums import checksum

Inputs: TypeAlias = Float[torch.Tensor, "*token d_in"]
Outputs: TypeAlias = Float[torch.Tensor, "*token d_out"]
Matrix: TypeAlias = Float[torch.Tensor, "d_out d_in"]
Bias: TypeAlias = Float[torch.Tensor, " d_out"] | None


class Packing(ABC):
    """A weight matrix in another format. It never changes."""

    dtype: torch.dtype
    """The type of the matrix that it stands for."""

    @abstractmethod
    def dense(self) -> Matrix:
        """Returns a fresh copy of the plain matrix."""

    @abstractmethod
    def multiply(self, inputs: Inputs, bias: Bias) -> Outputs:
        """Returns what `torch.nn.functional.linear` gives, without a gradient."""

    def checksum(self) -> str:
        """Returns the checksum of the plain matrix."""
        return checksum(self.dense())


class Blocked(Packing):
    """bfloat16 weights in oneDNN's blocked layout, which a plain layer converts to on every call."""

    def __init__(self, weight: Matrix) -> None:
        self.blocked, self.dtype = torch.ops.mkldnn._reorder_linear_weight(weight, 64), weight.dtype
        self.in_panels = panels.can_read(self.blocked, weight)

    def dense(self) -> Matrix:
        return self.blocked.to_dense()

    def multiply(self, inputs: Inputs, bias: Bias) -> Outputs:
        if self.in_panels and panels.suits(inputs, self.blocked, bias):
            return panels.multiply(inputs, self.blocked, bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.blocked, bias, "none", [], "")


class Upcast(Packing):
    """bfloat16 weights that are multiplied in float32: the same numbers in half the memory."""

    dtype = torch.float32

    def __init__(self, weight: Matrix) -> None:
        self.packed = panels.pack(weight)

    def dense(self) -> Matrix:
        return panels.unpack(self.packed).float()

    def multiply(self, inputs: Inputs, bias: Bias) -> Outputs:
        if panels.suits(inputs, self.packed, bias):
            return panels.multiply(inputs, self.packed, bias)
        return nn.functional.linear(inputs, self.dense(), bias)


class Int8(Packing):
    """Weights and inputs rounded to 8 bits, each row with its own scale. It is not exact.

    Both are first rotated by one Hadamard matrix in blocks. That leaves their product as it is, and spreads the few
    huge values of a residual, which would otherwise use up a row's whole range.
    """

    BLOCK = 64
    rounds_to_int8 = True

    def __init__(self, weight: Matrix) -> None:
        block, self.dtype = math.gcd(weight.shape[1], self.BLOCK), weight.dtype
        self.rotation = torch.tensor(scipy.linalg.hadamard(block) / block**0.5, dtype=torch.float32)
        rounded, scales = self._round(weight)
        self.scales, self.zeros = scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self.blocked = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [64, weight.shape[1]])

    def dense(self) -> Matrix:
        raise UserError(
            "This weight was rounded to int8, and can be neither read nor edited. "
            'Load the model with dtype="float32" or dtype="bfloat16".'
        )

    def checksum(self) -> str:
        return checksum(self.scales)

    def _round(self, rows: Float[torch.Tensor, "row d_in"]) -> tuple[torch.Tensor, torch.Tensor]:
        rotated = (rows.float().reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)
        scales = rotated.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / 127
        return rotated.div_(scales).round_(), scales

    def multiply(self, inputs: Inputs, bias: Bias) -> Outputs:
        rounded, scales = self._round(inputs.flatten(0, -2))
        weights = self.blocked, self.scales, self.zeros, None
        outputs = torch.ops.onednn.qlinear_pointwise(
            rounded.add_(128).to(torch.uint8), 1.0, 128, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs = outputs.mul_(scales).to(inputs.dtype).view(*inputs.shape[:-1], len(self.scales))
        return outputs if bias is None else outputs + bias


WeightFormat = type[Blocked | Upcast | Int8]


def fastest_format(hardware: Hardware) -> WeightFormat | None:
    """Returns the format that this hardware multiplies fastest, or None if that is the plain weight."""
    if hardware.int8:
        return Int8
    blocks = hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16 and has_fast_bfloat16(hardware.device)
    return Blocked if blocks else None
