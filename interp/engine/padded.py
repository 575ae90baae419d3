"""The padded engine: padded batches on the model's own cache, with a deep copy at each cut.

It serves the models that fail the packed engine's check, and assumes nothing of their cache. So a batch is prefilled
with padding on the left, and then advances one token a step. A sequence that goes back joins the next batch.
"""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from secondthoughts.interp.engine.branch import score
from secondthoughts.interp.engine.hooks import BatchEdits, capturing, editing, find_blocks, to_host
from secondthoughts.interp.engine.sampling import draw
from secondthoughts.interp.engine.sequence import EngineSettings, SequenceState, Task, draws_of, hand_out
from secondthoughts.interp.models.interfaces import CausalLM


class _PaddedCache:
    """The model's own cache for some sequences, and where it is padding."""

    def __init__(self, model: CausalLM, past: Any = None, mask: torch.Tensor | None = None) -> None:
        self.model, self.past, self.mask = model, past, mask

    def read(self, pieces: Sequence[Sequence[int]]) -> torch.Tensor:
        """Appends a piece to each row, and returns the logits after it. Only the first pieces may differ in length."""
        width, device = max(map(len, pieces)), self.model.device
        ids = torch.tensor([[0] * (width - len(piece)) + list(piece) for piece in pieces], device=device)
        mask = torch.tensor([[0] * (width - len(piece)) + [1] * len(piece) for piece in pieces], device=device)
        self.mask = mask if self.mask is None else torch.cat([self.mask, mask], dim=1)
        output = self.model(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1)[:, -width:] - 1).clamp(min=0),  # padding must not shift positions
            past_key_values=self.past,
            use_cache=True,
            logits_to_keep=1,
        )
        self.past = output.past_key_values
        return output.logits[:, -1]

    @torch.inference_mode()
    def keep(self, rows: list[int]) -> None:
        assert self.mask is not None
        index = torch.tensor(rows, device=self.mask.device)
        self.past.reorder_cache(index)
        self.mask = self.mask[index]

    def copy(self) -> "_PaddedCache":
        # A shallow copy would share recurrent states, which a forward pass changes in place.
        return _PaddedCache(self.model, copy.deepcopy(self.past), self.mask)


