"""What a script may ask of an engine, and the state that an engine keeps for each script's sequence."""

import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Int

from secondthoughts.activations import Sampling, UserError
from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import AttentionMask, Edit
from secondthoughts.interp.engine.sampling import NO_TOKEN, NOT_NUMBERS

Tokens = tuple[int, ...]


class Read(NamedTuple):
    """A script's request. Positions count tokens from the start of the prompt."""

    tokens: Sequence[int] = ()
    """Appended to what the script has read."""
    after: int | None = None
    """Forget all but this many tokens first."""
    record_from: int | None = None
    """Return the residuals from this position on, which must be among `tokens`."""
    branches: Sequence[int] = ()
    """Force an answer after each of these numbers of tokens, in rising order. A branch is never cached."""
    branch: Branch | None = None
    """What is forced there, in the place of the task's branch. No edit touches it."""
    draw: float | None = None
    """Sample the token that follows `tokens`, with this uniform number or `GREEDY`."""
    unedited: bool = False
    """The task's edits end before these tokens."""
    edits: Sequence[Edit] = ()
    """Added to the task's edits for good. They must begin no sooner than these tokens."""


@dataclass(slots=True)
class Reply:
    """What a `Read` asked for: the sampled token, residuals, and each forced answer's option log-probabilities."""

    token: int = -1
    residuals: list[np.ndarray] = field(default_factory=list)
    """Pieces of shape [token, layer, d_model]: float32, or bfloat16 bit patterns."""
    option_logprobs: list[np.ndarray] = field(default_factory=list)
    branch_residuals: list[np.ndarray] = field(default_factory=list)
    """For each branch that records, [node, layer, d_model]."""

    def record(self, residuals: np.ndarray) -> None:
        self.branch_residuals.append(residuals.copy())


Script = Generator[Read, Reply, None]
"""A generator that yields requests, and is sent the reply to each."""


@dataclass(frozen=True)
class Task:
    """A script, with what holds for all of its requests."""

    script: Script
    branch: Branch
    prefixes: Sequence[Tokens] = ((),)
    """Prefixes of its first request that other tasks have too, each longer than the last. No edit or mask reaches into
    them. The first is short of the prompt's last token, and the others are shared with neighbouring tasks only."""
    most_tokens: int = 0
    """No draft goes past this many tokens, where the model's positions may end."""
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
    """The most tokens in a step, beyond one for each running sequence."""
    free_rows: int = 0
    """A step with fewer rows than this is no faster, so it is filled up with draft tokens."""
    residuals_only: bool = False
    """No script draws or branches, so the model can stop at the deepest recorded layer."""
    overlap_from: int = sys.maxsize
    """So many running sequences or more take turns in two halves, so that the host plans while the device computes."""


class SequenceState:
    """A script in progress: its tokens, how many of them the model has computed, and its open request."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.tokens: list[int] = []
        self.num_computed = 0
        self.finished = False
        self.edits, self.edits_end = tuple(task.edits), sys.maxsize
        self._take(next(task.script))

    def _take(self, request: Read) -> None:
        if request.after is not None:
            del self.tokens[request.after :]
            self.num_computed = min(self.num_computed, request.after)
        if request.unedited:
            self.edits_end = min(self.edits_end, len(self.tokens))
        if request.edits:
            self.edits += tuple(request.edits)
        self.tokens += request.tokens
        self.record_from = len(self.tokens) if request.record_from is None else request.record_from
        self.branches = list(request.branches)
        self.branch = request.branch or self.task.branch
        self.branch_edits = () if request.branch else self.edits
        self.draw = request.draw
        self.reply = Reply()

    @property
    def num_pending(self) -> int:
        return len(self.tokens) - self.num_computed

    @property
    def edits_in_force(self) -> tuple[Edit, ...]:
        """The edits that its further tokens get."""
        return self.edits if self.edits_end == sys.maxsize else ()

    def editable(self, start: int, count: int) -> range:
        """Returns those of `count` positions from `start` on that an edit may touch."""
        return range(start, min(start + count, self.edits_end))

    def record(self, residuals: np.ndarray) -> None:
        """Keeps the next recorded tokens' residuals. It copies them, as a view would keep its whole step alive."""
        self.reply.residuals.append(residuals.copy())
        self.record_from += len(residuals)

    def advance(self) -> None:
        """Sends the reply and takes the script's next request, if the open one is wholly served."""
        while not (self.finished or self.num_computed < len(self.tokens) or self.branches):
            try:
                self._take(self.task.script.send(self.reply))
            except StopIteration:
                self.finished = True


def draws_of(seqs: Sequence[SequenceState]) -> list[float]:
    return [seq.draw for seq in seqs if seq.draw is not None]


def hand_out(seqs: Sequence[SequenceState], tokens: Int[torch.Tensor, " row"]) -> None:
    """Gives each of these sequences, all of which wait for a token, the one that was drawn for it."""
    if NO_TOKEN in (drawn := tokens.tolist()):
        raise UserError(NOT_NUMBERS)
    for seq, token in zip(seqs, drawn, strict=True):
        seq.reply.token, seq.draw = token, None
