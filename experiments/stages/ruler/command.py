"""The command `ruler`."""

from typing import Annotated

import typer

from secondthoughts.experiments import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.WITH_MODEL)
def ruler(
    context: typer.Context,
    run: o.RunFolder,
    traces: Annotated[int, typer.Option(min=1, help="How many natural traces to check.")] = 32,
    continuations: Annotated[int, typer.Option(min=0, help="From each of three cuts of a trace.")] = 2,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Check the forced answers against other suffixes and free continuations. It resumes."""
    opened = o.open_run(run)
    from secondthoughts.experiments.stages.ruler.measure import ruler
    from secondthoughts.experiments.stages.ruler.section import RULER

    ruler(opened, **o.given_to(context))
    RULER.show(opened, RULER.load(o.open_run(run)))
