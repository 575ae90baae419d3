"""What a script may ask of an engine, and the state that an engine keeps for each script."""

import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Sampling
from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import AttentionMask, Edit
from secondthoughts.interp.engine.sampling import sample


@dataclass(frozen=True)
class Read:
    """One request. Positions count tokens from the start of the prompt."""

    tokens: Sequence[int] = ()
    """Appended to what the script has read."""
    after: int | None = None
    """Forget all but this many tokens first."""
    record_from: int | None = None
    """Return the residuals from this position on, which must be among `tokens`."""
    branches: Sequence[int] = ()
    """Force an answer after each of these numbers of tokens, in rising order. A branch leaves no mark."""
    branch: Branch | None = None
    """What is forced there, in the place of the task's branch. No edit touches it."""
    draw: float | None = None
    """Sample the token that follows `tokens`, with this uniform number."""
    unedited: bool = False
    """The task's edits end before these tokens."""


@dataclass
class Reply:
    token: int = -1
    residuals: list[np.ndarray] = field(default_factory=list)
    """Pieces of shape [token, layer, d_model]: float32, or bfloat16 bit patterns."""
    option_logprobs: list[np.ndarray] = field(default_factory=list)
    branch_residuals: list[np.ndarray] = field(default_factory=list)
    """For each branch that records, [node, layer, d_model]."""

    def keep(self, residuals: np.ndarray) -> None:
        self.branch_residuals.append(residuals.copy())


Script = Generator[Read, Reply, None]


@dataclass(frozen=True)
class Task:
    script: Script
    branch: Branch
    shared: tuple[int, ...] = ()
    """A start of the prompt, short of its last token, that other tasks have too."""
    most_tokens: int = 0
    """No guess is read past this many tokens, where the model's positions may end."""
    forks: tuple[tuple[int, ...], ...] = ()
    """Longer starts that a few other tasks have too, shortest first. No edit or blindfold reaches into them."""
    edits: Sequence[Edit] = ()
    masks: Sequence[AttentionMask] = ()


@dataclass(frozen=True)
class EngineSettings:
    sampling: Sampling
    layers: tuple[int, ...]
    batch_size: int
    cache_tokens: int
    """How many tokens' keys and values fit in memory. It must cover the longest sequence."""
    step_tokens: int = 512
    """The most tokens in a step, beyond one for each live script."""
    free_rows: int = 0
    """A step with fewer rows than this is no faster, so it is filled up with guesses."""
    residuals_only: bool = False
    """No script draws or branches, so the model can stop at the deepest recorded layer."""


@runtime_checkable
class Engine(Protocol):
    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        """Serve the scripts to their ends. Yields after each step the number of tokens that the model read."""
        ...


class Stream:
    """A script in progress: its tokens, how many of them the model has read, and its open request."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.tokens: list[int] = []
        self.read = 0
        self.over = False
        self.edits_end = sys.maxsize
        self._take(next(task.script))

    def _take(self, request: Read) -> None:
        if request.after is not None:
            del self.tokens[request.after :]
            self.read = min(self.read, request.after)
        if request.unedited:
            self.edits_end = min(self.edits_end, len(self.tokens))
        self.tokens += request.tokens
        self.record_from = len(self.tokens) if request.record_from is None else request.record_from
        self.branches = deque(request.branches)
        self.branch = request.branch or self.task.branch
        self.branch_edits = () if request.branch else self.task.edits
        self.draw = request.draw
        self.reply = Reply()

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.read

    def editable(self, start: int, count: int) -> range:
        """Of so many positions from `start` on, those that an edit may touch."""
        return range(start, min(start + count, self.edits_end))

    def keep(self, residuals: np.ndarray) -> None:
        """Take the residuals of the next tokens to be recorded. A copy, or each would hold its whole step in memory."""
        self.reply.residuals.append(residuals.copy())
        self.record_from += len(residuals)

    def answer_if_served(self) -> None:
        """Once the request is wholly served, send the reply and take the script's next request."""
        while not (self.over or self.unread or self.branches):
            try:
                self._take(self.task.script.send(self.reply))
            except StopIteration:
                self.over = True


def serve_draws(streams: Sequence[Stream], logits: Float[torch.Tensor, "row vocab"], sampling: Sampling) -> None:
    """Give each of these streams, all of which wait for a token, one from its row of the logits."""
    tokens = sample(logits, [stream.draw for stream in streams if stream.draw is not None], sampling)
    for stream, token in zip(streams, tokens, strict=True):
        stream.reply.token, stream.draw = token, None
