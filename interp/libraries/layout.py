"""Forced answers as inputs of ordinary forward passes, which know nothing of the engine's store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float

from secondthoughts.activations import Trace
from secondthoughts.interp.engine import Branch, Edit
from secondthoughts.interp.engine.hooks import Marks

MOST_ROWS = 512
"""Of branches in one pass. Attention takes memory by the square of the rows, and many of them need logits."""


@dataclass(frozen=True, eq=False)
class Fork:
    """An answer that is forced after `end` tokens."""

    end: int
    edits: Mapping[int, Sequence[Edit]] = field(default_factory=dict)
    """By node of the branch. Only those for the answer position count."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows of one pass: the tokens that are not yet in a cache, and then nodes of branches."""

    tokens: Sequence[int]
    branch: Branch
    nodes: Sequence[tuple[Fork, int]] = ()
    cached: int = 0

    @property
    def rows(self) -> dict[tuple[Fork, int], int]:
        return {node: row for row, node in enumerate(self.nodes, len(self.tokens) - self.cached)}

    @property
    def scored(self) -> dict[tuple[Fork, int], int]:
        return {(fork, node): row for (fork, node), row in self.rows.items() if node in self.branch.scored}

    def marks(self, edits: Sequence[Edit]) -> Marks:
        marks = Marks()
        marks.tokens(edits, 0, range(self.cached, len(self.tokens)))
        for (fork, node), row in self.rows.items():
            marks.answer(fork.edits.get(node, ()), row, fork.end)
        return marks

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
        ids = [*self.tokens[self.cached :], *(self.branch.tokens[node] for _, node in self.nodes)]
        positions = [*range(self.cached, len(self.tokens))]
        positions += [fork.end + len(self.branch.paths[node]) - 1 for fork, node in self.nodes]
        inputs = {
            "input_ids": torch.tensor([ids], device=device),
            "logits_to_keep": list(self.scored.values()) or 1,
            "use_cache": False,
        }
        if positions != list(range(self.cached, self.cached + len(ids))):
            hidden = torch.from_numpy(~self._sees()).to(device)[None, None]
            inputs["attention_mask"] = hidden.to(dtype) * torch.finfo(dtype).min
            inputs["position_ids"] = torch.tensor([positions], device=device)
        return inputs

    def _sees(self) -> Bool[np.ndarray, "row column"]:
        trunk, size = len(self.tokens), len(self.tokens) + len(self.nodes)
        forks, nodes, ends = np.array([(id(fork), node, fork.end) for fork, node in self.nodes]).T
        sees = np.tri(size, dtype=bool)
        sees[trunk:, :trunk] = np.arange(trunk) < ends[:, None]
        sees[trunk:, trunk:] = (forks == forks[:, None]) & self.branch.sees[np.ix_(nodes, nodes)]
        return sees[self.cached :]


def plan(
    tokens: Sequence[int], branch: Branch, forks: Sequence[Fork], cached: int, *, masks: bool
) -> Iterator[tuple[Sequence[Fork], list[Layout]]]:
    """Groups of forks, with the passes that serve them.

    Where a mask can keep them apart, many share one pass. Elsewhere each path to a leaf of a branch takes its own.
    """
    leaves = np.flatnonzero(branch.sees.sum(axis=0) == 1)
    paths = [range(len(branch))] if masks else [np.flatnonzero(branch.sees[leaf]).tolist() for leaf in leaves]
    size = max(MOST_ROWS // len(branch), 1) if masks else 1
    for start in range(0, len(forks), size):
        group = forks[start : start + size]
        trunk = tokens[: max(fork.end for fork in group)]
        yield group, [Layout(trunk, branch, [(f, node) for f in group for node in path], cached) for path in paths]


def log_odds(trace: Trace, branch: Branch, logits: Float[torch.Tensor, "node vocab"]) -> Float[torch.Tensor, ""]:
    """From the logits of a branch's scored nodes. Unlike the engine's scoring, it has a gradient."""
    suffix, item = branch.paths[branch.answer], trace.item
    after = dict(zip((branch.paths[node] for node in branch.scored), logits.float().log_softmax(-1), strict=True))

    def logprob(*options: str) -> torch.Tensor:
        spellings = [ids for option in options for ids in trace.option_ids[item.options.index(option)]]
        picks = [[after[(*suffix, *ids[:at])][token] for at, token in enumerate(ids)] for ids in spellings]
        return torch.stack([torch.stack(own).sum() for own in picks]).logsumexp(0)

    return logprob(item.target) - logprob(*item.rivals)
