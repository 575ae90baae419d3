"""Reading the logit lens off a model, whatever its kind of final norm."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from secondthoughts.activations import Lens
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.weights.packed import values_of

PROBE_SIZE = 256.0
"""Large enough that the norm's epsilon does not show, and exact in every type."""
UNITS_AT_ONCE = 256


@torch.inference_mode()
def read_lens(model: CausalLM, token_ids: Iterable[int]) -> Lens | None:
    """Returns the lens for these tokens, or None if the model has no final norm that feeds its output matrix."""
    head, ids = model.get_output_embeddings(), sorted(set(token_ids))
    d_model = model.config.get_text_config().hidden_size
    norms = [
        module
        for name, module in model.get_decoder().named_children()
        if "norm" in type(module).__name__.lower() and not name.startswith("per_layer")  # Gemma's, for its extra inputs
    ]
    if not norms or head is None or head.weight.shape[1] != d_model:
        return None
    norm, device = norms[-1], head.weight.device
    if isinstance(head, nn.Linear):
        rows = values_of(head.weight)[ids].float().cpu()
    else:  # an adapter's layer, whose `weight` is only that of its base
        units = torch.eye(d_model + 1, d_model, device=device, dtype=model.dtype)  # the last row leaves the bias
        outputs = torch.cat([head(part)[:, ids].float().cpu() for part in units.split(UNITS_AT_ONCE)])
        rows = (outputs[:-1] - outputs[-1]).T
    # Norms store their gain in different ways, so it is measured: on zeros, on a constant, and on a zero-mean input.
    signs = torch.ones(d_model)
    signs[::2] = -1
    inputs = PROBE_SIZE * torch.stack([0 * signs, signs.abs(), signs])
    bias, constant, signed = norm(inputs.to(device, model.dtype)).float().cpu()
    head_bias = head(torch.zeros(1, d_model, device=device, dtype=model.dtype))[0, ids].float().cpu()
    return Lens(
        token_ids=np.array(ids),
        weight=(rows * (signed - bias) * signs).numpy(),
        bias=(rows @ bias + head_bias).numpy(),
        centred=torch.equal(constant, bias),
        epsilon=float(getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 0.0)),
    )
