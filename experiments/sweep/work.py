"""One model's part in a sweep: what is left to do, and what a worker needs for it."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from secondthoughts.activations import UserError
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.sweep.cluster import Node
from secondthoughts.experiments.sweep.estimate import HEADROOM
from secondthoughts.interp.models.hardware import DTYPES, Hardware, gigabytes
from secondthoughts.interp.models.weights.loading import weight_bytes

SHARD_TRACES = 16_384
"""A shard ends with a few long traces in an almost empty batch, so it should hold many batches."""
PROCESS_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Request:
    """What a worker asks of Ray."""

    cores: int
    gpus: int
    memory: int

    @classmethod
    def of(cls, plan: Plan, nodes: Sequence[Node], workers: int, cores: int | None) -> "Request":
        study, with_gpus = plan.study, [node for node in nodes if node.gpus]
        if study.device.startswith("cuda") or (with_gpus and study.device == "auto"):
            if not with_gpus:
                raise UserError("Its device is cuda, and no node has a GPU.")
            needed = HEADROOM * weight_bytes(
                plan.checkpoint, Hardware(torch.device("cuda"), DTYPES.get(study.dtype, torch.bfloat16))
            )
            # Ray counts GPUs and not their memory, so the smallest card has to do.
            gpus = math.ceil(needed / min(node.gpu_memory for node in with_gpus))
            request = cls(cores or max(min(node.cores // node.gpus for node in with_gpus), 1), gpus, 0)
        else:
            weights = weight_bytes(plan.checkpoint, Hardware.choose("cpu", study.dtype))
            cores = cores or max(min(node.cores for node in nodes) // math.ceil(workers / len(nodes)), 1)
            share = min(node.memory * cores // node.cores for node in nodes)
            request = cls(cores, 0, max(share, int(HEADROOM * weights) + PROCESS_BYTES))
        if not any(map(request.fits, nodes)):
            size = f"{request.gpus} GPUs" if request.gpus else f"{gigabytes(request.memory)} of memory"
            raise UserError(f"A worker needs {size} and {request.cores} cores, and no node has that.")
        return request

    def fits(self, node: Node) -> bool:
        return self.cores <= node.cores and self.gpus <= node.gpus and self.memory <= node.memory

    @property
    def options(self) -> dict[str, Any]:
        return {"num_cpus": self.cores, "num_gpus": self.gpus, "memory": self.memory or None}

    def placed(self, study: Study) -> Study:
        """Ray numbers a worker's own GPUs from 0."""
        device = ",".join(f"cuda:{number}" for number in range(self.gpus))
        return study.model_copy(update={"device": device}) if self.gpus else study


@dataclass(eq=False)
class Work:
    plan: Plan
    lacking: Counter[str]
    waiting: deque[ItemShard] = field(default_factory=deque)
    losses: Counter[ItemShard] = field(default_factory=Counter)
    made: int = 0
    failure: str = ""

    @classmethod
    def of(cls, study: Study) -> "Work":
        """Everything is checked that can be without the weights."""
        plan = Plan.of(study)
        if run := (writer := plan.writer()).stored():
            writer.register()
        return cls(plan, plan.lacking(run))

    @property
    def name(self) -> str:
        return self.plan.study.subject.name

    def divide(self, workers: int) -> None:
        """Into shards that so many workers can share evenly. Those with nothing left to do are dropped."""
        items = self.plan.design.items
        count = min(workers * math.ceil(self.lacking.total() / (SHARD_TRACES * workers)), len(items))
        shards = (ItemShard(first, count) for first in range(count))
        self.waiting = deque(shard for shard in shards if any(self.lacking[item.id] for item in shard.of(items)))

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.waiting.clear()
