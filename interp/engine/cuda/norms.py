"""One kernel for each RMS norm. As `transformers` writes them, they are more than half of a step's kernels."""

from functools import partial

import torch
from torch import nn

from secondthoughts.interp.engine.hooks import Forwards


def fused_norms(model: nn.Module) -> Forwards:
    """Returns torch's own RMS norm for each module that computes the same, which is tried once for each class."""
    agrees: dict[type, bool] = {}
    forwards = {}
    for module in model.modules():
        if (
            hasattr(module, "variance_epsilon")
            and type(module).__name__.endswith("RMSNorm")
            and "forward" not in vars(module)
        ):
            if type(module) not in agrees:
                agrees[type(module)] = _is_plain(module)
            if agrees[type(module)]:
                forwards[module] = partial(_rms_norm, module)
    return forwards


def _rms_norm(module: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    weight, epsilon = module._parameters["weight"], vars(module)["variance_epsilon"]
    if weight is None or weight.dtype != hidden.dtype:
        return type(module).forward(module, hidden)
    return nn.functional.rms_norm(hidden, weight.shape, weight, epsilon)


@torch.inference_mode()
def _is_plain(module: nn.Module) -> bool:
    """Some classes add 1 to the weight, take away the mean, or norm each head apart."""
    parameters = dict(module.named_parameters())
    if parameters.keys() != {"weight"} or (weight := parameters["weight"]).ndim != 1:
        return False
    ramp = torch.linspace(-1, 3, len(weight), device=weight.device).to(weight.dtype)[None]
    return torch.allclose(module.forward(ramp), _rms_norm(module, ramp), rtol=0.02, atol=1e-3)
