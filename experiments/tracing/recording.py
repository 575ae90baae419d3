"""`record`: stored traces go through the model again, for more layers or cuts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from secondthoughts.activations import Recording, Run, RunWriter, Trace, UserError
from secondthoughts.activations.run import LENS
from secondthoughts.activations.trace import SERVED
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.backends.local import save_lens
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.forecast import check_disk
from secondthoughts.experiments.tracing.importing import plan_imports
from secondthoughts.interp import Protocol, Reasoner
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.generation.replay import Replay, plan_replays
from secondthoughts.interp.models.checkpoint import Checkpoint

COMPARED_TRACES = 8
MOST_DISAGREEMENT = 1.0
"""In log-odds, between a server and the weights here."""


def record(run: Run, traces: str | Path | None = None, **settings: Any) -> Run:
    """`settings` are those of a `Study` that concern recording and the machine. The run's own fill in the rest.

    `traces` is a JSON Lines file of further thinking for the run's items.
    """
    manifest = run.manifest
    study, checkpoint = reopen(run, settings)
    recording = study.recording(checkpoint.shape.layers(study.layers))

    def lacking(run: Run) -> tuple[list[Replay], list[Job]]:
        return plan_replays(run.traces, recording), plan_imports(Path(traces), run, checkpoint) if traces else []

    replays, jobs = lacking(run)
    if not (replays or jobs):
        say(f"{run.path} already has these {'traces, ' * bool(traces)}layers and cuts.")
        write_triggers(run, checkpoint.chat.spell)
        return run
    given, both = sum(len(job.given or ()) for job in jobs), manifest.recording.including(recording)
    rows = sum(replay.rows_lacking for replay in replays) + given * len(both.layers)
    check_disk(run.path, 2 * rows * checkpoint.shape.d_model)
    conditions = {job.under.name: job.under for job in jobs if job.under.name == job.condition}
    writer = RunWriter(run.path, manifest.model_copy(update={"conditions": conditions}), [])
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    count, tokens = sum(len(replay.traces) for replay in replays), sum(replay.tokens for replay in replays)
    with writer, Meter(count + len(jobs), tokens + given) as meter:
        if writer.run.index.keys() != run.index.keys():  # another process has added traces meanwhile
            replays, jobs = lacking(writer.run)
        how: dict[str, Any] = {"batch_size": study.batch_size, "on_step": meter.step}
        if served := [replay.longest for replay in replays if replay.longest.dtype.startswith(SERVED)]:
            _compare_with_server(model, served, manifest.recording)
        if served or not (run.path / LENS).exists():
            save_lens(model, run.path)
        for trace in chain(model.run_replays(replays, **how), model.run_jobs(jobs, manifest.sampling, both, **how)):
            writer.add(trace)
            meter.finished += 1
        writer.declare(recording)
    write_triggers(run := Run.open(run.path), checkpoint.chat.spell)
    return run


def _compare_with_server(model: Reasoner, served: Sequence[Trace], recording: Recording) -> None:
    """Nothing that a server says of itself tells a model from a fine-tune of it, but its forced answers do."""
    theirs = {trace.id: trace for trace in served if np.isfinite(trace.log_odds).any()}
    sample = list(theirs.values())[:: max(len(theirs) // COMPARED_TRACES, 1)][:COMPARED_TRACES]
    blank = [replace(trace, option_logprobs=np.full_like(trace.option_logprobs, np.nan)) for trace in sample]
    ours = model.run_replays([Replay([trace], Recording(cut_every=recording.cut_every)) for trace in blank])
    if gaps := [trace.log_odds_at(theirs[trace.id].cuts) - theirs[trace.id].log_odds for trace in ours]:
        gap = np.nanmedian(np.abs(np.concatenate(gaps)))
        doubt = " The server probably had other weights, or coarsely quantised ones." * bool(gap > MOST_DISAGREEMENT)
        say(f"On {len(gaps)} traces, the server's log-odds differ from this model's by a median of {gap:.3f}.{doubt}")


def reopen(run: Run, settings: dict[str, Any]) -> tuple[Study, Checkpoint]:
    """The run's own settings under the given ones, and its model, which must be the very same."""
    manifest = run.manifest
    if manifest.is_closed:
        raise UserError(
            f"{manifest.model.name} is a closed model: {run.path} has its answers and token counts, and no activations "
            "or cuts. This command needs a model with open weights."
        )
    own = manifest.recording.model_dump(mode="json") | {"model": manifest.model.name}
    study = Study.read(**own | settings)
    checkpoint = Checkpoint.open(study.model, Protocol.model_validate(manifest.protocol))
    if differences := manifest.differences(manifest.model_copy(update={"model": checkpoint.info})):
        raise UserError(f"{run.path} cannot be replayed: {differences[0]}. Give the run's model with --model.")
    return study, checkpoint
