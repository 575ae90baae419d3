"""The tokens that force an answer, as a tree."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import UserError
from secondthoughts.interp.engine.sampling import NOT_NUMBERS
from secondthoughts.interp.engine.transfers import upload

SCORED_ROWS = 64
"""So many rows of logits are held in float32 at once."""


class Branch:
    """A tree of tokens: a suffix, followed by all but the last token of every spelling of every option.

    Spellings that begin alike share nodes, so the many ends of one word add none. A `lone_token` stands alone right
    after the cut. If there is one, its residuals are recorded, and so are those of the suffix's last token.
    """

    def __init__(
        self, suffix_ids: Sequence[int], option_ids: Sequence[Sequence[Sequence[int]]], lone_token: int | None = None
    ) -> None:
        self.suffix_ids, self.option_ids = suffix_ids, option_ids
        spellings = [(*suffix_ids, *ids) for group in option_ids for ids in group]
        lone = [] if lone_token is None else [(lone_token,)]
        stems = {spelling[:-1] for spelling in spellings}
        self.paths = sorted({stem[:end] for stem in (*stems, *lone) for end in range(1, len(stem) + 1)})
        """For each node, the tokens from the cut up to and including it. All that follow from a node come next."""
        nodes = {path: node for node, path in enumerate(self.paths)}
        self.answer = nodes.get(tuple(suffix_ids), 0)
        """The node of the suffix's last token."""
        self.recorded = [nodes[lone[0]], self.answer] if lone else []
        self.tokens = [path[-1] for path in self.paths]
        self.mask = np.array([[path[: len(other)] == other for other in self.paths] for path in self.paths])
        """Whether the node of a row attends to the node of a column."""
        reaches = (np.arange(len(self.paths)) + self.mask.sum(0)).tolist()
        self.nodes = [(path[-1], len(path) - 1, reach) for path, reach in zip(self.paths, reaches, strict=True)]
        """For each node its token, its depth, and the first later one that does not follow from it."""
        picks = sorted(
            (nodes[path[:end]], spelling, path[end])
            for spelling, path in enumerate(spellings)
            for end in range(max(len(suffix_ids), 1), len(path))
        )
        node_of_pick, self._spelling_of_pick, self.pick_tokens = np.array(picks, int).reshape(-1, 3).T
        self.scored, self.pick_rows = np.unique(node_of_pick, return_inverse=True)
        """The nodes whose logits are needed. A pick is one token's log-probability in one of their rows."""
        self._first_spellings = np.cumsum([0, *map(len, option_ids[:-1])])

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def children(self) -> dict[int | None, list[int]]:
        """For each node, and for the cut as None, the nodes that follow it."""
        nodes = {path: node for node, path in enumerate(self.paths)}
        children: dict[int | None, list[int]] = {node: [] for node in (None, *nodes.values())}
        for path, node in nodes.items():
            children[nodes.get(path[:-1])].append(node)
        return children

    @cached_property
    def trunks(self) -> list[tuple[list[int], list[list[int]]]]:
        """The nodes from the cut up to a first fork, each time with the nodes from there to every leaf."""

        def to_leaves(node: int) -> list[list[int]]:
            return [[node, *rest] for child in self.children[node] for rest in to_leaves(child)] or [[node]]

        trunks = [[root] for root in self.children[None]]
        for trunk in trunks:
            while len(self.children[trunk[-1]]) == 1:
                trunk += self.children[trunk[-1]]
        return [(trunk, [way for child in self.children[trunk[-1]] for way in to_leaves(child)]) for trunk in trunks]

    def option_logprobs(self, picks: Float[np.ndarray, " pick"]) -> Float[np.ndarray, " option"]:
        """Returns each option's log-probability: the product along each spelling, summed over its spellings."""
        spellings = np.bincount(self._spelling_of_pick, weights=picks)
        return np.logaddexp.reduceat(spellings, self._first_spellings).astype(np.float32)


def score(branches: Sequence[Branch], logits: Float[torch.Tensor, "row vocab"]) -> list[np.ndarray]:
    """Returns each branch's option log-probabilities, from the logits of their scored nodes in order."""
    return option_logprobs(branches, pick(branches, logits).cpu())


def pick(branches: Sequence[Branch], logits: Float[torch.Tensor, "row vocab"]) -> Float[torch.Tensor, " pick"]:
    """Returns the branches' picks, end to end and still on the device."""
    if not branches:
        return torch.empty(0)
    starts = np.cumsum([0, *(len(branch.scored) for branch in branches[:-1])])
    rows = np.concatenate([start + branch.pick_rows for start, branch in zip(starts, branches, strict=True)])
    tokens = np.concatenate([branch.pick_tokens for branch in branches])
    places = upload(rows % SCORED_ROWS * logits.shape[1] + tokens, logits.device)
    parts = zip(logits.split(SCORED_ROWS), places.split(np.bincount(rows // SCORED_ROWS).tolist()), strict=True)
    return torch.cat([part.log_softmax(-1, dtype=torch.float32).flatten()[wanted] for part, wanted in parts])


def option_logprobs(branches: Sequence[Branch], picks: Float[torch.Tensor, " pick"]) -> list[np.ndarray]:
    """Returns each branch's option log-probabilities, from their picks on the host."""
    if not branches:
        return []
    if np.isnan(values := picks.numpy()).any():
        raise UserError(NOT_NUMBERS)
    ends = np.cumsum([len(branch.pick_rows) for branch in branches[:-1]], dtype=int)
    return [branch.option_logprobs(part) for branch, part in zip(branches, np.split(values, ends), strict=True)]
