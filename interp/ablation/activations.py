"""A trace's values at any site: from the run where it has them, and else from a replay."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Trace
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.engine import Branch, Edit, Read, Script, Task
from secondthoughts.interp.generation.jobs import shared_prefixes
from secondthoughts.interp.reasoner import Reasoner

Place = Literal["trace", "prompt", "answer"]
"""Its rows are those of `Trace.residuals` at the site of the same name."""
States = dict[Hook, Float[np.ndarray, "token d"]]

BATCH_SIZE = 4
"""A few traces fill a step, and each holds its values in memory until it ends."""


def place_of(span: str) -> Place:
    return "prompt" if span == "prompt" else "answer" if span == "answer" else "trace"


def is_stored(trace: Trace, hook: Hook, place: Place) -> bool:
    return hook.kind == "hook_resid_post" and hook.layer in trace.layers_at(place)


def read_states(
    model: Reasoner, traces: Sequence[Trace], hooks: Sequence[Hook], place: Place
) -> Iterator[tuple[Trace, States]]:
    """In no fixed order."""
    lacking = []
    for trace in traces:
        if all(is_stored(trace, hook, place) for hook in hooks):
            yield trace, {hook: trace.residuals(hook.layer, place) for hook in hooks}
        else:
            lacking.append(trace)
    starts = shared_prefixes([(trace.prompt_ids[: 1 if place == "prompt" else None], trace.dose) for trace in lacking])
    finished = deque[tuple[Trace, States]]()
    tasks = (_task(trace, hooks, place, start, finished) for trace, start in zip(lacking, starts, strict=True))
    lengths = [len(trace.prompt_ids) + trace.thinking_tokens for trace in lacking]
    yield from model.serve(tasks, finished, lengths, starts, batch_size=BATCH_SIZE)


def _task(
    trace: Trace, hooks: Sequence[Hook], place: Place, start: tuple[int, ...], finished: deque[tuple[Trace, States]]
) -> Task:
    prompt = len(trace.prompt_ids)
    tokens = trace.prompt_ids + trace.token_ids * (place != "prompt")
    span = range(0 if place == "prompt" else prompt - 1, len(tokens))
    wanted = (prompt - 1 + trace.cuts).tolist() if place == "answer" else span
    taps = Taps(hooks, None if place == "answer" else span)

    def script() -> Script:
        yield Read(tokens, branches=[position + 1 for position in wanted] if place == "answer" else ())
        finished.append((trace, {hook: rows.numpy() for hook, rows in zip(hooks, taps.rows(wanted), strict=True)}))

    return Task(script(), Branch(trace.suffix_ids, trace.option_ids), start, edits=taps.edits)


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
