"""The operations whose numbers come from stored traces."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from secondthoughts.activations import Intervention, Trace
from secondthoughts.interp.ablation import spans
from secondthoughts.interp.ablation.fitting import Fitter
from secondthoughts.interp.generation.operations import Shift, constant, removing, scaling, shift_along


def shift_of(intervention: Intervention, fitter: Fitter) -> Shift:
    """Returns the shift of any operation but `patch` and `block`, which depend on the trace."""
    operation, strength = intervention.operation, intervention.strength
    if operation in ("none", "zero"):
        return scaling(intervention)
    if operation == "mean":
        mean = constant(fitter.mean(intervention))
        return lambda values, _: strength * (mean(values) - values)
    if operation == "erase":
        origin, reads, writes = fitter.eraser(intervention)
        return removing(origin, reads, strength * writes)
    return shift_along(intervention, fitter.direction(intervention))


def patch_rows(intervention: Intervention, trace: Trace, source: Trace) -> dict[int, int]:
    """Returns the source's row for each position that is patched. One with no counterpart is left alone."""
    prompt, offset, same = len(trace.prompt_ids), intervention.offset, source.id == trace.id
    if (span := spans.positions(intervention, trace)) is None:
        default = spans.window(trace, intervention.window).start if same else source.thinking_tokens
        cuts = np.full(len(trace.cuts), default) if offset is None else trace.cuts + offset
        latest = np.searchsorted(source.cuts, cuts, side="right") - 1
        rows = {prompt - 1 + int(cut): int(row) for cut, row in zip(trace.cuts, latest, strict=True) if row >= 0}
    else:
        if intervention.span == "prompt":  # prompts are aligned at their ends
            first, lowest, count = len(source.prompt_ids) - prompt, 0, len(source.prompt_ids)
        else:  # row 0 is the last prompt token
            theirs = spans.positions(intervention, source) or span
            first, lowest, count = theirs.start - len(source.prompt_ids) + 1, 1, source.thinking_tokens + 1
        if offset is None:  # by default, a trace is patched from just before the span
            offset = -len(span) if same else 0
        first += offset
        rows = {span.start + row - first: row for row in range(max(first, lowest), min(first + len(span), count))}
    if not rows:
        raise spans.MissingSpan(f"`{intervention}` finds nothing in {source.id} to patch {trace.id} with.")
    return rows


def patching(intervention: Intervention, patches: Mapping[int, np.ndarray]) -> Shift:
    """Returns the shift towards the values that `patches` has for some positions."""

    def shift(values: torch.Tensor, positions: Sequence[int]) -> torch.Tensor:
        target = values.clone()
        if rows := [row for row, position in enumerate(positions) if position in patches]:
            target[rows] = torch.from_numpy(np.stack([patches[positions[row]] for row in rows])).to(values)
        return intervention.strength * (target - values)

    return shift
