"""The model of an existing run, for the commands that measure more with it."""

from collections.abc import Mapping

from secondthoughts.activations import Run, RunWriter, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Machine
from secondthoughts.experiments.study.forecast import PendingJobs
from secondthoughts.experiments.tracing.generating import write_traces
from secondthoughts.interp import Protocol
from secondthoughts.interp.models.checkpoint import Checkpoint


def reopen(run: Run, options: Mapping[str, object]) -> LocalModel:
    """Returns the run's model, with the run's protocol and no weights loaded yet. It must be the very same model.

    The `options` are `ModelOptions`. One that is None has its default.
    """
    manifest = run.manifest
    if manifest.is_closed:
        raise UserError(
            f"{manifest.model.name} is a closed model: {run.path} has its answers and token counts, and no activations "
            "or cuts. This command needs a model with open weights."
        )
    given = {name: value for name, value in options.items() if name != "model" and value is not None}
    machine, name = validated(Machine, given), str(options.get("model") or manifest.model.name)
    checkpoint = Checkpoint.open(name, Protocol.model_validate(manifest.protocol))
    if differences := manifest.differences(manifest.model_copy(update={"model": checkpoint.info})):
        raise UserError(f"{run.path} cannot be replayed: {differences[0]}. Give the run's model with --model.")
    return LocalModel(checkpoint, machine)


def add_traces(model: LocalModel, pending: PendingJobs, writer: RunWriter, what: str = "traces") -> None:
    """Loads the model, and runs the jobs into the writer's run. With no jobs, it says that the run holds them."""
    if not pending.jobs:
        say(f"{writer.path} already holds these {what}.")
        return
    model.load()  # before the meter, whose rate would count the wait
    write_traces(model.generate, pending, writer)
