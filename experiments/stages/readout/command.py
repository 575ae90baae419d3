"""The commands `readout` and `rivals`."""

from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import clock, show

app = typer.Typer()


@app.command(rich_help_panel=o.ANALYSE)
def readout(
    context: typer.Context,
    run: o.RunFolder,
    use: Annotated[list[str] | None, typer.Option(help="Apply this saved one, and fit none.", metavar="FILE")] = None,
    most_changed: Annotated[
        float | None, typer.Option(help="Guarantee that at most this percentage of answers change.", show_default="5")
    ] = None,
    most_lost: Annotated[
        float | None,
        typer.Option(help="Or that at most so many points are lost, outside implicatures."),
    ] = None,
    guarantee: o.Guarantee = True,
    forced: Annotated[bool, o.flag("--forced", "Answer by one forced suffix where it stops.")] = False,
    new_wordings: Annotated[bool, o.flag("--new-wordings", "Calibrate with whole wordings held out.")] = False,
    steer: Annotated[bool, o.flag("--steer", "Load the model, and let steered traces think on. It resumes.")] = False,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Fit rules that answer early or hold the reading, and compare them with simpler ones."""
    from secondthoughts.experiments.stages.readout.compute import readout
    from secondthoughts.experiments.stages.readout.section import READOUT

    opened = o.open_run(run)
    with clock():
        result = readout(opened, **o.given_to(context))
    READOUT.show(opened, result)


@app.command(rich_help_panel=o.WITH_MODEL)
def rivals(
    context: typer.Context,
    run: o.RunFolder,
    limit: Annotated[int, typer.Option(min=0, help="How many items think under the instruction.")] = 96,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Trace without thinking and under a task-aware instruction, for `readout` to compare. It resumes."""
    opened = o.open_run(run)
    from secondthoughts.experiments.stages.readout.rival_traces import rivals

    made = rivals(opened, **o.given_to(context))
    show(f"{made.path} holds {len(made.traces)} traces. `secondthoughts readout` compares with them.")
