"""Reading the logit lens off a model, whatever its kind of final norm."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from secondthoughts.activations import Lens

PROBE_SIZE = 256.0
"""Large enough that the norm's epsilon does not show, and exact in every type."""


@torch.inference_mode()
def read_lens(model: Any, token_ids: Iterable[int]) -> Lens | None:
    """The lens for these tokens, or None if the model has no final norm that feeds its output matrix."""
    norms = [module for module in model.get_decoder().children() if "norm" in type(module).__name__.lower()]
    head, ids = model.get_output_embeddings(), sorted(set(token_ids))
    d_model = model.config.get_text_config().hidden_size
    if not norms or head is None or (weight := head.weight).shape[1] != d_model:
        return None
    norm, rows = norms[-1], weight[ids].float().cpu()
    # Norms store their gain in different ways, so it is measured: on zeros, on a constant, and on a zero-mean input.
    signs = torch.ones(d_model)
    signs[::2] = -1
    inputs = PROBE_SIZE * torch.stack([0 * signs, signs.abs(), signs])
    bias, constant, signed = norm(inputs.to(weight.device, model.dtype)).float().cpu()
    head_bias = 0 if head.bias is None else head.bias[ids].float().cpu()
    return Lens(
        token_ids=np.array(ids),
        weight=(rows * (signed - bias) * signs).numpy(),
        bias=(rows @ bias + head_bias).numpy(),
        centred=torch.equal(constant, bias),
        epsilon=float(getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 0.0)),
    )
