"""The packed engine: continuous batching over a paged store, with forced answers inside the decoding batch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from secondthoughts.interp.engine.attention import following
from secondthoughts.interp.engine.branch import score
from secondthoughts.interp.engine.hooks import editing, find_blocks, listening, to_host
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.scheduler import Scheduler, Step
from secondthoughts.interp.engine.sequence import EngineSettings, Task, serve_draws


class NotPackable(RuntimeError):
    """The model mixes tokens in some way other than through the attention interface."""


class PackedEngine:
    """Keeps the model's own forward pass, and replaces only its attention, for one step at a time."""

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, find_blocks(model)

    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        scheduler = Scheduler(tasks, settings)
        while step := scheduler.next_step():
            residuals, logits = self._forward(step, scheduler.store, settings)
            drawn, scored, guessed = logits.split([len(step.draw_rows), len(step.scored_rows), len(step.guess_rows)])
            _deliver(step, residuals, drawn, scored, settings)
            right = _follow_guesses(step, residuals[len(residuals) - len(guessed) :], guessed, settings)
            scheduler.hand_out()
            yield len(step.batch) - len(guessed) + right

    @torch.inference_mode()
    def _forward(self, step: Step, store: KVCache, settings: EngineSettings) -> tuple[np.ndarray, torch.Tensor]:
        def tensor(values: list[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.model.device)

        plan, logits = step.batch.plan(store), torch.empty(0, 0)
        recorded = tensor([row for _, rows in step.recorders for row in rows] + step.guess_rows)
        with (
            following(self.model, plan),
            editing(self.blocks, step.marks),
            listening(self.blocks, settings.layers, recorded, stop_after=settings.residuals_only) as heard,
        ):
            logits = self.model(
                input_ids=tensor(step.batch.tokens)[None],
                position_ids=tensor(step.batch.positions)[None],
                # A list, since a tensor would be on the wrong device for a model that is spread over several.
                logits_to_keep=step.draw_rows + step.scored_rows + step.guess_rows,
                use_cache=False,
            ).logits[0]
            if plan.layers_served != len(self.blocks):
                raise NotPackable(f"{plan.layers_served} of its {len(self.blocks)} blocks use the attention interface")
        return to_host(heard, len(recorded)), logits


def _deliver(
    step: Step, residuals: np.ndarray, drawn: torch.Tensor, scored: torch.Tensor, settings: EngineSettings
) -> None:
    serve_draws(step.drawers, drawn, settings.sampling)
    answers = score([stream.branch for stream in step.branchers], scored)
    for stream, logprobs in zip(step.branchers, answers, strict=True):
        stream.reply.option_logprobs.append(logprobs)
    start = 0
    for recorder, rows in step.recorders:
        recorder.keep(residuals[start : start + len(rows)])
        start += len(rows)


def _follow_guesses(step: Step, residuals: np.ndarray, logits: torch.Tensor, settings: EngineSettings) -> int:
    """Serve each stream's next requests from the rows that were read ahead, for as long as it asks for just those."""
    right, start, going = 0, 0, []
    for stream, guesses in step.guessers:
        going.append((stream, stream.read, start, guesses))
        start += len(guesses)
    # Rows that were read under an edit are no use once the edits have ended.
    edits_ends = {stream: stream.edits_end for stream, _ in step.guessers if stream.task.edits}
    while going:
        for stream, *_ in going:
            stream.answer_if_served()
        going = [
            (stream, read, row, guesses)
            for stream, read, row, guesses in going
            if guesses and stream.read == read and stream.tokens[read:] == guesses[:1] and not stream.branches
            if edits_ends.get(stream, stream.edits_end) == stream.edits_end
        ]
        drawers = {row: stream for stream, _, row, _ in going if stream.draw is not None}
        serve_draws(list(drawers.values()), logits[list(drawers)], settings.sampling)
        for stream, _, row, _ in going:
            stream.read += 1
            if stream.record_from < stream.read:
                stream.keep(residuals[row : row + 1])
        right += len(going)
        going = [(stream, read + 1, row + 1, guesses[1:]) for stream, read, row, guesses in going]
    return right
