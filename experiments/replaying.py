"""`record`: stored traces go through the model again, for more layers or cuts."""

from typing import Any

from secondthoughts.activations import Run, RunWriter, UserError
from secondthoughts.experiments.forecast import check_disk
from secondthoughts.experiments.progress import Meter
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import say
from secondthoughts.interp import Protocol, Reasoner
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.recording import plan_replays


def record(run: Run, **settings: Any) -> Run:
    """`settings` are those of a `Study` that concern recording and the machine. The run's own fill in the rest."""
    manifest = run.manifest
    own = manifest.recording.model_dump(mode="json") | {"model": manifest.model.name}
    study = Study.read(**own | settings)
    checkpoint = Checkpoint.open(study.model, Protocol.model_validate(manifest.protocol))
    if differences := manifest.differences(manifest.model_copy(update={"model": checkpoint.info})):
        raise UserError(f"{run.path} cannot be replayed: {differences[0]}. Give the run's model with --model.")
    recording = study.recording(checkpoint.shape.layers(study.layers))
    if not (replays := plan_replays(run.traces, recording)):
        say(f"{run.path} already has these layers and cuts.")
        return run
    rows = sum(replay.rows_lacking for replay in replays)
    check_disk(run.path, 2 * rows * checkpoint.shape.d_model)
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    traces, tokens = sum(len(replay.traces) for replay in replays), sum(replay.tokens for replay in replays)
    with RunWriter(run.path, manifest, []) as writer, Meter(traces, tokens) as meter:
        for trace in model.run_replays(replays, batch_size=study.batch_size, on_step=meter.step):
            writer.add(trace)
            meter.finished += 1
    return Run.open(run.path)
