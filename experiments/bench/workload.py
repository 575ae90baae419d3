"""The job that every contender does."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import Field

from secondthoughts.activations import Recording, Sampling
from secondthoughts.activations.doses import NATURAL
from secondthoughts.activations.errors import validated
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench import stand_in
from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.study.forecast import hardware_of
from secondthoughts.experiments.study.settings import DEFAULT_MODEL, Machine
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine.memory import plan_memory
from secondthoughts.interp.generation.jobs import Job, plan_jobs, shared_prefixes
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.weights.loading import memory_beside_weights

CUDA_DEFAULTS = {"model": stand_in.NAME, "traces": 1024}


class Workload(Machine):
    """The options of the command `bench` that decide the job."""

    model: str = DEFAULT_MODEL
    items: str = "builtin"
    traces: int = Field(default=48, ge=1)
    tokens: int = Field(default=256, ge=1)
    """Every trace's length, or with `natural` their cap."""
    natural: bool = False
    cut_every: int = Field(default=16, ge=1)
    layers: str | None = None
    gguf: str | None = None

    @classmethod
    def given(cls, options: dict[str, Any]) -> Self:
        """Returns the workload with these options. A GPU has other defaults: no download, and enough to fill it."""
        on_cuda = hardware_of(validated(cls, options)).device.type == "cuda"
        return validated(cls, (CUDA_DEFAULTS if on_cuda else {}) | options)


@dataclass(frozen=True)
class Setup:
    """A workload, spelt out in tokens. A job's cap is the length to generate."""

    workload: Workload
    checkpoint: Checkpoint
    hardware: Hardware
    sampling: Sampling
    recording: Recording
    jobs: list[Job]
    most_at_once: int
    """How many traces fit in memory if each is given room for its cap, as the other contenders give it."""

    def reasoner(self, dtype: str | None = None) -> Reasoner:
        return Reasoner.load(self.checkpoint, dtype=dtype or self.workload.dtype, device=self.workload.device)

    @property
    def ends_by_itself(self) -> bool:
        return self.workload.natural and self.workload.model != stand_in.NAME

    def with_lengths(self, lengths: list[int]) -> Self:
        """Returns the setup with these lengths. The others cannot draw our tokens, so they are held to ours."""
        return replace(self, jobs=[replace(job, cap=max(n, 1)) for job, n in zip(self.jobs, lengths, strict=True)])

    @property
    def shared(self) -> list[int]:
        return list(shared_prefixes([(job.prompt_ids, NATURAL) for job in self.jobs])[0])

    @property
    def batch_size(self) -> int:
        return self.workload.batch_size or self.hardware.batch_size

    @property
    def batches(self) -> list[list[Job]]:
        """The jobs in batches of even size, as few as the batch size and the memory allow."""
        count = math.ceil(len(self.jobs) / min(self.batch_size, self.most_at_once))
        return [self.jobs[start::count] for start in range(count)]

    def cuts(self, job: Job) -> list[int]:
        return [*range(0, job.cap, self.recording.cut_every), job.cap]


def set_up(workload: Workload) -> Setup:
    is_random = workload.model == stand_in.NAME
    checkpoint = stand_in.open_checkpoint() if is_random else Checkpoint.open(workload.model)
    sampling, hardware = Sampling(max_thinking=workload.tokens, max_answer=0), hardware_of(workload)
    items = load_items(workload.items, limit=workload.traces)
    seeds = range(math.ceil(workload.traces / len(items)))
    jobs = plan_jobs(checkpoint.chat, items, ["natural"], seeds, sampling, checkpoint.shape.context)[: workload.traces]
    recording = Recording(layers=checkpoint.shape.layers(workload.layers), cut_every=workload.cut_every)
    longest, free = max(job.most_tokens for job in jobs), memory_beside_weights(checkpoint, hardware)
    memory = plan_memory(
        checkpoint.shape, hardware, recording, [longest] * len(jobs), [()] * len(jobs), free, workload.batch_size
    )
    setup = Setup(workload, checkpoint, hardware, sampling, recording, jobs, memory.cache_tokens // longest)
    return (
        setup.with_lengths(stand_in.natural_lengths(len(jobs), workload.tokens))
        if is_random and workload.natural
        else setup
    )


class Timing(Frozen):
    """What a contender reports of one run."""

    seconds: float
    """From the first token to the last result, without loading the model."""
    span: tuple[float, float] = (0, 0)
    """When the timed part began and ended."""
    generating: float | None = None
    scaled: str | None = None
    """If only a part was timed, which."""
    tokens_read: int | None = None
    lengths: list[int] | None = None
    peak_bytes: int | None = None

    @classmethod
    def since(cls, start: float, **more: object) -> Self:
        end = time.perf_counter()
        return cls.model_validate({"seconds": end - start, "span": (start, end)} | more)
