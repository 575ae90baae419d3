"""One model's part in a sweep: the shards that are left, what a worker needs for them, and the worker."""

import math
import os
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from secondthoughts.activations import RunWriter, UserError
from secondthoughts.activations.errors import RunBusy
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.backends.local import LocalBackend
from secondthoughts.experiments.study import Design, Study
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.sweep.cluster import Node
from secondthoughts.experiments.sweep.estimate import HEADROOM
from secondthoughts.experiments.tracing.generating import trace_shard
from secondthoughts.interp.models.hardware import Hardware, gigabytes
from secondthoughts.interp.models.weights.loading import weight_bytes

SHARD_TRACES = 16_384
"""A shard ends with a few long traces in an almost empty batch, so it should hold many batches."""
PROCESS_BYTES = 1_000_000_000
SECONDS_FOR_A_LOCK = 180
"""A network file system keeps a dead node's lock until its lease runs out."""


@dataclass(frozen=True)
class Resources:
    """What a worker asks of Ray."""

    cores: int
    gpus: int
    memory: int

    def fits(self, node: Node) -> bool:
        return self.cores <= node.cores and self.gpus <= node.gpus and self.memory <= node.memory

    def placed(self, study: Study) -> Study:
        """Returns the study with the worker's GPUs for its device. Ray numbers them from 0."""
        device = ",".join(f"cuda:{number}" for number in range(self.gpus))
        return study.model_copy(update={"device": device}) if self.gpus else study


def resources_for(plan: Plan, nodes: Sequence[Node], workers: int, cores: int | None) -> Resources:
    """Returns what a worker needs for the plan's model. Refuses a model that fits no node."""
    study, with_gpus = plan.study, [node for node in nodes if node.gpus]
    if study.device.startswith("cuda") or (with_gpus and study.device == "auto"):
        if not with_gpus:
            raise UserError("Its device is cuda, and no node has a GPU.")
        weights = weight_bytes(plan.checkpoint, Hardware.planned_gpu(0, study.dtype))
        # Ray counts GPUs and not their memory, so the smallest card has to do.
        gpus = math.ceil(HEADROOM * weights / min(node.gpu_memory for node in with_gpus))
        needed = Resources(cores or max(min(node.cores // node.gpus for node in with_gpus), 1), gpus, 0)
    else:
        weights = weight_bytes(plan.checkpoint, Hardware.choose("cpu", study.dtype))
        cores = cores or max(min(node.cores for node in nodes) // math.ceil(workers / len(nodes)), 1)
        share = min(node.memory * cores // node.cores for node in nodes)
        needed = Resources(cores, 0, max(share, int(HEADROOM * weights) + PROCESS_BYTES))
    if not any(map(needed.fits, nodes)):
        size = f"{needed.gpus} GPUs" if needed.gpus else f"{gigabytes(needed.memory)} of memory"
        raise UserError(f"A worker needs {size} and {needed.cores} cores, and no node has that.")
    return needed


class ShardQueue:
    """The shards of one model's run that wait for a worker."""

    def __init__(self, study: Study) -> None:
        """Checks everything that can be checked without the weights."""
        self.name, self.plan = study.model_spec.name, Plan(study)
        writer = RunWriter(study.folder, self.plan.manifest, self.plan.design.items, sources=self.plan.design.sources)
        if run := writer.stored():
            writer.register()
        self.lacking = self.plan.lacking(run)
        self.waiting: deque[ItemShard] = deque()
        self.losses: Counter[ItemShard] = Counter()
        self.made, self.failure = 0, ""

    def divide(self, workers: int) -> None:
        """Queues shards that so many workers can share evenly, except those with nothing left to do."""
        items = self.plan.design.items
        count = min(workers * math.ceil(self.lacking.total() / (SHARD_TRACES * workers)), len(items))
        shards = (ItemShard(first, count) for first in range(count))
        self.waiting = deque(shard for shard in shards if any(self.lacking[item.id] for item in shard.select(items)))

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.waiting.clear()


class Worker:
    """The Ray actor that runs on a node: one model, for as many shards as it is given."""

    def __init__(self, study: Study, design: Design, resources: Resources, directory: Path) -> None:
        """Nothing here can fail, since Ray would report that as a lost worker. `directory` is the working one."""
        self.study, self.design, self.resources, self.directory = study, design, resources, directory

    @cached_property
    def _backend(self) -> LocalBackend:
        if self.directory.is_dir():  # so that a model's or a protocol's relative path holds
            os.chdir(self.directory)
        return LocalBackend(self.study, self.design, self.resources.memory)

    def trace(self, shard: ItemShard, after_a_loss: bool) -> int:
        """Makes the shard's traces, and returns how many this worker has made so far."""
        torch.set_num_threads(self.resources.cores)  # it holds for a thread, and Ray may call on another each time
        give_up = time.monotonic() + (SECONDS_FOR_A_LOCK if after_a_loss else 0)
        while True:
            try:
                trace_shard(self._backend, shard)
            except RunBusy:
                if time.monotonic() > give_up:
                    raise
                time.sleep(1)
            else:
                return self.made()

    def made(self) -> int:
        """Returns the number of traces so far. It is called while `trace` runs."""
        return self._backend.made if "_backend" in vars(self) else 0
