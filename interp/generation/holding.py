"""A steering readout's hold on the reading, as an edit of a trace that is being written."""

import sys
from collections.abc import Sequence
from functools import lru_cache

import torch
from jaxtyping import Float

from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.engine.hooks import Change, Edit
from secondthoughts.probes.readout.hold import Hold


def holding(hold: Hold, position: int) -> Edit:
    """Returns the edit of every token from a position on."""
    return Edit(Hook(hold.layer, "hook_resid_post"), range(position, sys.maxsize), _change(hold))


@lru_cache(maxsize=1)
def _change(hold: Hold) -> Change:
    """All the traces of a batch share one change, so that a step makes it in one call."""

    def change(values: Float[torch.Tensor, "row d"], _: Sequence[int]) -> Float[torch.Tensor, "row d"]:
        unit = values.new_tensor(hold.unit)
        return values + torch.outer(hold.level - values @ unit, unit)

    return change
