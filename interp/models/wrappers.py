"""Taking a plain model out of another library's wrapper, and copying its structure for a wrapper to change."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.adapters import check_traceable
from secondthoughts.interp.models.hardware import hardware_of
from secondthoughts.interp.models.interfaces import CausalLM, plain_logits

WRAPPERS = {"nnsight": "Envoy", "peft": "PeftModel", "transformer_lens": "model_bridge.TransformerBridge"}


def is_wrapped_by(library: str, model: object) -> bool:
    """Returns whether the model is this library's wrapper. A library that has not been imported has wrapped nothing."""
    return library in sys.modules and isinstance(model, attrgetter(WRAPPERS[library])(sys.modules[library]))


def structural_copy(model: CausalLM, swap: Callable[[nn.Module], nn.Module | None] = lambda _: None) -> CausalLM:
    """Returns new modules that hold the same tensors. `swap` may give a module to copy in another's place."""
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
    """Turns any failure in the `with` block into a `UserError` that begins with `what`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # an architecture that a library has not met can fail in any way
        raise UserError(f"{what}: {first_line(error)}") from error


def unwrapped(model: Any) -> CausalLM:
    """Returns the `transformers` model in a `PeftModel`, a `TransformerBridge` or an nnsight model, or else itself."""
    ids = list(range(16))
    if is_wrapped_by("nnsight", model):
        if not getattr(model, "dispatched", True):
            model.dispatch()
        return unwrapped(model._module)
    if is_wrapped_by("peft", model):
        for name, config in model.eval().peft_config.items():
            check_traceable(repr(name), vars(config))
        adapted = model.get_base_model()
        with refusing("The model cannot be taken out of this PeftModel"), torch.no_grad():
            logits = model(input_ids=torch.tensor([ids], device=adapted.device)).logits[0, -1]
        check_logits(adapted, ids, logits, "The PeftModel")
        return adapted
    if not is_wrapped_by("transformer_lens", model):
        return model
    if model._weights_processed:
        raise UserError(
            "This bridge's weights were folded or centred, so its residuals are not the model's. "
            "Boot it again, and do not process its weights."
        )
    # A bridge puts its own attention into the model, which would pass the engine's by.
    with refusing("The model cannot be taken out of this bridge"), torch.no_grad():
        plain = structural_copy(model.eval().original_model.eval(), lambda m: m._modules.get("_original_component"))
        check_logits(plain, ids, model(torch.tensor([ids], device=plain.device), logits_to_keep=1)[0, -1], "The bridge")
    return plain


@torch.no_grad()
def check_logits(plain: CausalLM, ids: list[int], logits: Float[torch.Tensor, " vocab"], whose: str) -> None:
    """Refuses logits that are not those of a plain forward pass after these tokens."""
    wanted = plain_logits(plain, ids, logits_to_keep=1)[-1].float()
    gap = float((logits.to(wanted) - wanted).norm() / wanted.norm())
    if not gap <= hardware_of(plain).tolerance:
        raise UserError(f"{whose} differs from a plain forward pass of {type(plain).__name__} by {gap:.1%}.")
