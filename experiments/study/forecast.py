"""What tracing will cost in time, memory and disk, worked out before the weights are loaded."""

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import psutil

from secondthoughts.activations import Recording, Sampling, Trace, UserError
from secondthoughts.activations.files import nearest_existing
from secondthoughts.experiments.display.terminal import duration
from secondthoughts.experiments.study.design import USUAL_TAIL, USUAL_THINKING
from secondthoughts.experiments.study.settings import Machine
from secondthoughts.interp.engine.memory import MemoryPlan, plan_memory
from secondthoughts.interp.generation.jobs import Job, shared_prefixes
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import KEPT_BYTES, Hardware, gigabytes
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark
from secondthoughts.interp.models.weights.linears import WeightFormat
from secondthoughts.interp.models.weights.loading import memory_beside_weights, weight_bytes, weight_format

LONGEST_TO_USUAL = 3
SHARD_BYTES = 30_000
"""A generous share of a trace shard."""
PRODUCTS_SHARE_ON_GPU = 0.7
"""The share of a step that is assumed to go to the work counted here. The rest is norms, activations and sampling."""
HOST_SECONDS = 30e-6
"""Python's work for a token, which a GPU has to wait for if its model is small."""


@dataclass(frozen=True)
class PendingJobs:
    """Jobs that are yet to run, and how many tokens the model reads for them."""

    jobs: Sequence[Job]
    sampling: Sampling
    recording: Recording
    stored: Sequence[Trace] = ()
    """The run's traces so far, which tell how long the model thinks."""

    @cached_property
    def prefixes(self) -> list[tuple[int, ...]]:
        """For each job, the prefix of its prompt that it shares with others."""
        return shared_prefixes([(job.prompt_ids, job.doses[0]) for job in self.jobs])

    @cached_property
    def usual_thinking(self) -> int:
        lengths = [trace.thinking_tokens for trace in self.stored if trace.dose == "natural"]
        return round(statistics.mean([*lengths, USUAL_THINKING]))

    @property
    def most_thinking(self) -> int:
        return max((job.most_thinking for job in self.jobs), default=0)

    @property
    def traces(self) -> int:
        return sum(len(job.doses) for job in self.jobs)

    @property
    def tokens(self) -> int:
        return self.tokens_at(self.usual_thinking)

    @property
    def usual_length(self) -> int:
        """The tokens that a finished trace usually has in the cache, without those that it shares."""
        own = (len(job.prompt_ids) - len(prefix) for job, prefix in zip(self.jobs, self.prefixes, strict=True))
        return sum(own) // len(self.jobs) + min(self.usual_thinking, self.most_thinking)

    def memory(self, checkpoint: Checkpoint, hardware: Hardware, batch_size: int | None) -> MemoryPlan:
        free, lengths = memory_beside_weights(checkpoint, hardware), [job.most_tokens for job in self.jobs]
        return plan_memory(checkpoint.shape, hardware, self.recording, lengths, self.prefixes, free, batch_size)

    def ready(self) -> Self:
        """Returns the jobs that build on no other."""
        return replace(self, jobs=[job for job in self.jobs if not job.waits])

    def tokens_at(self, thinking: int) -> int:
        """Returns how many tokens the model reads if it thinks for so many in each trace, or up to its cap."""
        tokens = sum(map(len, set(self.prefixes)))
        for job, prefix in zip(self.jobs, self.prefixes, strict=True):
            length = len(job.given) if job.given else min(thinking, job.most_thinking)
            cuts = 0 if job.unfinished else length // self.recording.cut_every + 1
            answers = len(job.doses) * min(job.tail, USUAL_TAIL) // 2
            tokens += len(job.prompt_ids) - len(prefix) + length + answers
            tokens += cuts * (job.forcing_tokens + self.recording.record_branch)
        return tokens

    def tokens_line(self) -> str:
        """Returns a dry run's line on the tokens."""
        usual, most = min(self.usual_thinking, self.most_thinking), self.tokens_at(self.most_thinking)
        return f"Tokens  {self.tokens:,} if traces average {usual}, and {most:,} at their caps"

    def __str__(self) -> str:
        """Returns the start of a sentence that says what is about to be done."""
        finishing = sum(len(job.doses) for job in self.jobs if job.unfinished)
        adding = f"Adding {self.traces - finishing:,} traces" + (f" to the {len(self.stored):,}" if self.stored else "")
        if not finishing:
            return adding
        answers = f"{finishing:,} answers that were cut off or are undecided"
        return f"{adding}, and finishing {answers}," if self.traces > finishing else f"Finishing {answers}"


