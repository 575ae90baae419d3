"""Each operation as a change of the activations at a site."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Intervention, Trace, UserError
from secondthoughts.interp.ablation import spans
from secondthoughts.interp.ablation.fitting import Fitter, head_columns
from secondthoughts.interp.engine.hooks import Change

Shift = Change
"""Like a `Change`, but it returns what is added to the activations."""


def shift_of(intervention: Intervention, fitter: Fitter) -> Shift:
    """Returns the shift of any operation but `patch` and `block`, which depend on the trace."""
    operation, strength = intervention.operation, intervention.strength
    if operation in ("none", "zero"):
        return lambda values, _: values * (-strength if operation == "zero" else 0.0)
    if operation == "mean":
        mean = _constant(fitter.mean(intervention))
        return lambda values, _: strength * (mean(values) - values)
    if operation == "erase":
        origin, reads, writes = fitter.eraser(intervention)
        return _removing(origin, reads, strength * writes)
    direction = fitter.direction(intervention)
    if operation == "add":
        vector = _constant(strength * direction.vector)
        return lambda values, _: vector(values).expand_as(values)
    unit = direction.vector / np.linalg.norm(direction.vector)
    if operation == "project":
        return _removing(0 * unit, unit[:, None], strength * unit[None])
    return _removing(direction.origin + strength * direction.vector, unit[:, None], unit[None])


def _removing(
    origin: Float[np.ndarray, " d"], reads: Float[np.ndarray, "d rank"], writes: Float[np.ndarray, "rank d"]
) -> Shift:
    """Returns the shift `(origin - x) @ reads @ writes`."""
    origin_, reads_, writes_ = map(_constant, (origin, reads.T, writes))
    return lambda values, _: (origin_(values) - values) @ reads_(values).T @ writes_(values)


def _constant(array: np.ndarray) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns a function that gives the array on the device of the values that it will meet."""

    def beside(values: torch.Tensor) -> torch.Tensor:
        if array.shape[-1] != values.shape[-1]:
            raise UserError(f"The direction has {array.shape[-1]} numbers, and its site has {values.shape[-1]}.")
        return torch.tensor(array, dtype=torch.float32, device=values.device)

    return beside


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


def change_of(intervention: Intervention, shift: Shift, n_heads: int) -> Change:
    """Returns the change that adds the shift at just the chosen heads or, for a control, in a random direction."""

    def change(values: Float[torch.Tensor, "row d"], positions: Sequence[int]) -> Float[torch.Tensor, "row d"]:
        columns = torch.from_numpy(head_columns(intervention.heads, n_heads, values.shape[-1])).to(values.device)
        added = torch.zeros_like(values).index_copy(1, columns, shift(values[:, columns], positions))
        if intervention.random:
            order, signs = _signed_permutation(intervention.random, values.shape[-1])
            added = added[:, order] * signs.to(added)
        return values + added

    return change


@cache
def _signed_permutation(number: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a random order of the coordinates, and signs. That keeps every length, and needs no matrix."""
    generator = np.random.default_rng([number, width])
    with torch.inference_mode(False):
        return torch.from_numpy(generator.permutation(width)), torch.from_numpy(generator.choice([-1, 1], width)).int()
