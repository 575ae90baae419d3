"""`resample`'s one batch, beside a batched `generate` from each start."""

import time
from collections.abc import Sequence
from typing import Unpack

import torch

from secondthoughts.activations import Recording, Run, Sampling
from secondthoughts.experiments.stages.resample.compute import chosen_traces
from secondthoughts.experiments.stages.resample.importance import boundaries_of, rollout_from
from secondthoughts.experiments.stages.resample.sampling import generated
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp import Ablator, Reasoner
from secondthoughts.interp.ablation import Trial


def bench_resample(
    run: Run, traces: int | Sequence[str], rollouts: int, starts: int, **options: Unpack[ModelOptions]
) -> str:
    """Times so many rollouts from every sentence boundary, stores none, and returns sentences on the result.

    `generate` gets a start's rollouts as one batch, for as many steps as our longest of them took, and forces no
    answer. It is timed on some evenly spread `starts`, and scaled by its steps.
    """
    boundaries = [(trace, cut) for trace in chosen_traces(run, traces) for cut in boundaries_of(trace)]
    trials = [Trial(trace, rollout_from(trace, cut, n).arm) for trace, cut in boundaries for n in range(rollouts)]
    reopened, sampling = reopen(run, options), run.manifest.sampling
    model, began = reopened.load(), time.perf_counter()
    outcomes = list(Ablator(model).run_trials(trials, sampling, Recording(), batch_size=reopened.machine.batch_size))
    ours = time.perf_counter() - began

    steps, tokens = dict.fromkeys(boundaries, 1), 0
    for outcome in outcomes:
        start = outcome.before, outcome.arm.start or 0
        length = generated(outcome.after, start[1])
        steps[start], tokens = max(steps[start], length), tokens + length
    starts = min(starts, len(boundaries))
    timed = [boundaries[(2 * place + 1) * len(boundaries) // (2 * starts)] for place in range(starts)]
    seconds = sum(
        _seconds_generating(model, trace.prompt_ids + trace.token_ids[:cut], rollouts, steps[trace, cut], sampling)
        for trace, cut in timed
    )
    theirs = seconds * sum(steps.values()) / sum(steps[start] for start in timed)
    return (
        f"{len(trials)} rollouts from {len(boundaries)} starts, with {tokens:,} tokens, take {ours:.0f} s. "
        f"`generate` takes {seconds:.0f} s for {starts} of those starts, so about {theirs:.0f} s for all: "
        f"{theirs / ours:.1f} times as long."
    )


@torch.inference_mode()
def _seconds_generating(model: Reasoner, start: list[int], rollouts: int, steps: int, sampling: Sampling) -> float:
    ids = torch.tensor([start] * rollouts, device=model.model.device)
    drawing = sampling.model_dump(include={"temperature", "top_p", "top_k"}) if sampling.temperature else {}
    began = time.perf_counter()
    model.model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=bool(drawing),
        min_new_tokens=steps,
        max_new_tokens=steps,
        pad_token_id=0,
        **drawing,
    )
    return time.perf_counter() - began
