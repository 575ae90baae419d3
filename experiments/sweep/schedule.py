"""Handing shards to workers, and again where a worker is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from secondthoughts.activations import UserError
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.display.progress import Board
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.sweep.cluster import Node, cause_of
from secondthoughts.experiments.sweep.work import Request, Work
from secondthoughts.experiments.sweep.worker import Worker

MOST_LOSSES = 3
"""Of one shard's workers. A model that keeps running out of memory is given up."""
SECONDS_BETWEEN_LOOKS = 2


@dataclass(eq=False)
class Post:
    """A worker, and the shard that it has in hand."""

    work: Work
    request: Request
    actor: Any
    shard: ItemShard
    result: Any
    asked: Any = None
    made: int | None = None
    """None until it has started."""

    def count(self, made: int) -> None:
        self.work.made += max(made - (self.made or 0), 0)
        self.made = max(made, self.made or 0)


class Schedule:
    def __init__(self, works: Sequence[Work], nodes: Sequence[Node], workers: int | None, cores: int | None) -> None:
        """By default a worker for each GPU, or else for each node."""
        self.works, self.nodes, self.cores = works, nodes, cores
        self.workers = workers or sum(node.gpus for node in nodes) or len(nodes)
        self.posts: list[Post] = []
        for work in works:
            work.divide(math.ceil(self.workers / len(works)))

    def run(self) -> None:
        with Board({str(work.plan.study.folder): work.lacking.total() for work in self.works}) as board:
            try:
                while self._fill():
                    ended, _ = ray.wait([post.result for post in self.posts], timeout=SECONDS_BETWEEN_LOOKS)
                    for post in list(self.posts):
                        (self._finish if post.result in ended else self._look)(post)
                    for work in self.works:
                        board.update(str(work.plan.study.folder), work.made, self._state(work))
            finally:
                for post in self.posts:
                    ray.kill(post.actor)

    def _fill(self) -> bool:
        """Starts workers, each for the model that has fewest. Returns whether any is at work."""
        while len(self.posts) < self.workers and (open_ := [work for work in self.works if work.waiting]):
            work = min(open_, key=lambda work: len(self._posts_of(work)))
            try:
                request = Request.of(work.plan, self.nodes, self.workers, self.cores)
            except UserError as error:
                work.fail(str(error))
                continue
            study = request.placed(work.plan.study)
            study = study.model_copy(update={"out": study.out and study.out.resolve()})
            kind = ray.remote(Worker).options(**request.options, max_concurrency=2)
            actor, shard = kind.remote(study, work.plan.design, request, Path.cwd()), work.waiting.popleft()
            self.posts.append(Post(work, request, actor, shard, actor.work.remote(shard, shard in work.losses)))
        return bool(self.posts)

    def _look(self, post: Post) -> None:
        if post.made is None and not any(post.request.fits(Node.of(node)) for node in ray.nodes() if node["Alive"]):
            post.work.fail("Every node that it fits has been lost.")  # Ray would wait for another for ever
            self._close(post)
            return
        if post.asked and ray.wait([post.asked], timeout=0)[0]:
            try:
                post.count(ray.get(post.asked))
            except ray.exceptions.RayError:  # its shard will tell
                return
            post.asked = None
        post.asked = post.asked or post.actor.made.remote()

    def _finish(self, post: Post) -> None:
        work = post.work
        try:
            post.count(ray.get(post.result))
        except ray.exceptions.RayTaskError as error:
            work.fail(cause_of(error))
        except ray.exceptions.RayError as error:
            self._lose(post, cause_of(error))
        else:
            if work.waiting:
                post.shard = work.waiting.popleft()
                post.result = post.actor.work.remote(post.shard, post.shard in work.losses)
                return
        self._close(post)

    def _close(self, post: Post) -> None:
        ray.kill(post.actor)
        self.posts.remove(post)

    def _lose(self, post: Post, cause: str) -> None:
        work = post.work
        work.losses[post.shard] += 1
        if work.losses[post.shard] >= MOST_LOSSES:
            work.fail(f"Its worker was lost {MOST_LOSSES} times. Try a lower batch_size. {cause}")
        elif not work.failure:
            say(f"A worker of {work.name} was lost. Its shard goes on from the traces that it stored.")
            work.waiting.appendleft(post.shard)

    def _posts_of(self, work: Work) -> list[Post]:
        return [post for post in self.posts if post.work is work]

    def _state(self, work: Work) -> str:
        if started := sum(post.made is not None for post in self._posts_of(work)):
            return f"{started} at work"
        return "failed" if work.failure else "waiting" if work.waiting or self._posts_of(work) else "done"
