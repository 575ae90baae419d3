"""A parameter that is held in a faster form until someone uses its values, and is an ordinary one from then on."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.interp.models.weights.linears import Bias, Inputs, Int8, Outputs, Packing

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "is_meta", "grad", "requires_grad")
_METHODS = ("size", "dim", "numel", "nelement", "element_size", "is_floating_point", "is_inference", "__len__")
WITHOUT_VALUES = {
    *(getattr(torch.Tensor, name).__get__ for name in (*_PROPERTIES, "_version")),
    *(getattr(torch.Tensor, name) for name in _METHODS),
}
"""What can be asked of a packed weight without unpacking it."""
SETTING_GRADIENTS = {torch.Tensor.requires_grad_, torch.Tensor.requires_grad.__set__}  # type: ignore[attr-defined]


class LazyChecksum:
    """The checksum of a weight as it was packed. It is computed only when it is needed, or before the packing goes."""

    def __init__(self, packing: Packing) -> None:
        self._state: Packing | str = packing

    def value(self) -> str:
        if isinstance(self._state, Packing):
            self._state = self._state.checksum()
        return self._state


class PackedWeight(nn.Parameter):
    """A parameter whose layer multiplies by its packing. Any other use unpacks it, so every edit takes effect."""

    packing: Packing
    first_checksum: LazyChecksum
    is_tied: bool
    """It has a second use, as a tied embedding has, and keeps its plain values for that."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        keywords = keywords or {}
        if function is nn.functional.linear and not keywords and isinstance(arguments[1], cls):
            inputs, weight, *bias = arguments
            return _linear(inputs, weight.packing, bias[0] if bias else None)
        looks_up = function is nn.functional.embedding and arguments[1].is_tied and not keywords.get("max_norm")
        freezes = function in SETTING_GRADIENTS and False in (*arguments[1:], *keywords.values())
        if not (looks_up or freezes or function in WITHOUT_VALUES):
            for weight in _packed_in([arguments, keywords]):
                weight.unpack()
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **keywords)

    def unpack(self) -> None:
        """Makes it a plain parameter in place, so that whoever holds this one sees the edits."""
        with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
            if not self.is_tied:
                self.data = self.packing.dense()
        self.first_checksum.value()
        del self.packing, self.first_checksum, self.is_tied
        self.__class__ = nn.Parameter  # type: ignore[assignment]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), nn.Parameter(values_of(self).clone(), requires_grad=False))

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.unpack()
        return self.__reduce_ex__(protocol)


def pack(weight: torch.Tensor, packing: Packing, *, tied: bool = False) -> None:
    """Turns a parameter into a `PackedWeight` in place, as torch does with its uninitialised parameters."""
    weight.requires_grad_(False)
    # Whatever reads the memory behind torch's back gets no plausible numbers.
    placeholder = torch.tensor(torch.nan, dtype=packing.dtype).expand(weight.shape)
    weight.data = weight.data.to(packing.dtype) if tied else placeholder
    weight.__class__ = PackedWeight
    vars(weight).update(packing=packing, first_checksum=LazyChecksum(packing), is_tied=tied)


def values_of(weight: torch.Tensor) -> torch.Tensor:
    """Returns a weight's values, for reading only. A packed one stays packed."""
    if not isinstance(weight, PackedWeight):
        return weight
    with torch._C.DisableTorchFunctionSubclass():
        return weight.data if weight.is_tied else weight.packing.dense()


def _packed_in(value: Any) -> Iterator[PackedWeight]:
    if isinstance(value, PackedWeight):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _packed_in(part)


def _linear(inputs: Inputs, packing: Packing, bias: Bias) -> Outputs:
    if not (torch.is_grad_enabled() and (inputs.requires_grad or (bias is not None and bias.requires_grad))):
        return packing.multiply(inputs.detach() if inputs.requires_grad else inputs, bias)
    if isinstance(packing, Int8):
        raise UserError("Rounding to int8 has no gradient. Load the model in bfloat16 or float32.")
    return _Product.apply(inputs, packing, bias)


class _Product(torch.autograd.Function):
    """The gradient of a layer's inputs and bias. The dense weights exist only while they are needed."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, packing: Packing, bias: torch.Tensor | None) -> torch.Tensor:
        context.packing = packing
        return packing.multiply(inputs.detach(), bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, torch.Tensor | None]:
        of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0) if context.needs_input_grad[2] else None
        return gradient @ context.packing.dense(), None, of_bias