class Forecast:
    """The seconds, and the bytes of memory and disk, that some jobs will take. Refuses what does not fit in memory."""

    def __init__(self, pending: PendingJobs, checkpoint: Checkpoint, machine: Machine) -> None:
        jobs, recording, shape, hardware = pending.jobs, pending.recording, checkpoint.shape, hardware_of(machine)
        memory = pending.memory(checkpoint, hardware, machine.batch_size)

        def disk(thinking: int) -> int:
            tokens = sum(min(thinking, job.most_thinking) + 1 for job in jobs)
            rows = tokens + recording.record_prompt * sum(len(job.prompt_ids) for job in jobs)
            rows += recording.record_branch * 2 * (tokens // recording.cut_every + len(jobs))
            return 2 * rows * len(recording.layers) * shape.d_model + SHARD_BYTES * len(jobs)

        self.usual_thinking = usual = min(pending.usual_thinking, pending.most_thinking)
        tail = min(pending.most_thinking, LONGEST_TO_USUAL * usual) - usual
        at_once, context = memory.traces_at_once(pending.usual_length), pending.usual_length - usual // 2
        self.seconds = seconds_for(pending.tokens, tail, checkpoint, hardware, at_once, context)
        process = psutil.Process().memory_info().rss + KEPT_BYTES if hardware.device.type == "cpu" else 0
        self.memory = process + weight_bytes(checkpoint, hardware) + memory.peak_bytes
        self.disk, self.most_disk = disk(usual), disk(pending.most_thinking)
        """The second is for traces that all run to their caps."""
        self.place = f"{hardware.dtype_name} on {hardware.device}"

    def lines(self) -> list[str]:
        return [
            f"Disk    {gigabytes(self.disk)}, and {gigabytes(self.most_disk)} at their caps",
            f"Time    about {duration(self.seconds)} in {self.place}, with up to {gigabytes(self.memory)} of memory",
        ]

    def __str__(self) -> str:
        lengths = f" if traces average {self.usual_thinking} tokens" if self.usual_thinking else ""
        return (
            f"about {duration(self.seconds)} and {gigabytes(self.disk)} of disk{lengths}, "
            f"and up to {gigabytes(self.memory)} of memory"
        )


def hardware_of(machine: Machine) -> Hardware:
    return Hardware.choose(machine.device, machine.dtype)


def seconds_for(
    tokens: int,
    tail: int,
    checkpoint: Checkpoint,
    hardware: Hardware,
    rows: int | None = None,
    context: int = USUAL_THINKING,
) -> float:
    """Returns the time for so many tokens in batches of `rows`, and then `tail` steps of the last traces.

    Arithmetic bounds the steps of a full batch, and reading the weights bounds the others. Each token also reads the
    keys and values of `context` earlier ones, as fast as a single row reads the weights.
    """
    form, rows, shape = weight_format(checkpoint, hardware), rows or hardware.batch_size, checkpoint.shape
    full, alone = measure_flops(hardware, form, rows)
    cached = context * shape.kv_values + 2 * shape.state_bytes // hardware.dtype.itemsize
    seconds = 2 * (checkpoint.parameters * (tokens / full + tail / alone) + tokens * cached / alone)
    return seconds if hardware.device.type == "cpu" else max(seconds / PRODUCTS_SHARE_ON_GPU, tokens * HOST_SECONDS)


@cache
def measure_flops(hardware: Hardware, form: WeightFormat | None, rows: int) -> tuple[float, float]:
    """Returns the FLOP/s that this device reaches on a batch of so many rows, and on a single row."""
    benchmark = MatmulBenchmark(hardware, form)
    return benchmark.flops(rows), benchmark.flops(1)


def check_disk(folder: Path, needed: int) -> int:
    """Returns the free bytes where the folder is or will be. Refuses fewer than are needed."""
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise UserError(
            f"The run needs about {gigabytes(needed)} of disk, and {gigabytes(free)} is free at {folder}. "
            "Record fewer --layers, take fewer items, or choose another --out."
        )
    return free
