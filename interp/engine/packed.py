"""The packed engine: continuous batching over a paged cache, with forced answers inside the decoding batch."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from secondthoughts.interp.engine.attention import AttentionMetadata, paged_attention
from secondthoughts.interp.engine.branch import score
from secondthoughts.interp.engine.hooks import capturing, editing, find_blocks, to_host
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.scheduler import Scheduler, Step
from secondthoughts.interp.engine.sequence import EngineSettings, Task, sample_next_tokens
from secondthoughts.interp.models.interfaces import CausalLM


class PackedEngine:
    """Keeps the model's own forward pass, and replaces only its attention, for one step at a time."""

    def __init__(self, model: CausalLM) -> None:
        self.model, self.blocks = model, find_blocks(model)

    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        """Serves the scripts to their ends, and yields after each step the number of tokens that the model read."""
        scheduler = Scheduler(tasks, settings)
        while step := scheduler.schedule():
            residuals, logits = self._forward(step, scheduler.cache, settings)
            sampled, scored, drafted = logits.split(
                [len(step.sample_rows), len(step.scored_rows), len(step.draft_rows)]
            )
            _deliver(step, residuals, sampled, scored, settings)
            accepted = _accept_drafts(step, residuals[len(residuals) - len(drafted) :], drafted, settings)
            scheduler.postprocess()
            yield len(step.batch) - len(drafted) + accepted

    @torch.inference_mode()
    def _forward(self, step: Step, cache: KVCache, settings: EngineSettings) -> tuple[np.ndarray, torch.Tensor]:
        def tensor(values: list[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.model.device)

        metadata, logits = AttentionMetadata(cache, step.batch.writes(), step.batch.tiles(cache)), torch.empty(0, 0)
        recorded = tensor([row for _, rows in step.recording for row in rows] + step.draft_rows)
        with (
            paged_attention(self.model, metadata),
            editing(self.blocks, step.edits),
            capturing(self.blocks, settings.layers, recorded, stop_after=settings.residuals_only) as captured,
        ):
            logits = self.model(
                input_ids=tensor(step.batch.tokens)[None],
                position_ids=tensor(step.batch.positions)[None],
                # A list, since a tensor would be on the wrong device for a model that is spread over several.
                logits_to_keep=step.sample_rows + step.scored_rows + step.draft_rows,
                use_cache=False,
            ).logits[0]
            # A model that mixes tokens in some other way cannot be packed.
            if (served := metadata.layers_served) != len(self.blocks):
                raise RuntimeError(f"{served} of its {len(self.blocks)} blocks use the attention interface")
        return to_host(captured, len(recorded)), logits


def _deliver(
    step: Step, residuals: np.ndarray, sampled: torch.Tensor, scored: torch.Tensor, settings: EngineSettings
) -> None:
    sample_next_tokens(step.sampling, sampled, settings.sampling)
    answers = score([seq.branch for seq in step.branching], scored)
    for seq, logprobs in zip(step.branching, answers, strict=True):
        seq.reply.option_logprobs.append(logprobs)
    start = 0
    for recorder, rows in step.recording:
        recorder.record(residuals[start : start + len(rows)])
        start += len(rows)


def _accept_drafts(step: Step, residuals: np.ndarray, logits: torch.Tensor, settings: EngineSettings) -> int:
    """Serves each sequence from its draft's rows for as long as it asks for just those tokens, and counts them."""
    accepted, start, matching = 0, 0, []
    for seq, draft in step.drafts:
        matching.append((seq, seq.num_computed, start, draft))
        start += len(draft)
    # Rows are no use once an edit has begun or ended since they were read.
    edits = {seq: seq.edits_in_force for seq, _ in step.drafts}
    while matching:
        for seq, *_ in matching:
            seq.advance()
        matching = [
            (seq, position, row, draft)
            for seq, position, row, draft in matching
            if draft and seq.num_computed == position and seq.tokens[position:] == draft[:1] and not seq.branches
            if edits[seq] == seq.edits_in_force
        ]
        sampling = {row: seq for seq, _, row, _ in matching if seq.draw is not None}
        sample_next_tokens(list(sampling.values()), logits[list(sampling)], settings.sampling)
        for seq, _, row, _ in matching:
            seq.num_computed += 1
            if seq.record_from < seq.num_computed:
                seq.record(residuals[row : row + 1])
        accepted += len(matching)
        matching = [(seq, position + 1, row + 1, draft[1:]) for seq, position, row, draft in matching]
    return accepted
