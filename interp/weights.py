"""Loading weights, and holding them in the form that a processor multiplies fastest."""

from collections import Counter
from typing import Any

import torch
from jaxtyping import Float
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.utils.logging import set_tqdm_hook

from secondthoughts.activations import UserError
from secondthoughts.interp import allocator
from secondthoughts.interp.checkpoint import Checkpoint, first_line
from secondthoughts.interp.hardware import Hardware, has_fast_bfloat16

LARGE = 2**18
"""Smaller matrices gain nothing from another form."""


class BlockedLinear(nn.Module):
    """A bfloat16 linear layer in oneDNN's blocked layout, which a plain layer converts to on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.blocked, self.bias = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64), linear.bias

    @property
    def weight(self) -> torch.Tensor:
        return self.blocked.to_dense()

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.blocked, self.bias, "none", [], "")


class WidenedLinear(nn.Module):
    """A linear layer that keeps bfloat16 weights and computes in float32: the same numbers in half the memory."""

    ROWS = 512

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.narrow, self.bias = linear.weight.detach(), linear.bias

    @property
    def weight(self) -> torch.Tensor:
        return self.narrow.float()

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        # A few rows at a time, so that they are still in the cache when they are multiplied.
        outputs = torch.cat([nn.functional.linear(inputs, rows.float()) for rows in self.narrow.split(self.ROWS)], -1)
        return outputs if self.bias is None else outputs + self.bias


def widens(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    """Whether float32 arithmetic will run on weights that stay in the checkpoint's bfloat16."""
    narrow = checkpoint.config.get_text_config().dtype == torch.bfloat16
    return narrow and hardware.device.type == "cpu" and hardware.dtype == torch.float32


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    shape = checkpoint.shape
    if widens(checkpoint, hardware):
        return 2 * checkpoint.parameters + 4 * shape.vocab * shape.d_model
    return hardware.dtype.itemsize * checkpoint.parameters


def load_model(checkpoint: Checkpoint, hardware: Hardware) -> Any:
    widen = widens(checkpoint, hardware)
    # Its bar for loading weights would fill a log. Downloads keep theirs.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            checkpoint.name,
            dtype=torch.bfloat16 if widen else hardware.dtype,
            device_map=hardware.device,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"The weights of {checkpoint.name} cannot be read: {first_line(error)}") from error
    finally:
        set_tqdm_hook(hook)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    model.requires_grad_(False)
    if hardware.device.type == "cpu":
        allocator.keep_freed_memory()
    if widen:
        _replace_linears(model, WidenedLinear)
        model.float()
    elif hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16 and has_fast_bfloat16(hardware.device):
        _replace_linears(model, BlockedLinear)
    return model


def _replace_linears(model: Any, form: type[BlockedLinear | WidenedLinear]) -> None:
    """One at a time, so that no second copy is held. A matrix with two uses, such as a tied embedding, stays."""
    uses = Counter(parameter.data_ptr() for _, parameter in model.named_parameters(remove_duplicate=False))
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        weight = linear.weight
        if uses[weight.data_ptr()] == 1 and weight.numel() >= LARGE and weight.dtype == torch.bfloat16:
            model.set_submodule(name, form(linear))
            if form is BlockedLinear:
                allocator.let_go(weight)
