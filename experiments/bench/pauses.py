"""Measuring the machine while a contender runs. A shared machine changes its speed from minute to minute."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from secondthoughts.experiments.bench.limit import Rates
from secondthoughts.experiments.bench.workload import Timing
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark

SECONDS_BETWEEN = 6.0
SETTLING = 0.03
"""Our threads spin for a moment after their last product, and would take the worker's cores."""


@dataclass(frozen=True)
class Pause:
    """Its times are those of `perf_counter`, a clock that all processes share."""

    start: float
    end: float
    rates: Rates


def pausing(worker: psutil.Process, work: Future[Any], gauge: MatmulBenchmark) -> list[Pause]:
    """Until the work is done, and once after, stop the worker every few seconds and measure the machine."""
    pauses, done = [], False
    while not done:
        done = bool(wait([work], SECONDS_BETWEEN).done)
        with ExitStack() as stopped:
            with suppress(psutil.NoSuchProcess):
                for process in (worker, *worker.children(recursive=True)):
                    process.suspend()
                    stopped.callback(_resume, process)
            start, rates = time.perf_counter(), Rates.measure(gauge)
            time.sleep(SETTLING)
        pauses.append(Pause(start, time.perf_counter(), rates))
    return pauses


def _resume(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.resume()


def without(pauses: Sequence[Pause], timing: Timing) -> tuple[Timing, list[Rates]]:
    """The timing as it would be with no pause, and the rates measured within it, or else nearest to it."""
    start, end = timing.span
    within = [pause for pause in pauses if pause.start < end and start < pause.end]
    running = 1 - sum(min(pause.end, end) - max(pause.start, start) for pause in within) / (end - start)
    times = {"seconds": timing.seconds * running, "generating": timing.generating and timing.generating * running}
    nearest = min(pauses, key=lambda pause: abs(pause.start - end))
    return timing.model_copy(update=times), [pause.rates for pause in within or [nearest]]
