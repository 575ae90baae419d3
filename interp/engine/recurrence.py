"""Recurrent layers in a packed batch, as Qwen3.5 and Nemotron-H have between their attention layers.

Each sequence has a state. A layer's mixer is called on pieces of the batch that are equally long, each from the state
that precedes it. A branch starts from its sequence's state, and leaves it as it was.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import nn
from transformers import DynamicCache

from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import replacing
from secondthoughts.interp.engine.transfers import upload
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.shape import RECURRENT_TYPES, layer_types, recurrent_mixers

FIRST_STATE = 0
"""This slot holds the state before any token, which is all zeros."""
SPARE_SLOTS = 8
"""Beside a slot for each running sequence: for that state, and for the prefixes'."""
MOST_PIECES = 64
"""In one call of a mixer, which makes several copies of their states."""
DELTA_CHUNK = 64
LAST_ROUND = sys.maxsize
PADDING = -1
"""In the place of a row. It reads the batch's last, and writes to a spare one."""


class Place(NamedTuple):
    """Where a state is: in a sequence's slot or, at a fork of a branch, in one that lasts for a layer."""

    slot: int
    is_fork: bool = False


class Piece(NamedTuple):
    """Successive rows of a batch, the state that precedes them, and where the one after them goes, if it is needed."""

    rows: Sequence[int]
    source: Place
    target: Place | None


class Pieces:
    """The pieces of one step, sorted into groups that can share a call."""

    def __init__(self) -> None:
        self.forks = 0
        self._groups: dict[tuple[int, int, bool, bool], list[Piece]] = defaultdict(list)
        self._ready_at: dict[Place, int] = {}
        """For a state that this step computes, the round of calls from which on it can be read."""

    def add(self, piece: Piece) -> None:
        if piece.target is None:  # it can wait for the last round, and be padded at its end
            self._groups[LAST_ROUND, min(len(piece.rows), 2), piece.source.is_fork, False].append(piece)
        else:
            round_ = self._ready_at.get(piece.source, 0)
            self._groups[round_, len(piece.rows), piece.source.is_fork, piece.target.is_fork].append(piece)
            self._ready_at[piece.target] = round_ + 1

    def add_branch(self, branch: Branch, first_row: int, source: Place) -> None:
        """Adds a piece up to the first fork, and one from there to each leaf. Later forks are too short to share."""
        for trunk, ways in branch.trunks:
            fork = Place(self.forks, is_fork=True)
            self.forks += bool(ways)
            self.add(Piece([first_row + node for node in trunk], source, fork if ways else None))
            for way in ways:
                self.add(Piece([first_row + node for node in way], fork, None))

    def in_order(self) -> Iterator[Sequence[Piece]]:
        for _, group in sorted(self._groups.items()):
            yield from (group[start : start + MOST_PIECES] for start in range(0, len(group), MOST_PIECES))


@dataclass(frozen=True)
class _Call:
    rows: Int[torch.Tensor, "piece token"]
    sources: Int[torch.Tensor, " piece"]
    targets: Int[torch.Tensor, " target"]
    first: Piece
    """It tells the kind of place that all sources have, and all targets."""


def _calls(pieces: Pieces, device: torch.device) -> list[_Call]:
    indices = partial(upload, device=device, dtype=torch.long)
    return [
        _Call(
            indices(np.array(list(zip_longest(*(piece.rows for piece in group), fillvalue=PADDING))).T.copy()),
            indices([piece.source.slot for piece in group]),
            indices([piece.target.slot for piece in group if piece.target]),
            group[0],
        )
        for group in pieces.in_order()
    ]


class RecurrentStates:
    """The states of one job's sequences, for each mixer of a model."""

    def __init__(self, model: CausalLM, batch_size: int) -> None:
        self.mixers, self._slots = recurrent_mixers(model), batch_size + SPARE_SLOTS
        if len(self.mixers) < sum(kind in RECURRENT_TYPES for kind in layer_types(model.config.get_text_config())):
            raise RuntimeError("its recurrent layers keep their states in a way of their own")
        self._cache: Any = DynamicCache(config=model.config) if self.mixers else None
        """It lends the states of one call to a mixer, in the form that the mixer expects."""
        self._pools: dict[nn.Module, list[torch.Tensor]] = {}

    @contextmanager
    def serving(self, pieces: Pieces) -> Iterator[None]:
        """Replaces the mixers' forward passes for one step."""
        calls: dict[torch.device, list[_Call]] = {}

        def mix(mixer: nn.Module, forward: Any, hidden_states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            if (device := hidden_states.device) not in calls:
                calls[device] = _calls(pieces, device)
            return self._mix(mixer, forward, hidden_states[0], calls[device], pieces.forks)[None]

        with replacing({mixer: partial(mix, mixer, mixer.forward) for mixer in self.mixers}):
            yield

    def _mix(
        self, mixer: nn.Module, forward: Any, hidden: Float[torch.Tensor, "row d"], calls: list[_Call], forks: int
    ) -> Float[torch.Tensor, "row d"]:
        layer, forward = self._cache.layers[mixer.layer_idx], partial(forward, cache_params=self._cache)
        if mixer not in self._pools:
            forward(hidden[None, :1])  # shows which states it keeps, and their shapes
            self._pools[mixer] = [held[key].new_zeros(self._slots, *held[key].shape[1:]) for held, key in _kept(layer)]
        pools, output = self._pools[mixer], hidden.new_zeros(len(hidden) + 1, hidden.shape[1])
        states = list(zip(_kept(layer), pools, (pool.new_empty(forks, *pool.shape[1:]) for pool in pools), strict=True))
        for call in calls:
            for (held, key), pool, at_forks in states:
                held[key] = (at_forks if call.first.source.is_fork else pool).index_select(0, call.sources)
            output[call.rows] = forward(hidden[call.rows], **_chunking(mixer, call.rows)).to(output)
            for (held, key), pool, at_forks in states:
                if call.first.target:
                    (at_forks if call.first.target.is_fork else pool).index_copy_(0, call.targets, held[key])
                held[key] = pool[:0]  # or every layer would hold on to its last call's copies
        return output[:-1]


def _chunking(mixer: nn.Module, rows: Int[torch.Tensor, "piece token"]) -> dict[str, int]:
    """On a processor, transformers' delta rule would fill each short piece up to a whole chunk."""
    is_short = 1 < rows.shape[1] < DELTA_CHUNK
    return {"chunk_size": rows.shape[1]} if is_short and rows.is_cpu and hasattr(mixer, "head_k_dim") else {}


def _kept(layer: Any) -> list[tuple[dict[int, torch.Tensor], int]]:
    """Returns where a layer of transformers' cache holds its states, each as a dictionary and a key."""
    kinds = layer.conv_states, layer.recurrent_states
    return [(held, key) for held in kinds for key, state in held.items() if state is not None]
