"""The continuations that `ablate` and `resample` have made of each trace, to be shown side by side."""

from collections.abc import Collection, Iterator
from itertools import count, takewhile
from typing import Any, NamedTuple

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.ablation.listing import load_listing
from secondthoughts.experiments.rollouts.store import RolloutStore, answer_of
from secondthoughts.experiments.stages.resample.importance import boundaries_of, rollout_from

MOST_RESAMPLED = 3


class _Shown(NamedTuple):
    trace: Trace
    cut: int
    title: str
    name: str
    rollout: Trace


def forks_of(run: Run, resampled: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """Returns by trace id its forks. Each has the first rollout of every arm, whatever came of it."""
    listing = load_listing(run)
    if not (listing or resampled):
        return {}
    store, traces = RolloutStore(run), {trace.id: trace for trace in run.traces}
    shown = [
        _Shown(traces[row.trace], row.cut, row.title, row.arm, store.stored[row.rollout])
        for row in listing
        if row.trace in traces and row.rollout in store.stored
    ]
    forks: dict[str, dict[tuple[int, str], list[dict[str, str]]]] = {}
    for trace, cut, title, name, rollout in (
        *shown,
        *(each for id_ in resampled for each in _resampled(store, traces[id_])),
    ):
        answer = answer_of(trace, rollout)
        continuation = {"name": name, "answer": answer, "text": "".join(rollout.tokens[cut:]).strip()}
        forks.setdefault(trace.id, {}).setdefault((cut, title), []).append(continuation)
    return {
        id_: [{"cut": cut, "title": title, "continuations": each} for (cut, title), each in by_place.items()]
        for id_, by_place in forks.items()
    }


def _resampled(store: RolloutStore, trace: Trace) -> Iterator[_Shown]:
    for cut in boundaries_of(trace)[:-1]:
        made = list(takewhile(store.__contains__, (rollout_from(trace, cut, number) for number in count())))
        for number, rollout in enumerate(made[:MOST_RESAMPLED], start=1):
            yield _Shown(trace, cut, "Resampled", f"rollout {number} of {len(made)}", store[rollout])
