"""`record`: stored traces go through the model again, for more layers or cuts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Unpack

import numpy as np

from secondthoughts.activations import Recording, Run, RunWriter, Trace
from secondthoughts.activations.errors import validated
from secondthoughts.activations.storage.folder import LENS
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.activations.trace import SERVED
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.study.forecast import check_disk
from secondthoughts.experiments.tracing import locked
from secondthoughts.experiments.tracing.importing import plan_imports
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.generation.replay import Replay, plan_replays
from secondthoughts.interp.models.shape import Layers

COMPARED_TRACES = 8
MOST_DISAGREEMENT = 1.0
"""The median gap in log-odds, between a server and the weights here, above which they are taken to differ."""


class RecordOptions(ModelOptions, total=False):
    """The keywords of `record`. These further ones are the fields of `Recording`."""

    layers: Layers
    record_prompt: bool
    record_branch: bool
    cut_every: int
    cut_sentences: bool
    refine: bool


def record(run: Run, traces: str | Path | None = None, **options: Unpack[RecordOptions]) -> Run:
    """Replays the run's traces for the layers and cuts that they lack, and returns the run with them.

    What is not given is as the run records it. `traces` is a JSON Lines file of further thinking for the run's items.
    """
    given = {name: value for name, value in options.items() if name in Recording.model_fields and value is not None}
    model = reopen(run, {name: value for name, value in options.items() if name not in Recording.model_fields})
    stored = run.manifest.recording
    layers = model.checkpoint.shape.layers(options.get("layers", stored.layers))
    recording = validated(Recording, stored.model_dump() | given | {"layers": layers})

    def lacking(run: Run) -> tuple[list[Replay], list[Job]]:
        jobs = plan_imports(Path(traces), run, model.checkpoint) if traces else []
        return plan_replays(run.traces, recording), jobs

    replays, jobs = lacking(run)  # before the lock, whose writer would bring an old run up to today's format
    if replays or jobs:
        with locked(run) as writer:
            if writer.run is not run:
                replays, jobs = lacking(writer.run)
            _replay(model, replays, jobs, recording, writer)
    else:
        say(f"{run.path} already has these {'traces, layers' if traces else 'layers'} and cuts.")
    write_triggers(run := Run.open(run.path), model.checkpoint.chat.spell)
    return run


def _replay(model: LocalModel, replays: list[Replay], jobs: list[Job], recording: Recording, writer: RunWriter) -> None:
    manifest, batch_size = writer.manifest, model.machine.batch_size
    given, both = sum(len(job.given or ()) for job in jobs), manifest.recording.including(recording)
    rows = sum(replay.rows_lacking for replay in replays) + given * len(both.layers)
    check_disk(writer.path, 2 * rows * model.checkpoint.shape.d_model)
    reasoner = model.load()
    conditions = {job.under.name: job.under for job in jobs if job.under.name == job.condition}
    writer.manifest = manifest.model_copy(update={"conditions": conditions})
    writer.register()
    if served := [replay.longest for replay in replays if replay.longest.dtype.startswith(SERVED)]:
        _compare_with_server(reasoner, served, manifest.recording)
    if served or not (writer.path / LENS).exists():
        model.save_lens(writer.path)
    count, tokens = sum(len(replay.traces) for replay in replays), sum(replay.tokens for replay in replays)
    with Meter(count + len(jobs), tokens + given) as meter:
        replayed = reasoner.run_replays(replays, batch_size=batch_size, on_step=meter.step)
        imported = reasoner.run_jobs(jobs, manifest.sampling, both, batch_size=batch_size, on_step=meter.step)
        for trace in meter.count(chain(replayed, imported)):
            writer.add(trace)
    writer.declare(recording)


def _compare_with_server(model: Reasoner, served: Sequence[Trace], recording: Recording) -> None:
    """Nothing that a server says of itself tells a model from a fine-tune of it, but its forced answers do."""
    theirs = {trace.id: trace for trace in served if np.isfinite(trace.log_odds).any()}
    sample = list(theirs.values())[:: max(len(theirs) // COMPARED_TRACES, 1)][:COMPARED_TRACES]
    blank = [replace(trace, option_logprobs=np.full_like(trace.option_logprobs, np.nan)) for trace in sample]
    ours = model.run_replays([Replay([trace], Recording(cut_every=recording.cut_every)) for trace in blank])
    if gaps := [trace.log_odds_at(theirs[trace.id].cuts) - theirs[trace.id].log_odds for trace in ours]:
        gap = np.nanmedian(np.abs(np.concatenate(gaps)))
        doubt = " The server probably had other weights, or coarsely quantised ones." if gap > MOST_DISAGREEMENT else ""
        say(f"On {len(gaps)} traces, the server's log-odds differ from this model's by a median of {gap:.3f}.{doubt}")
