"""Splitting a forced answer's log-odds among the parts that write to the residual."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import Lens


@dataclass(frozen=True, eq=False)
class Attribution:
    """What each part adds to the log-odds directly, with no later layer in between. They sum to `log_odds`."""

    heads: Float[np.ndarray, "layer head"]
    mlps: Float[np.ndarray, " layer"]
    embedding: float
    rest: float
    """Biases, soft caps, rounding, and what is read after the answer position: later tokens, and the options' ends."""
    log_odds: float

    @property
    def layers(self) -> Float[np.ndarray, " layer"]:
        return self.heads.sum(axis=1) + self.mlps


def direction(
    lens: Lens, slopes: Mapping[int, float], residual: Float[np.ndarray, " d_model"]
) -> Float[np.ndarray, " d_model"]:
    """How the log-odds grow with the last residual, if its norm's scale stays. `slopes` is the same for logits."""
    vector = np.array([slopes[token] for token in lens.token_ids]) @ lens.weight
    if lens.centred:
        vector, residual = vector - vector.mean(), residual - residual.mean()
    return vector / np.sqrt(np.square(residual).mean() + lens.epsilon)


def head_outputs(
    projection: nn.Module,
    z: Float[torch.Tensor, "head d_head"],
    projected: Float[torch.Tensor, " d_model"],
    added: Float[torch.Tensor, " d_model"],
) -> Float[torch.Tensor, "head d_model"]:
    """What each head adds to the residual. The projection is called, since its weights may be in any form."""
    alone = torch.eye(len(z) + 1, len(z)).to(z)  # the last row keeps no head, which leaves the bias
    outputs = projection(rearrange(alone[:, :, None] * z, "row head d -> 1 row (head d)"))[0].float()
    # A norm or a multiplier on the way to the residual scales each coordinate, and that scale stays too.
    gain = torch.where(projected == 0, 1, added.float() / projected.float())
    return (outputs[:-1] - outputs[-1]) * gain
