"""Telling rounding from a fault, when two passes of a 16-bit model are compared."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from secondthoughts.interp.engine.hooks import find_blocks
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.weights.packed import values_of

NARROW = (torch.bfloat16, torch.float16)


def steady_routing(model: CausalLM) -> AbstractContextManager[object]:
    """Sends every token to the same experts.

    In 16 bits, rounding swaps experts whose scores are close, which changes a token's residual as much as a fault does.
    """
    has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
    return _FirstExperts() if has_experts and model.dtype in NARROW else nullcontext()


class _FirstExperts(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function not in (torch.topk, torch.Tensor.topk) or not args:
            return result
        first = torch.arange(result.indices.shape[-1], device=args[0].device).expand_as(result.indices).contiguous()
        return type(result)((args[0].gather(-1, first), first))


@contextmanager
def in_float32(model: CausalLM) -> Iterator[None]:
    """Makes the model compute in float32. It widens one block's weights at a time, so that a large model still fits."""
    blocks = find_blocks(model)
    inside = set(blocks.modules())
    others = [module for module in model.modules() if module not in inside and module._parameters]
    with ExitStack() as stack:
        for part in (*blocks, *others):
            restoring = stack.enter_context(ExitStack())
            stack.enter_context(part.register_forward_pre_hook(partial(_widen, restoring)))
            stack.enter_context(part.register_forward_hook(partial(_restore, restoring)))
        yield


def _widen(restoring: ExitStack, part: nn.Module, _inputs: object) -> None:
    for module in part.modules():
        weights: dict[str, Any] = module._parameters
        restoring.callback(weights.update, dict(weights))
        for name, weight in weights.items():
            if weight is not None and weight.dtype in NARROW:
                weights[name] = values_of(weight).float()


def _restore(restoring: ExitStack, *_: object) -> None:
    restoring.close()
