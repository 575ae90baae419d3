"""What a live readout saves in wall time, and what it costs while it watches."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from secondthoughts.activations import Item, Recording, Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp.generation.jobs import plan_jobs
from secondthoughts.probes import Readout
from secondthoughts.probes.readout.live import LiveReadout
from secondthoughts.probes.readout.promise import Calibration
from secondthoughts.probes.readout.signals import final_answer
from secondthoughts.probes.splits import held_out

WATCHED_TOKENS, ROUNDS = 32, 3


def bench_readout(run: Run, readout: Readout, traces: int, **options: Unpack[ModelOptions]) -> str:
    """Times the run's items with the readout and without, and returns sentences on the result.

    The items are from outside `train` if the run has any. Answers are forced only at a trace's two ends.
    """
    natural = [trace for trace in run.traces if trace.dose == "natural"] or run.traces
    unseen = list(filter(held_out, natural)) or natural
    items = sorted({trace.item for trace in unseen}, key=lambda item: digest(item.id))
    reopened = reopen(run, options)
    readout.origin.check(reopened.checkpoint.info)
    model = reopened.load()

    def think(
        watcher: Readout | None, chosen: Sequence[Item], seeds: int = 1, **changes: int
    ) -> tuple[list[Trace], float]:
        sampling = run.manifest.sampling.model_copy(update=changes)
        jobs = plan_jobs(model.chat, chosen, ["natural"], range(seeds), sampling, model.shape.context, readout=watcher)
        recording = Recording.ends_only(sampling, watcher.layers if watcher else ())
        start = time.perf_counter()
        made = list(model.run_jobs(jobs, sampling, recording, batch_size=reopened.machine.batch_size))
        return sorted(made, key=lambda trace: trace.item.id), time.perf_counter() - start

    # Seeds of one item share their prompt, so nearly all of this time is thinking.
    everywhere = readout.domain and replace(readout.domain, limit=np.inf)
    never = replace(readout, calibration=Calibration(), domain=everywhere)
    short = partial(think, chosen=items[:1], seeds=traces, max_thinking=WATCHED_TOKENS, max_answer=0)
    watched, alone = np.min([[short(watcher)[1] for watcher in (never, None)] for _ in range(ROUNDS)], axis=0)
    (stopped, fast), (whole, slow) = think(readout, items[:traces]), think(None, items[:traces])
    same = sum(final_answer(ours) == final_answer(theirs) for ours, theirs in zip(stopped, whole, strict=True))
    watching = _seconds_watching(never, stopped)
    return (
        f"{len(whole)} traces take {slow:.0f} s and {_tokens(whole):,} thinking tokens, and under the readout "
        f"{fast:.0f} s and {_tokens(stopped):,}. It saves {1 - fast / slow:.0%} of the time and "
        f"{1 - _tokens(stopped) / _tokens(whole):.0%} of the tokens, and {same} answers are the same.\n"
        f"Watching takes {1e6 * watching / _tokens(stopped):.0f} microseconds a token, or {watching / fast:.2%}. "
        f"With the recording of its layers, a readout that never stops takes {watched / alone:.3f} of the time of none."
    )


def _tokens(traces: Sequence[Trace]) -> int:
    return max(sum(trace.thinking_tokens for trace in traces), 1)


def _seconds_watching(readout: Readout, traces: Sequence[Trace]) -> float:
    """Times the watching again by itself, since beside the model it is far below the noise."""
    seconds = 0.0
    for trace in traces:
        states = np.stack([trace.residuals(layer) for layer in readout.layers], axis=1)
        start = time.perf_counter()
        live = LiveReadout(readout, trace.item, readout.layers)
        for state in states:
            live.see(state)
        seconds += time.perf_counter() - start
    return seconds
