"""Operations as changes of the activations at a site, once their numbers are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from jaxtyping import Float, Int

from secondthoughts.activations import Intervention, UserError
from secondthoughts.interp.engine.hooks import Change

Shift = Change
"""Like a `Change`, but it returns what is added to the activations."""


@dataclass(frozen=True, eq=False)
class Direction:
    vector: Float[np.ndarray, " d"]
    origin: Float[np.ndarray, " d"]
    """Where `clamp` measures from."""


def shift_along(intervention: Intervention, direction: Direction) -> Shift:
    """Returns the shift of `add`, `project` or `clamp`."""
    operation, strength = intervention.operation, intervention.strength
    if operation == "add":
        vector = constant(strength * direction.vector)
        return lambda values, _: vector(values).expand_as(values)
    unit = direction.vector / np.linalg.norm(direction.vector)
    if operation == "project":
        return removing(0 * unit, unit[:, None], strength * unit[None])
    return removing(direction.origin + strength * direction.vector, unit[:, None], unit[None])


def scaling(intervention: Intervention) -> Shift:
    """Returns the shift of `zero` or `none`."""
    return lambda values, _: values * (-intervention.strength if intervention.operation == "zero" else 0.0)


def removing(
    origin: Float[np.ndarray, " d"], reads: Float[np.ndarray, "d rank"], writes: Float[np.ndarray, "rank d"]
) -> Shift:
    """Returns the shift `(origin - x) @ reads @ writes`."""
    origin_, reads_, writes_ = map(constant, (origin, reads.T, writes))
    return lambda values, _: (origin_(values) - values) @ reads_(values).T @ writes_(values)


def constant(array: np.ndarray) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns a function that gives the array on the device of the values that it will meet."""

    @cache
    def on(device: torch.device) -> torch.Tensor:
        with torch.inference_mode(False):  # so that a later pass with gradients can use it too
            return torch.tensor(array, dtype=torch.float32, device=device)

    def beside(values: torch.Tensor) -> torch.Tensor:
        if array.shape[-1] != values.shape[-1]:
            raise UserError(f"The direction has {array.shape[-1]} numbers, and its site has {values.shape[-1]}.")
        return on(values.device)

    return beside


def head_columns(heads: Sequence[int], n_heads: int, width: int) -> Int[np.ndarray, " column"]:
    """Returns these heads' columns in activations with heads side by side. No heads stand for all columns."""
    return np.arange(width).reshape(n_heads, -1)[list(heads)].ravel() if heads else np.arange(width)


def change_of(intervention: Intervention, shift: Shift, n_heads: int) -> Change:
    """Returns the change that adds the shift at just the chosen heads or, for a control, in a random direction."""

    def change(values: Float[torch.Tensor, "row d"], positions: Sequence[int]) -> Float[torch.Tensor, "row d"]:
        if intervention.heads:
            columns = torch.from_numpy(head_columns(intervention.heads, n_heads, values.shape[-1])).to(values.device)
            added = torch.zeros_like(values).index_copy(1, columns, shift(values[:, columns], positions))
        else:
            added = shift(values, positions)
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
