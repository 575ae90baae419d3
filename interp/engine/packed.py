"""The packed engine: continuous batching over a paged cache, with forced answers inside the decoding batch."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from secondthoughts.interp.engine.branch import option_logprobs
from secondthoughts.interp.engine.hooks import as_array
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.runner import Runner
from secondthoughts.interp.engine.scheduler import Scheduler, Step
from secondthoughts.interp.engine.sequence import EngineSettings, Task, draws_of, hand_out
from secondthoughts.interp.engine.transfers import Download, upload
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.shape import recurrent_mixers

RunnerKind = Callable[[CausalLM, KVCache, EngineSettings], Runner]


@dataclass(frozen=True)
class _Launched:
    """A step that the device may still be computing."""

    step: Step
    rows: int
    results: Download
    """The residuals, the sampled tokens, and the picks of the branches."""
    draft_logits: torch.Tensor


class PackedEngine:
    """Serves scripts in steps that mix all their requests. A GPU computes one step while the host plans the next."""

    def __init__(self, model: CausalLM, runner: RunnerKind = Runner) -> None:
        self.model, self.runner = model, runner

    def run(self, tasks: Iterable[Task], settings: EngineSettings) -> Iterator[int]:
        """Serves the scripts to their ends, and yields after each step the number of tokens that the model read."""
        scheduler = Scheduler(tasks, settings, recurrent=bool(recurrent_mixers(self.model)))
        launched = deque[_Launched]()
        runner = self.runner(self.model, scheduler.cache, settings)
        while (step := scheduler.schedule()) or launched:
            if step:
                launched.append(_launch(step, runner))
            else:
                yield _collect(launched.popleft(), runner, scheduler)


@torch.inference_mode()
def _launch(step: Step, runner: Runner) -> _Launched:
    rows = step.batch.rows
    residuals, logits = runner.forward(step)
    sampled, scored, drafted = logits.split([len(step.sample_rows), len(step.scored_rows), len(step.draft_rows)])
    tokens = runner.draw(sampled, draws_of(step.sampling))
    picks = runner.pick([seq.branch for seq in step.branching], scored)
    return _Launched(step, rows, Download(residuals, tokens, picks), drafted.clone())  # a view would keep all logits


def _collect(launched: _Launched, runner: Runner, scheduler: Scheduler) -> int:
    """Gives the scripts what a step computed, and returns how many of its rows were of use."""
    step, (recorded, tokens, picks) = launched.step, launched.results.wait()
    hand_out(step.sampling, tokens)
    for seq, logprobs in zip(
        step.branching, option_logprobs([seq.branch for seq in step.branching], picks), strict=True
    ):
        seq.reply.option_logprobs.append(logprobs)
    residuals, start = as_array(recorded), 0
    for recorder, rows in step.recording:
        recorder.record(residuals[start : start + len(rows)])
        start += len(rows)
    accepted = _accept_drafts(step, residuals[start:], launched.draft_logits, runner)
    scheduler.postprocess(step)
    return launched.rows - len(step.draft_rows) + accepted


def _accept_drafts(step: Step, residuals: np.ndarray, logits: torch.Tensor, runner: Runner) -> int:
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
        if sampling := {row: seq for seq, _, row, _ in matching if seq.draw is not None}:
            seqs, rows = list(sampling.values()), upload(list(sampling), logits.device)
            hand_out(seqs, runner.draw(logits[rows], draws_of(seqs)))
        for seq, _, row, _ in matching:
            seq.num_computed += 1
            if seq.record_from < seq.num_computed:
                seq.record(residuals[row : row + 1])
        accepted += len(matching)
        matching = [(seq, position + 1, row + 1, draft[1:]) for seq, position, row, draft in matching]
    return accepted
