"""`record`: stored traces go through the model again, for more layers or cuts."""

from itertools import chain
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run, RunWriter, UserError
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.forecast import check_disk
from secondthoughts.experiments.importing import plan_imports
from secondthoughts.experiments.progress import Meter
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import say
from secondthoughts.interp import Protocol, Reasoner
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.recording import plan_replays


def record(run: Run, traces: str | Path | None = None, **settings: Any) -> Run:
    """`settings` are those of a `Study` that concern recording and the machine. The run's own fill in the rest.

    `traces` is a JSON Lines file of further thinking for the run's items.
    """
    manifest = run.manifest
    study, checkpoint = reopen(run, settings)
    recording = study.recording(checkpoint.shape.layers(study.layers))
    replays, jobs = plan_replays(run.traces, recording), plan_imports(Path(traces), run, checkpoint) if traces else []
    if not (replays or jobs):
        say(f"{run.path} already has these {'traces, ' * bool(traces)}layers and cuts.")
        write_triggers(run, checkpoint.chat.spell)
        return run
    given, both = sum(len(job.given or ()) for job in jobs), manifest.recording.including(recording)
    rows = sum(replay.rows_lacking for replay in replays) + given * len(both.layers)
    check_disk(run.path, 2 * rows * checkpoint.shape.d_model)
    writer = RunWriter(run.path, manifest, [])
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    count, tokens = sum(len(replay.traces) for replay in replays), sum(replay.tokens for replay in replays)
    with writer, Meter(count + len(jobs), tokens + given) as meter:
        how: dict[str, Any] = {"batch_size": study.batch_size, "on_step": meter.step}
        for trace in chain(model.run_replays(replays, **how), model.run_jobs(jobs, manifest.sampling, both, **how)):
            writer.add(trace)
            meter.finished += 1
        writer.declare(recording)
    write_triggers(run := Run.open(run.path), checkpoint.chat.spell)
    return run


def reopen(run: Run, settings: dict[str, Any]) -> tuple[Study, Checkpoint]:
    """The run's own settings under the given ones, and its model, which must be the very same."""
    manifest = run.manifest
    own = manifest.recording.model_dump(mode="json") | {"model": manifest.model.name}
    study = Study.read(**own | settings)
    checkpoint = Checkpoint.open(study.model, Protocol.model_validate(manifest.protocol))
    if differences := manifest.differences(manifest.model_copy(update={"model": checkpoint.info})):
        raise UserError(f"{run.path} cannot be replayed: {differences[0]}. Give the run's model with --model.")
    return study, checkpoint
