"""Copies of a model's structure on the very same weights, and plain models out of wrapped ones."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.adapters import adapted_model, is_peft_model
from secondthoughts.interp.models.hardware import hardware_of


def is_bridge(model: Any) -> bool:
    """A library that has not been imported has wrapped nothing."""
    return "transformer_lens" in sys.modules and isinstance(
        model, sys.modules["transformer_lens"].model_bridge.TransformerBridge
    )


def is_envoy(model: Any) -> bool:
    return "nnsight" in sys.modules and isinstance(model, sys.modules["nnsight"].Envoy)


def structural_copy(model: Any, swap: Callable[[nn.Module], nn.Module | None] = lambda _: None) -> Any:
    """New modules that hold the same tensors. `swap` may give a module to copy in another's place."""
    memo: dict[int, Any] = {}
    for module in model.modules():
        for tensor in (*module._parameters.values(), *module._buffers.values(), *vars(module).values()):
            if isinstance(tensor, torch.Tensor):
                fresh = type(tensor) is nn.Parameter  # a quantised one carries state of its own
                memo[id(tensor)] = nn.Parameter(tensor.detach(), requires_grad=False) if fresh else tensor
    for module in reversed(list(model.modules())):  # children before their parents
        if (other := swap(module)) is not None:
            memo[id(module)] = copy.deepcopy(other, memo)
    return copy.deepcopy(model, memo)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # an architecture that a library has not met can fail in any way
        raise UserError(f"{what}: {first_line(error)}") from error


def unwrapped(model: Any) -> Any:
    """The `transformers` model in a `PeftModel`, a `TransformerBridge` or an nnsight model, or else itself."""
    if is_envoy(model):
        if not getattr(model, "dispatched", True):
            model.dispatch()
        return unwrapped(model._module)
    if is_peft_model(model):
        adapted, ids = adapted_model(model.eval()), list(range(16))
        with refusing("The model cannot be taken out of this PeftModel"), torch.no_grad():
            logits = model(input_ids=torch.tensor([ids], device=adapted.device)).logits[0, -1]
        check_logits(adapted, ids, logits, "The PeftModel")
        return adapted
    if not is_bridge(model):
        return model
    if model._weights_processed:
        raise UserError(
            "This bridge's weights were folded or centred, so its residuals are not the model's. "
            "Boot it again, and do not process its weights."
        )
    # A bridge puts its own attention into the model, which would pass the engine's by.
    with refusing("The model cannot be taken out of this bridge"), torch.no_grad():
        plain = structural_copy(model.eval().original_model.eval(), lambda m: m._modules.get("_original_component"))
        ids = list(range(16))
        check_logits(plain, ids, model(torch.tensor([ids], device=plain.device), logits_to_keep=1)[0, -1], "The bridge")
    return plain


@torch.no_grad()
def check_logits(plain: Any, ids: list[int], logits: Float[torch.Tensor, " vocab"], whose: str) -> None:
    """Refuses logits that are not those of a plain forward pass after these tokens."""
    wanted = plain(torch.tensor([ids], device=plain.device), logits_to_keep=1, use_cache=False).logits[0, -1].float()
    gap = float((logits.to(wanted) - wanted).norm() / wanted.norm())
    if not gap <= hardware_of(plain).tolerance:
        raise UserError(f"{whose} differs from a plain forward pass of {type(plain).__name__} by {gap:.1%}.")
