"""The machine's rates, and the least time that they allow for the job.

A shared machine changes its speed from minute to minute, so it is measured in pauses while a contender runs.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import psutil

from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench.workload import Setup, Timing
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark

SECONDS_BETWEEN = 6.0
SETTLING = 0.03
"""Our threads spin for a moment after their last product, and would take the worker's cores."""


class Rates(Frozen):
    """The machine's FLOP and bytes read in a second."""

    flops: float
    bandwidth: float

    @classmethod
    def measure(cls, matmul: MatmulBenchmark) -> "Rates":
        return cls(flops=matmul.flops(matmul.hardware.step_tokens), bandwidth=matmul.bandwidth())

    @classmethod
    def mean(cls, measured: Sequence["Rates"]) -> "Rates":
        flops, bandwidth = fmean(rates.flops for rates in measured), fmean(rates.bandwidth for rates in measured)
        return cls(flops=flops, bandwidth=bandwidth)


class Demand(Frozen):
    """What the job takes, with every token read once."""

    flop: float
    bytes_read: float

    def seconds(self, rates: Rates) -> float:
        """Returns the least time for it, if nothing cost anything but arithmetic and reading memory."""
        return max(self.flop / rates.flops, self.bytes_read / rates.bandwidth)


def demand_of(setup: Setup) -> Demand:
    shape, jobs, shared = setup.checkpoint.shape, setup.jobs, len(setup.shared)
    head, size = shape.vocab * shape.d_model, setup.hardware.dtype.itemsize
    body = setup.checkpoint.parameters - setup.checkpoint.outer_parameters
    tokens, logits, seen, stored = shared, 0, shared**2 / 2, 0.0
    for job in jobs:
        prompt, cuts, suffix = len(job.prompt_ids), setup.cuts(job), len(job.suffix_ids)
        tokens += prompt - shared + job.cap + suffix * len(cuts)
        logits += job.cap + len(cuts)
        seen += ((prompt + job.cap) ** 2 - shared**2) / 2 + suffix * sum(prompt + cut for cut in cuts)
        stored += job.cap * (prompt - shared + job.cap / 2)
    steps = max(max(job.cap for job in jobs), sum(job.cap for job in jobs) / setup.batch_size)
    return Demand(
        flop=2 * (body * tokens + head * logits) + 4 * shape.n_layers * shape.d_model * seen,
        bytes_read=size * (steps * (body + head) + stored * shape.kv_values),
    )


@dataclass(frozen=True)
class Pause:
    """A stop of the worker. Its times are those of `perf_counter`, a clock that all processes share."""

    start: float
    end: float
    rates: Rates


def measure_in_pauses(
    worker: psutil.Process, work: Future[Any], matmul: MatmulBenchmark, *, drifts: bool = True
) -> list[Pause]:
    """Stops the worker every few seconds to measure the machine, until the work is done and once after.

    A GPU is measured only after, since it goes on with a stopped worker's kernels.
    """
    pauses, done = [], False
    while not done:
        done = bool(wait([work], SECONDS_BETWEEN if drifts else None).done)
        with ExitStack() as stopped:
            with suppress(psutil.NoSuchProcess):
                for process in (worker, *worker.children(recursive=True)):
                    process.suspend()
                    stopped.callback(_resume, process)
            start, rates = time.perf_counter(), Rates.measure(matmul)
            time.sleep(SETTLING)
        pauses.append(Pause(start, time.perf_counter(), rates))
    return pauses


def _resume(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.resume()


def without_pauses(pauses: Sequence[Pause], timing: Timing) -> tuple[Timing, list[Rates]]:
    """Returns the timing as it would be with no pause, and the rates measured within it, or else nearest to it."""
    start, end = timing.span
    within = [pause for pause in pauses if pause.start < end and start < pause.end]
    running = 1 - sum(min(pause.end, end) - max(pause.start, start) for pause in within) / (end - start)
    times = {"seconds": timing.seconds * running, "generating": timing.generating and timing.generating * running}
    nearest = min(pauses, key=lambda pause: abs(pause.start - end))
    return timing.model_copy(update=times), [pause.rates for pause in within or [nearest]]
