"""What tracing will cost in time, memory and disk, worked out before the weights are loaded."""

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import psutil

from secondthoughts.activations import Recording, Trace, UserError
from secondthoughts.activations.files import nearest_existing
from secondthoughts.experiments.display.terminal import duration
from secondthoughts.experiments.study.design import USUAL_TAIL, USUAL_THINKING
from secondthoughts.interp.engine.memory import plan_memory
from secondthoughts.interp.generation.jobs import Job, shared_prefixes
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import KEPT_BYTES, Hardware, gigabytes
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark
from secondthoughts.interp.models.weights.linears import WeightFormat
from secondthoughts.interp.models.weights.loading import memory_beside_weights, weight_bytes, weight_format

LONGEST_TO_USUAL = 3
SHARD_BYTES = 30_000
"""A generous share of a trace shard."""


class Costs:
    """How many tokens the model reads for some jobs, given how long it thinks."""

    def __init__(self, jobs: Sequence[Job], recording: Recording, stored: Sequence[Trace] = ()) -> None:
        self.jobs, self.recording, self.stored = jobs, recording, len(stored)
        self.starts = shared_prefixes([(job.prompt_ids, job.doses[0]) for job in jobs])
        lengths = [trace.thinking_tokens for trace in stored if trace.dose == "natural"]
        self.usual = round(statistics.mean([*lengths, USUAL_THINKING]))

    @property
    def traces(self) -> int:
        return sum(len(job.doses) for job in self.jobs)

    @property
    def work(self) -> str:
        """The start of a sentence that says what is about to be done."""
        finishing = sum(len(job.doses) for job in self.jobs if job.unfinished)
        adding = f"Adding {self.traces - finishing:,} traces" + (f" to the {self.stored:,}" if self.stored else "")
        if not finishing:
            return adding
        answers = f"{finishing:,} answers that were cut off or are undecided"
        return f"{adding}, and finishing {answers}," if self.traces > finishing else f"Finishing {answers}"

    def total(self, thinking: int) -> int:
        tokens = sum(map(len, set(self.starts)))
        for job, start in zip(self.jobs, self.starts, strict=True):
            length = min(thinking, job.most_thinking)
            cuts = 0 if job.unfinished else length // self.recording.cut_every + 1
            answers = len(job.doses) * min(job.tail, USUAL_TAIL) // 2
            tokens += len(job.prompt_ids) - len(start) + length + answers
            tokens += cuts * (job.forcing_tokens + self.recording.record_branch)
        return tokens


@dataclass(frozen=True)
class Forecast:
    usual_thinking: int
    seconds: float
    memory: int
    disk: int
    most_disk: int
    """If every trace ran to its cap."""
    tokens: int
    most_tokens: int

    @classmethod
    def of(cls, costs: Costs, checkpoint: Checkpoint, hardware: Hardware, batch_size: int | None) -> Self:
        """Refuses work that does not fit in memory."""
        jobs, recording, shape = costs.jobs, costs.recording, checkpoint.shape
        free = memory_beside_weights(checkpoint, hardware)
        room = plan_memory(
            shape, hardware, recording, [job.most_tokens for job in jobs], costs.starts, free, batch_size
        )
        longest = max(job.most_thinking for job in jobs)
        tail = max(min(longest, LONGEST_TO_USUAL * costs.usual) - costs.usual, 0)
        seconds = seconds_for(costs.total(costs.usual), tail, checkpoint, hardware, room.batch_size)

        def disk(thinking: int) -> int:
            tokens = sum(min(thinking, job.most_thinking) + 1 for job in jobs)
            rows = tokens + recording.record_prompt * sum(len(job.prompt_ids) for job in jobs)
            rows += recording.record_branch * 2 * (tokens // recording.cut_every + len(jobs))
            return 2 * rows * len(recording.layers) * shape.d_model + SHARD_BYTES * len(jobs)

        process = psutil.Process().memory_info().rss + KEPT_BYTES if hardware.device.type == "cpu" else 0
        memory = process + weight_bytes(checkpoint, hardware) + room.peak_bytes
        sizes = disk(costs.usual), disk(longest), costs.total(costs.usual), costs.total(longest)
        return cls(min(costs.usual, longest), seconds, memory, *sizes)

    def lines(self, where: str) -> list[str]:
        return [
            f"Tokens  {self.tokens:,} if traces average {self.usual_thinking}, and {self.most_tokens:,} at their caps",
            f"Disk    {gigabytes(self.disk)}, and {gigabytes(self.most_disk)} at their caps",
            f"Time    about {duration(self.seconds)} in {where}, with up to {gigabytes(self.memory)} of memory",
        ]

    def __str__(self) -> str:
        lengths = f" if traces average {self.usual_thinking} tokens" if self.usual_thinking else ""
        return (
            f"about {duration(self.seconds)} and {gigabytes(self.disk)} of disk{lengths}, "
            f"and up to {gigabytes(self.memory)} of memory"
        )


def seconds_for(tokens: int, tail: int, checkpoint: Checkpoint, hardware: Hardware, rows: int | None = None) -> float:
    """Arithmetic bounds the steps of a full batch. Reading the weights bounds the `tail` steps of the last traces."""
    form, rows = weight_format(checkpoint, hardware), rows or hardware.batch_size
    full, alone = _flops(hardware, form, rows)
    return 2 * checkpoint.parameters * (tokens / full + tail / alone)


@cache
def _flops(hardware: Hardware, form: WeightFormat | None, rows: int) -> tuple[float, float]:
    gauge = MatmulBenchmark(hardware, form)
    return gauge.flops(rows), gauge.flops(1)


def check_disk(folder: Path, needed: int) -> int:
    """The free bytes where the folder is or will be. Refuses fewer than are needed."""
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise UserError(
            f"The run needs about {gigabytes(needed)} of disk, and {gigabytes(free)} is free at {folder}. "
            "Record fewer --layers, take fewer items, or choose another --out."
        )
    return free
