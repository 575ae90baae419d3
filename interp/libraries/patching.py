"""The two states that a patch joins, and what comes of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Intervention, Trace, UserError
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.ablation.operations import change_of, patching
from secondthoughts.interp.engine import Branch, Edit
from secondthoughts.probes import follow
from secondthoughts.probes.changes import bounds

HEADS = "attn.hook_z"


@dataclass(frozen=True, eq=False)
class Patching:
    """How the cancelled state's log-odds move when one site at its answer position takes the entertained state's."""

    effects: Mapping[str, Float[np.ndarray, " layer *head"]]
    """By kind of site. Only `attn.hook_z` has heads."""
    entertained: float
    cancelled: float
    """The log-odds of both states, unpatched. A site that carries the whole change moves them by the difference."""
    cuts: tuple[int, int]


class State:
    """A trace at a cut, split just before the answer position. All that comes earlier is read once."""

    def __init__(self, trace: Trace, cut: int) -> None:
        self.trace, self.cut = trace, cut
        self.tokens = trace.prompt_ids + trace.token_ids[:cut] + trace.suffix_ids[:-1]
        self.branch = Branch(trace.suffix_ids[-1:], trace.option_ids)

    def patches(self, hook: Hook, values: Float[torch.Tensor, " d"], n_heads: int) -> list[Edit]:
        """One for each head at `hook_z`, and else one for the whole site."""
        parts = values.numpy().reshape(n_heads if hook.kind == HEADS else 1, -1)
        edits = []
        for head, part in enumerate(parts):
            patch = Intervention("patch", str(hook), span="answer", heads=[head] * (hook.kind == HEADS))
            edits.append(Edit(hook, None, change_of(patch, patching(patch, {len(self.tokens) - 1: part}), n_heads)))
        return edits


def cuts_of(trace: Trace, source: Trace | None, entertained: int | None, cancelled: int | None) -> tuple[int, int]:
    """By default the nearest cuts that are firmly for and against the reading, or the ends of two traces."""
    if source is not None:
        defaults = source.thinking_tokens, trace.thinking_tokens
    elif entertained is not None and cancelled is not None:
        return entertained, cancelled
    elif (cut := follow(trace.cuts, trace.log_odds).cut) is None:
        raise UserError(f"Trace {trace.id} has no cancellation. Give both cuts, or another trace as the source.")
    else:
        first, last = bounds(trace.cuts, trace.log_odds, cut)
        defaults = first - 1, last
    return defaults[0] if entertained is None else entertained, defaults[1] if cancelled is None else cancelled
