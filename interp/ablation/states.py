"""A trace's values at any site: from the run where it has them, and else from a replay."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Trace
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.ablation.taps import Taps
from secondthoughts.interp.engine import Branch, Read, Script, Task
from secondthoughts.interp.generation.starts import shared_starts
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
    starts = shared_starts([(trace.prompt_ids[: 1 if place == "prompt" else None], trace.dose) for trace in lacking])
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
