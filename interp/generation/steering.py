"""Interventions on traces that are being made."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float

from secondthoughts.activations import Intervention, UserError
from secondthoughts.activations.intervention import Hook, given_vector, while_thinking
from secondthoughts.interp.engine.hooks import Change, Edit
from secondthoughts.interp.generation.operations import Direction, change_of, scaling, shift_along
from secondthoughts.interp.models.shape import Shape

OwnFunction = Callable[[Float[torch.Tensor, "token d"]], Float[torch.Tensor, "token d"]]
Steering = Intervention | str | Mapping[str, Any] | tuple[str, OwnFunction] | tuple[str, OwnFunction, str]
"""An intervention in any of its forms, or a site with a function and perhaps a span."""


@dataclass(frozen=True, eq=False)
class Steer:
    """One change at one site. All the traces of a job share it, so that a step makes it in one call."""

    hook: Hook
    span: str
    change: Change
    identity: object
    """What tells it from others in a trace's residual key."""

    def edit(self, prompt_length: int) -> Edit:
        if self.span in ("prompt", "answer"):
            return Edit(self.hook, range(prompt_length) if self.span == "prompt" else None, self.change)
        start, end = (0, sys.maxsize - prompt_length) if self.span == "trace" else map(int, self.span.split(":"))
        return Edit(self.hook, range(prompt_length + start, prompt_length + end), self.change)


def steers_of(given: Steering | Iterable[Steering], shape: Shape) -> tuple[Steer, ...]:
    """Returns what the interventions do, and refuses those that cannot suit a model of this shape."""
    is_one = isinstance(given, Intervention | str | Mapping) or (isinstance(given, tuple) and any(map(callable, given)))
    entries: Iterable[Any] = [given] if is_one else given
    steers = tuple(_own(*each) if isinstance(each, tuple) else _known(while_thinking(each), shape) for each in entries)
    shape.layers([steer.hook.layer for steer in steers])
    return steers


def check_sizes(intervention: Intervention, shape: Shape) -> None:
    """Refuses a layer, a head or a vector that the model has no place for."""
    shape.layers(intervention.hook.layer)
    if absent := [head for head in intervention.heads if not 0 <= head < shape.n_heads]:
        raise UserError(f"There is no head {absent[0]}: this model has heads 0 to {shape.n_heads - 1}.")
    vector = given_vector(intervention)
    if vector is not None and intervention.hook.kind != "attn.hook_z" and len(vector) != shape.d_model:
        raise UserError(f"The direction has {len(vector)} numbers, and {intervention.site} has {shape.d_model}.")


def _known(intervention: Intervention, shape: Shape) -> Steer:
    check_sizes(intervention, shape)
    vector = given_vector(intervention)
    shift = scaling(intervention) if vector is None else shift_along(intervention, Direction(vector, 0 * vector))
    identity = intervention.but(direction=vector).model_dump()
    return Steer(intervention.hook, intervention.span, change_of(intervention, shift, shape.n_heads), identity)


def _own(site: object, function: object = None, span: str = "trace") -> Steer:
    if not (isinstance(site, str) and callable(function)):
        raise UserError('Give your own function with its site, as in ("blocks.17.hook_resid_post", function).')
    place = while_thinking({"operation": "none", "site": site, "span": span})

    def change(values: Float[torch.Tensor, "row d"], _: Sequence[int]) -> Float[torch.Tensor, "row d"]:
        changed = function(values)
        if not isinstance(changed, torch.Tensor) or changed.shape != values.shape:
            raise UserError(f"The function at {site} must return a tensor of the shape that it is given, [token, d].")
        return changed

    return Steer(place.hook, place.span, change, [site, span, id(function)])
