"""A trace's activations at any site: from the run where it has them, and else from a replay."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, cast

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Trace
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.ablation.spans import refuse_steered
from secondthoughts.interp.engine import Branch, Edit, Read, Script, Task
from secondthoughts.interp.engine.sequence import Tokens
from secondthoughts.interp.generation.jobs import shared_prefixes
from secondthoughts.interp.reasoner import Reasoner

Place = Literal["trace", "prompt", "answer"]
"""Its rows are those of `Trace.residuals` at the site of the same name."""
Activations = dict[Hook, Float[np.ndarray, "token d"]]

BATCH_SIZE = 4
"""A few traces fill a step, and each holds its values in memory until it ends."""


class ActivationCache:
    """Keeps the activations at some sites and positions, by `edits` that change nothing. Positions are `Edit`'s."""

    def __init__(
        self, hooks: Iterable[Hook], positions: range | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        self._values: dict[Hook, dict[int, torch.Tensor]] = {hook: {} for hook in hooks}
        self.edits = [Edit(hook, positions, partial(_keep, kept, dtype)) for hook, kept in self._values.items()]

    def at(self, position: int) -> dict[Hook, Float[torch.Tensor, " d"]]:
        """Returns each site's activations at one position."""
        return {hook: kept[position] for hook, kept in self._values.items()}

    def rows(self, positions: Sequence[int]) -> list[Float[torch.Tensor, "token d"]]:
        """Returns for each site its activations at these positions."""
        return [torch.stack([kept[position] for position in positions]) for kept in self._values.values()]


def _keep(
    kept: dict[int, torch.Tensor], dtype: torch.dtype, values: Float[torch.Tensor, "row d"], positions: Sequence[int]
) -> Float[torch.Tensor, "row d"]:
    kept.update(zip(positions, values.detach().to("cpu", dtype), strict=True))
    return values


def place_of(span: str) -> Place:
    return cast(Place, span) if span in ("prompt", "answer") else "trace"


def is_stored(trace: Trace, hook: Hook, place: Place) -> bool:
    """Returns whether the run holds these activations of the trace, so that they need no replay."""
    return hook.kind == "hook_resid_post" and hook.layer in trace.layers_at(place)


def read_activations(
    model: Reasoner, traces: Sequence[Trace], hooks: Sequence[Hook], place: Place
) -> Iterator[tuple[Trace, Activations]]:
    """Yields each trace with its activations at these sites, in no fixed order."""
    lacking = []
    for trace in traces:
        if all(is_stored(trace, hook, place) for hook in hooks):
            yield trace, {hook: trace.residuals(hook.layer, place) for hook in hooks}
        else:
            refuse_steered(trace)
            lacking.append(trace)
    prefixes = shared_prefixes(
        [(trace.prompt_ids[: 1 if place == "prompt" else None], trace.dose) for trace in lacking]
    )
    finished = deque[tuple[Trace, Activations]]()
    tasks = (_task(trace, hooks, place, prefix, finished) for trace, prefix in zip(lacking, prefixes, strict=True))
    lengths = [len(trace.prompt_ids) + trace.thinking_tokens for trace in lacking]
    yield from model.serve(tasks, finished, lengths, prefixes, batch_size=BATCH_SIZE)


def _task(
    trace: Trace, hooks: Sequence[Hook], place: Place, prefix: Tokens, finished: deque[tuple[Trace, Activations]]
) -> Task:
    prompt = len(trace.prompt_ids)
    tokens = trace.prompt_ids if place == "prompt" else trace.prompt_ids + trace.token_ids
    span = range(0 if place == "prompt" else prompt - 1, len(tokens))
    wanted = (prompt - 1 + trace.cuts).tolist() if place == "answer" else span
    cache = ActivationCache(hooks, None if place == "answer" else span)

    def script() -> Script:
        yield Read(tokens, branches=[position + 1 for position in wanted] if place == "answer" else ())
        finished.append((trace, {hook: rows.numpy() for hook, rows in zip(hooks, cache.rows(wanted), strict=True)}))

    return Task(script(), Branch(trace.suffix_ids, trace.option_ids), [prefix], edits=cache.edits)