class PaddedEngine:
    """Serves any model that `generate` can run, more slowly than the packed engine."""

    def __init__(self, model: CausalLM) -> None:
        self.model, self.blocks = model, find_blocks(model)

    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        """Serves the scripts to their ends, and yields after each step the number of tokens that the model read."""
        incoming = map(SequenceState, tasks)
        waiting: deque[SequenceState] = deque()
        while seqs := [*waiting, *islice(incoming, settings.batch_size - len(waiting))]:
            waiting.clear()
            cache = _PaddedCache(self.model)
            pieces = [seq.tokens[: seq.branches[0] if seq.branches else len(seq.tokens)] for seq in seqs]
            for seq in seqs:
                seq.num_computed = 0
            while seqs:
                count = self._forward(cache, seqs, pieces, settings)
                lengths = [seq.num_computed for seq in seqs]
                count += self._serve_branches(cache, seqs, lengths, settings.layers)
                staying = [row for row, seq in enumerate(seqs) if not seq.finished and seq.num_computed == lengths[row]]
                waiting += [seq for row, seq in enumerate(seqs) if not seq.finished and row not in staying]
                if 0 < len(staying) < len(seqs):
                    cache.keep(staying)
                seqs = [seqs[row] for row in staying]
                pieces = [seq.tokens[seq.num_computed : seq.num_computed + 1] for seq in seqs]
                yield count

    @torch.inference_mode()
    def _forward(
        self, cache: _PaddedCache, seqs: list[SequenceState], pieces: list[list[int]], settings: EngineSettings
    ) -> int:
        width = max(map(len, pieces))
        for seq, piece in zip(seqs, pieces, strict=True):
            seq.num_computed += len(piece)
        wanted = torch.tensor([max(seq.num_computed - seq.record_from, 0) for seq in seqs])
        recorded = (torch.arange(width) >= width - wanted[:, None]).flatten()
        edits = _edits_of(seqs, [seq.num_computed for seq in seqs], pieces)
        with editing(self.blocks, edits), capturing(self.blocks, settings.layers, recorded) as captured:
            logits = cache.read(pieces)
        residuals, ends = to_host(captured, int(wanted.sum())), wanted.cumsum(0).tolist()
        for seq, count, end in zip(seqs, wanted.tolist(), ends, strict=True):
            if count:
                seq.record(residuals[end - count : end])
        sampling = {row: seq for row, seq in enumerate(seqs) if not seq.num_pending and seq.draw is not None}
        waiting = list(sampling.values())
        hand_out(waiting, draw(logits[list(sampling)], draws_of(waiting), settings.sampling))
        return sum(map(len, pieces))

    @torch.inference_mode()
    def _serve_branches(
        self, cache: _PaddedCache, seqs: list[SequenceState], lengths: list[int], layers: Sequence[int]
    ) -> int:
        """Forces answers and takes new requests, until each sequence wants a token, has gone back or has finished."""
        count = 0
        while True:
            for seq in seqs:
                seq.advance()
            due = {
                row: seq
                for row, seq in enumerate(seqs)
                if seq.branches and seq.branches[0] <= seq.num_computed == lengths[row]
            }
            if not due:
                return count
            # The cache cannot go back, so a branch from an earlier cut reads its tokens again.
            if behind := [seq for seq in due.values() if seq.branches[0] < seq.num_computed]:
                recomputed, pieces = _PaddedCache(self.model), [seq.tokens[: seq.branches[0]] for seq in behind]
                with editing(self.blocks, _edits_of(behind, list(map(len, pieces)), pieces)):
                    recomputed.read(pieces)
                count += sum(map(len, pieces)) + self._branch(recomputed, dict(enumerate(behind)), layers)
            else:
                count += self._branch(cache.copy(), due, layers)

    def _branch(self, cache: _PaddedCache, seqs: dict[int, SequenceState], layers: Sequence[int]) -> int:
        """Forces an answer in each sequence, given by its row, and returns the tokens read. It uses up `cache`.

        All trees are walked together, depth first, so that a node is read once and few copies of the cache are alive.
        """
        branches = {row: seq.branch for row, seq in seqs.items()}
        recorded = layers if any(branch.recorded for branch in branches.values()) else ()
        logits_at: dict[tuple[int, int], torch.Tensor] = {}
        residuals_at: dict[tuple[int, int], np.ndarray] = {}
        cache.keep(list(seqs))
        # Each entry has a cache, and for each of its rows a sequence's row and the nodes that are still to follow it.
        stack = [(cache, [(row, branch.children[None]) for row, branch in branches.items()])]
        while stack:
            cache, following = stack.pop()
            if any(len(nodes) > 1 for _, nodes in following):
                stack.append((cache, [(row, nodes[1:]) for row, nodes in following]))
                cache = cache.copy()
            if not (now := [(row, nodes[0]) for row, nodes in following if nodes]):
                continue
            if len(now) < len(following):
                cache.keep([place for place, (_, nodes) in enumerate(following) if nodes])
            edits = BatchEdits()
            for place, (row, node) in enumerate(now):
                if node == branches[row].answer:
                    edits.add_answer(seqs[row].branch_edits, place, seqs[row].branches[0])
            with editing(self.blocks, edits), capturing(self.blocks, recorded, torch.arange(len(now))) as captured:
                logits = cache.read([[branches[row].tokens[node]] for row, node in now])
            logits_at.update(zip(now, logits, strict=True))
            residuals_at.update(zip(now, to_host(captured, len(now)), strict=True))
            stack.append((cache, [(row, branches[row].children[node]) for row, node in now]))
        scored = torch.stack([logits_at[row, node] for row, branch in branches.items() for node in branch.scored])
        for (row, seq), logprobs in zip(seqs.items(), score(list(branches.values()), scored), strict=True):
            seq.branches.pop(0)
            seq.reply.option_logprobs.append(logprobs)
            if nodes := branches[row].recorded:
                seq.reply.record(np.stack([residuals_at[row, node] for node in nodes]))
        return len(logits_at)


def _edits_of(seqs: Sequence[SequenceState], ends: Sequence[int], pieces: Sequence[Sequence[int]]) -> BatchEdits:
    """Returns the edits of a batch of pieces that end at these positions, and are padded on the left."""
    edits, width = BatchEdits(), max(map(len, pieces))
    for row, (seq, end, piece) in enumerate(zip(seqs, ends, pieces, strict=True)):
        edits.add_tokens(seq.edits, (row + 1) * width - len(piece), seq.editable(end - len(piece), len(piece)))
    return edits
