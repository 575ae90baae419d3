"""This engine as `trace` runs it, writing to disk included."""

import tempfile
import time
from dataclasses import replace
from typing import Any

from secondthoughts.activations import RunWriter
from secondthoughts.experiments.bench.workload import Setup, Timing
from secondthoughts.experiments.study.plan import manifest_of
from secondthoughts.interp import Reasoner


def engine(setup: Setup, dtype: str | None = None, **changes: Any) -> Timing:
    workload, recording = setup.workload, setup.recording.model_copy(update=changes)
    model = Reasoner.load(setup.checkpoint, dtype=dtype or workload.dtype, device=workload.device)
    jobs = [replace(job, cap=workload.tokens) for job in setup.jobs] if workload.natural else setup.jobs
    if not workload.natural:  # nothing that the model writes ends a trace
        model.chat.stop_ids = frozenset()
        model.chat.protocol = model.protocol.model_copy(update={"closer": "\0 never \0"})
    manifest, items = manifest_of(setup.checkpoint, setup.sampling, recording), [job.item for job in jobs]
    counts: list[int] = []
    lengths = {}
    with tempfile.TemporaryDirectory(dir=".") as folder:  # on the disk that runs go to
        start = time.perf_counter()
        with RunWriter(folder, manifest, items) as writer:
            for trace in model.run_jobs(
                jobs, setup.sampling, recording, batch_size=setup.batch_size, on_step=counts.append
            ):
                writer.add(trace)
                lengths[trace.item.id, trace.seed] = trace.thinking_tokens
        return Timing.since(start, tokens_read=sum(counts), lengths=[lengths[job.item.id, job.seed] for job in jobs])


def bare(setup: Setup) -> Timing:
    """No layer is recorded, and answers are forced only at a trace's two ends, which every trace has."""
    return engine(setup, layers=(), cut_every=setup.workload.tokens)


def all_layers(setup: Setup) -> Timing:
    return engine(setup, layers=setup.checkpoint.shape.layers("all"))


def refined(setup: Setup) -> Timing:
    return engine(setup, refine=True)


def int8(setup: Setup) -> Timing:
    return engine(setup, dtype="int8")
