"""Listening at sites, in the form of edits that change nothing."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from jaxtyping import Float

from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.engine import Edit


class Taps:
    """Keeps the values at some positions, which count as in `Edit`."""

    def __init__(
        self, hooks: Iterable[Hook], positions: range | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        self._seen: dict[Hook, dict[int, torch.Tensor]] = {hook: {} for hook in hooks}
        self.edits = [Edit(hook, positions, partial(_keep, seen, dtype)) for hook, seen in self._seen.items()]

    def at(self, position: int) -> dict[Hook, Float[torch.Tensor, " d"]]:
        return {hook: seen[position] for hook, seen in self._seen.items()}

    def rows(self, positions: Sequence[int]) -> list[Float[torch.Tensor, "token d"]]:
        """For each site."""
        return [torch.stack([seen[position] for position in positions]) for seen in self._seen.values()]


def _keep(
    seen: dict[int, torch.Tensor], dtype: torch.dtype, values: Float[torch.Tensor, "row d"], positions: Sequence[int]
) -> Float[torch.Tensor, "row d"]:
    seen.update(zip(positions, values.detach().to("cpu", dtype), strict=True))
    return values
