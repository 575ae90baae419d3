"""Forced answers as inputs of ordinary forward passes, which know nothing of the engine's cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float

from secondthoughts.activations import Trace
from secondthoughts.interp.engine import Branch, Edit
from secondthoughts.interp.engine.hooks import BatchEdits

MOST_ROWS = 512
"""The most rows of branches in one pass. Attention takes memory by their square, and many need logits."""


@dataclass(frozen=True, eq=False)
class ForcedAnswer:
    """An answer that is forced after `end` tokens."""

    end: int
    edits: Mapping[int, Sequence[Edit]] = field(default_factory=dict)
    """By node of the branch. Only those for the answer position count."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows of one pass: the tokens that are not yet in a cache, and then nodes of branches."""

    tokens: Sequence[int]
    branch: Branch
    nodes: Sequence[tuple[ForcedAnswer, int]] = ()
    cached: int = 0

    @property
    def rows(self) -> dict[tuple[ForcedAnswer, int], int]:
        return {node: row for row, node in enumerate(self.nodes, len(self.tokens) - self.cached)}

    @property
    def scored(self) -> dict[tuple[ForcedAnswer, int], int]:
        return {(answer, node): row for (answer, node), row in self.rows.items() if node in self.branch.scored}

    def batch_edits(self, token_edits: Sequence[Edit]) -> BatchEdits:
        edits = BatchEdits()
        edits.add_tokens(token_edits, 0, range(self.cached, len(self.tokens)))
        for (answer, node), row in self.rows.items():
            edits.add_answer(answer.edits.get(node, ()), row, answer.end)
        return edits

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
        """Returns the model's arguments, with a mask and positions only where the rows are not one sequence."""
        ids = [*self.tokens[self.cached :], *(self.branch.tokens[node] for _, node in self.nodes)]
        positions = [*range(self.cached, len(self.tokens))]
        positions += [answer.end + len(self.branch.paths[node]) - 1 for answer, node in self.nodes]
        inputs = {
            "input_ids": torch.tensor([ids], device=device),
            "logits_to_keep": list(self.scored.values()) or 1,
            "use_cache": False,
        }
        if positions != list(range(self.cached, self.cached + len(ids))):
            hidden = torch.from_numpy(~self._visible()).to(device)[None, None]
            inputs["attention_mask"] = hidden.to(dtype) * torch.finfo(dtype).min
            inputs["position_ids"] = torch.tensor([positions], device=device)
        return inputs

    def _visible(self) -> Bool[np.ndarray, "row column"]:
        prefix, size = len(self.tokens), len(self.tokens) + len(self.nodes)
        answers, nodes, ends = np.array([(id(answer), node, answer.end) for answer, node in self.nodes]).T
        visible = np.tri(size, dtype=bool)
        visible[prefix:, :prefix] = np.arange(prefix) < ends[:, None]
        visible[prefix:, prefix:] = (answers == answers[:, None]) & self.branch.mask[np.ix_(nodes, nodes)]
        return visible[self.cached :]


def plan_passes(
    tokens: Sequence[int], branch: Branch, answers: Sequence[ForcedAnswer], cached: int, *, masks: bool
) -> Iterator[tuple[Sequence[ForcedAnswer], list[Layout]]]:
    """Yields groups of forced answers, with the passes that serve them.

    Where a mask can keep them apart, many share one pass. Elsewhere each path to a leaf of a branch takes its own.
    """
    leaves = np.flatnonzero(branch.mask.sum(axis=0) == 1)
    paths = [range(len(branch))] if masks else [np.flatnonzero(branch.mask[leaf]).tolist() for leaf in leaves]
    size = max(MOST_ROWS // len(branch), 1) if masks else 1
    for start in range(0, len(answers), size):
        group = answers[start : start + size]
        prefix = tokens[: max(answer.end for answer in group)]
        yield group, [Layout(prefix, branch, list(product(group, path)), cached) for path in paths]


def log_odds(trace: Trace, branch: Branch, logits: Float[torch.Tensor, "node vocab"]) -> Float[torch.Tensor, ""]:
    """Returns the log-odds from the logits of a branch's scored nodes. Unlike the engine's, they have a gradient."""
    suffix, item = branch.paths[branch.answer], trace.item
    after = dict(zip((branch.paths[node] for node in branch.scored), logits.float().log_softmax(-1), strict=True))

    def logprob(*options: str) -> torch.Tensor:
        spellings = [ids for option in options for ids in trace.option_ids[item.options.index(option)]]
        picks = [[after[(*suffix, *ids[:at])][token] for at, token in enumerate(ids)] for ids in spellings]
        return torch.stack([torch.stack(factors).sum() for factors in picks]).logsumexp(0)

    return logprob(item.target) - logprob(*item.rivals)
