"""The second path: padded batches on the model's own cache, with a deep copy at each cut.

Recurrent layers cannot be packed, cropped or padded in mid-sequence. So a cohort of streams is read in with padding on
the left, and then advances one token a step. A stream that goes back leaves, and is read in again with the next cohort.
"""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from secondthoughts.interp.engine.branch import score
from secondthoughts.interp.engine.hooks import Marks, editing, find_blocks, listening, to_host
from secondthoughts.interp.engine.sequence import EngineSettings, Stream, Task, serve_draws


class PaddedEngine:
    """Serves any model that `generate` can run, more slowly than the packed engine."""

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, find_blocks(model)

    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        fresh = map(Stream, tasks)
        waiting: deque[Stream] = deque()
        while streams := [*waiting, *islice(fresh, settings.batch_size - len(waiting))]:
            waiting.clear()
            rows = _Rows(self.model)
            pieces = [s.tokens[: s.branches[0] if s.branches else len(s.tokens)] for s in streams]
            for stream in streams:
                stream.read = 0
            while streams:
                count = self._read(rows, streams, pieces, settings)
                lengths = [stream.read for stream in streams]
                count += self._settle(rows, streams, lengths, settings.layers)
                going = [row for row, stream in enumerate(streams) if not stream.over and stream.read == lengths[row]]
                waiting += [stream for row, stream in enumerate(streams) if not stream.over and row not in going]
                if 0 < len(going) < len(streams):
                    rows.keep(going)
                streams = [streams[row] for row in going]
                pieces = [stream.tokens[stream.read : stream.read + 1] for stream in streams]
                yield count

    @torch.inference_mode()
    def _read(self, rows: "_Rows", streams: list[Stream], pieces: list[list[int]], settings: EngineSettings) -> int:
        width = max(map(len, pieces))
        for stream, piece in zip(streams, pieces, strict=True):
            stream.read += len(piece)
        wanted = torch.tensor([max(stream.read - stream.record_from, 0) for stream in streams])
        recorded = (torch.arange(width) >= width - wanted[:, None]).flatten()
        marks = _marks(streams, [stream.read for stream in streams], pieces)
        with editing(self.blocks, marks), listening(self.blocks, settings.layers, recorded) as heard:
            logits = rows.read(pieces)
        residuals, ends = to_host(heard, int(wanted.sum())), wanted.cumsum(0).tolist()
        for stream, count, end in zip(streams, wanted.tolist(), ends, strict=True):
            if count:
                stream.keep(residuals[end - count : end])
        drawers = {row: s for row, s in enumerate(streams) if not s.unread and s.draw is not None}
        serve_draws(list(drawers.values()), logits[list(drawers)], settings.sampling)
        return sum(map(len, pieces))

    @torch.inference_mode()
    def _settle(self, rows: "_Rows", streams: list[Stream], lengths: list[int], layers: Sequence[int]) -> int:
        """Serve branches and take new requests, until each stream wants a token, has gone back or is over."""
        count = 0
        while True:
            for stream in streams:
                stream.answer_if_served()
            due = {
                row: stream
                for row, stream in enumerate(streams)
                if stream.branches and stream.branches[0] <= stream.read == lengths[row]
            }
            if not due:
                return count
            # The cache cannot go back, so a branch from an earlier cut reads its tokens again.
            if behind := [stream for stream in due.values() if stream.branches[0] < stream.read]:
                again, pieces = _Rows(self.model), [stream.tokens[: stream.branches[0]] for stream in behind]
                with editing(self.blocks, _marks(behind, list(map(len, pieces)), pieces)):
                    again.read(pieces)
                count += sum(map(len, pieces)) + self._branch(again, dict(enumerate(behind)), layers)
            else:
                count += self._branch(rows.copy(), due, layers)

    def _branch(self, rows: "_Rows", streams: dict[int, Stream], layers: Sequence[int]) -> int:
        """Force an answer in each stream, given by its row. Uses up `rows`.

        All trees are walked together, depth first, so that a node is read once and few copies of the cache are alive.
        """
        branches = {row: stream.branch for row, stream in streams.items()}
        recorded = layers if any(branch.recorded for branch in branches.values()) else ()
        logits_at: dict[tuple[int, int], torch.Tensor] = {}
        residuals_at: dict[tuple[int, int], np.ndarray] = {}
        rows.keep(list(streams))
        # Each entry has a cache, and for each of its rows a stream's row and the nodes that are still to follow it.
        stack = [(rows, [(row, branch.children[None]) for row, branch in branches.items()])]
        while stack:
            rows, following = stack.pop()
            if any(len(nodes) > 1 for _, nodes in following):
                stack.append((rows, [(row, nodes[1:]) for row, nodes in following]))
                rows = rows.copy()
            if not (now := [(row, nodes[0]) for row, nodes in following if nodes]):
                continue
            if len(now) < len(following):
                rows.keep([place for place, (_, nodes) in enumerate(following) if nodes])
            marks = Marks()
            for place, (row, node) in enumerate(now):
                if node == branches[row].answer:
                    marks.answer(streams[row].branch_edits, place, streams[row].branches[0])
            with editing(self.blocks, marks), listening(self.blocks, recorded, torch.arange(len(now))) as heard:
                logits = rows.read([[branches[row].tokens[node]] for row, node in now])
            logits_at.update(zip(now, logits, strict=True))
            residuals_at.update(zip(now, to_host(heard, len(now)), strict=True))
            stack.append((rows, [(row, branches[row].children[node]) for row, node in now]))
        scored = torch.stack([logits_at[row, node] for row, branch in branches.items() for node in branch.scored])
        for (row, stream), logprobs in zip(streams.items(), score(list(branches.values()), scored), strict=True):
            stream.branches.popleft()
            stream.reply.option_logprobs.append(logprobs)
            if nodes := branches[row].recorded:
                stream.reply.keep(np.stack([residuals_at[row, node] for node in nodes]))
        return len(logits_at)


