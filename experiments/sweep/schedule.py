"""Handing shards to workers, and again where a worker is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ray

from secondthoughts.activations import UserError
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.display.progress import SweepProgress
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.sweep.cluster import Node, cause_of, node_of
from secondthoughts.experiments.sweep.work import Resources, ShardQueue, Worker, resources_for

MOST_LOSSES = 3
"""Of one shard's workers. A model that keeps running out of memory is given up."""
SECONDS_BETWEEN_POLLS = 2


@dataclass(eq=False)
class Assignment:
    """A worker, and the shard that it has in hand."""

    queue: ShardQueue
    resources: Resources
    actor: ray.actor.ActorHandle
    shard: ItemShard
    result: ray.ObjectRef
    asked: ray.ObjectRef | None = None
    made: int | None = None
    """Its traces so far, or None until it has started."""

    def count(self, made: int) -> None:
        self.queue.made += max(made - (self.made or 0), 0)
        self.made = max(made, self.made or 0)


class Scheduler:
    """Runs the queues' shards on Ray's workers."""

    def __init__(
        self, queues: Sequence[ShardQueue], nodes: Sequence[Node], workers: int | None, cores: int | None
    ) -> None:
        """By default there is a worker for each GPU, or else for each node."""
        self.queues, self.nodes, self.cores = queues, nodes, cores
        self.workers = workers or sum(node.gpus for node in nodes) or len(nodes)
        self.assignments: list[Assignment] = []
        for queue in queues:
            queue.divide(math.ceil(self.workers / len(queues)))

    def run(self) -> None:
        with SweepProgress({str(queue.plan.study.folder): queue.lacking.total() for queue in self.queues}) as progress:
            try:
                while self._fill():
                    results = [assignment.result for assignment in self.assignments]
                    ended, _ = ray.wait(results, timeout=SECONDS_BETWEEN_POLLS)
                    for assignment in list(self.assignments):
                        (self._finish if assignment.result in ended else self._poll)(assignment)
                    for queue in self.queues:
                        progress.update(str(queue.plan.study.folder), queue.made, self._state(queue))
            finally:
                for assignment in self.assignments:
                    ray.kill(assignment.actor)

    def _fill(self) -> bool:
        """Starts workers, each for the model that has fewest. Returns whether any is at work."""
        while len(self.assignments) < self.workers and (
            unfinished := [queue for queue in self.queues if queue.waiting]
        ):
            queue = min(unfinished, key=lambda queue: len(self._assignments_of(queue)))
            try:
                resources = resources_for(queue.plan, self.nodes, self.workers, self.cores)
            except UserError as error:
                queue.fail(str(error))
                continue
            study = resources.placed(queue.plan.study)
            study = study.model_copy(update={"out": study.out and study.out.resolve()})
            kind = ray.remote(Worker).options(
                num_cpus=resources.cores, num_gpus=resources.gpus, memory=resources.memory or None, max_concurrency=2
            )
            actor, shard = kind.remote(study, queue.plan.design, resources, Path.cwd()), queue.waiting.popleft()
            result = actor.trace.remote(shard, shard in queue.losses)
            self.assignments.append(Assignment(queue, resources, actor, shard, result))
        return bool(self.assignments)

    def _poll(self, assignment: Assignment) -> None:
        if assignment.made is None and not any(map(assignment.resources.fits, _living_nodes())):
            assignment.queue.fail("Every node that it fits has been lost.")  # Ray would wait for another for ever
            self._close(assignment)
            return
        if assignment.asked and ray.wait([assignment.asked], timeout=0)[0]:
            try:
                assignment.count(ray.get(assignment.asked))
            except ray.exceptions.RayError:  # its shard will tell
                return
            assignment.asked = None
        assignment.asked = assignment.asked or assignment.actor.made.remote()

    def _finish(self, assignment: Assignment) -> None:
        queue = assignment.queue
        try:
            assignment.count(ray.get(assignment.result))
        except ray.exceptions.RayTaskError as error:
            queue.fail(cause_of(error))
        except ray.exceptions.RayError as error:
            self._lose(assignment, cause_of(error))
        else:
            if queue.waiting:
                assignment.shard = queue.waiting.popleft()
                assignment.result = assignment.actor.trace.remote(assignment.shard, assignment.shard in queue.losses)
                return
        self._close(assignment)

    def _close(self, assignment: Assignment) -> None:
        ray.kill(assignment.actor)
        self.assignments.remove(assignment)

    def _lose(self, assignment: Assignment, cause: str) -> None:
        queue = assignment.queue
        queue.losses[assignment.shard] += 1
        if queue.losses[assignment.shard] >= MOST_LOSSES:
            queue.fail(f"Its worker was lost {MOST_LOSSES} times. Try a lower batch_size. {cause}")
        elif not queue.failure:
            say(f"A worker of {queue.name} was lost. Its shard goes on from the traces that it stored.")
            queue.waiting.appendleft(assignment.shard)

    def _assignments_of(self, queue: ShardQueue) -> list[Assignment]:
        return [assignment for assignment in self.assignments if assignment.queue is queue]

    def _state(self, queue: ShardQueue) -> str:
        if started := sum(assignment.made is not None for assignment in self._assignments_of(queue)):
            return f"{started} at work"
        if queue.failure:
            return "failed"
        return "waiting" if queue.waiting or self._assignments_of(queue) else "done"


def _living_nodes() -> list[Node]:
    return [node_of(node) for node in ray.nodes() if node["Alive"]]
