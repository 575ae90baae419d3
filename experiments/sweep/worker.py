"""What runs on a node: one model, for as many shards as it is given."""

import os
import time
from functools import cached_property
from pathlib import Path

import torch

from secondthoughts.activations.errors import RunBusy
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.backends.local import Tracer
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.design import Design
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.experiments.sweep.work import Request

SECONDS_FOR_A_LOCK = 180
"""A network file system keeps a dead node's lock until its lease runs out."""


class Worker:
    def __init__(self, study: Study, design: Design, request: Request, place: Path) -> None:
        """Nothing here can fail, since Ray would report that as a lost worker. `place` is the working directory."""
        self.study, self.design, self.request, self.place = study, design, request, place

    @cached_property
    def _tracer(self) -> Tracer:
        if self.place.is_dir():  # so that a model's or a protocol's relative path holds
            os.chdir(self.place)
        return Tracer(self.study, Plan.of(self.study, self.design), self.request.memory)

    def work(self, shard: ItemShard, after_a_loss: bool) -> int:
        torch.set_num_threads(self.request.cores)  # it holds for a thread, and Ray may call on another each time
        give_up = time.monotonic() + SECONDS_FOR_A_LOCK * after_a_loss
        while True:
            try:
                self._tracer.trace(shard)
            except RunBusy:
                if time.monotonic() > give_up:
                    raise
                time.sleep(1)
            else:
                return self.made()

    def made(self) -> int:
        """Traces so far. It is called beside `work`."""
        return self._tracer.made if "_tracer" in vars(self) else 0