def _marks(streams: Sequence[Stream], ends: Sequence[int], pieces: Sequence[Sequence[int]]) -> Marks:
    """For pieces that end at these positions, padded on the left."""
    marks, width = Marks(), max(map(len, pieces))
    for row, (stream, end, piece) in enumerate(zip(streams, ends, pieces, strict=True)):
        marks.tokens(stream.task.edits, (row + 1) * width - len(piece), stream.editable(end - len(piece), len(piece)))
    return marks


class _Rows:
    """The model's own cache for some sequences, and where it is padding."""

    def __init__(self, model: Any, cache: Any = None, mask: torch.Tensor | None = None) -> None:
        self.model, self.cache, self.mask = model, cache, mask

    def read(self, pieces: Sequence[Sequence[int]]) -> torch.Tensor:
        """Append a piece to each row, and return the logits after it. Only the first pieces may differ in length."""
        width, device = max(map(len, pieces)), self.model.device
        ids = torch.tensor([[0] * (width - len(piece)) + list(piece) for piece in pieces], device=device)
        mask = torch.tensor([[0] * (width - len(piece)) + [1] * len(piece) for piece in pieces], device=device)
        self.mask = mask if self.mask is None else torch.cat([self.mask, mask], dim=1)
        output = self.model(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1)[:, -width:] - 1).clamp(min=0),  # padding must not shift positions
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self.cache = output.past_key_values
        return output.logits[:, -1]

    @torch.inference_mode()
    def keep(self, rows: list[int]) -> None:
        assert self.mask is not None
        index = torch.tensor(rows, device=self.mask.device)
        self.cache.reorder_cache(index)
        self.mask = self.mask[index]

    def copy(self) -> "_Rows":
        # A shallow copy would share recurrent states, which a forward pass changes in place.
        return _Rows(self.model, copy.deepcopy(self.cache), self.mask)
