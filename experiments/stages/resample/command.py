"""The command `resample`."""

from typing import Annotated

import typer

from secondthoughts.experiments import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.WITH_MODEL)
def resample(
    run: o.RunFolder,
    traces: Annotated[
        int | None, typer.Option(min=1, help="How many. Those that change their minds come first.", show_default="10")
    ] = None,
    trace: Annotated[list[str] | None, typer.Option(help="Or this one. May be repeated.", metavar="ID")] = None,
    budget: Annotated[
        int | None,
        typer.Option(min=1, help="About how many tokens to generate in all.", show_default="8 rollouts a sentence"),
    ] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "Print the tokens and the time, and run nothing.")] = False,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Think on from every sentence, many times, to find those that decide the answer. It resumes."""
    from secondthoughts.activations import UserError
    from secondthoughts.experiments.stages.resample.compute import USUAL_TRACES, resample
    from secondthoughts.experiments.stages.resample.section import RESAMPLE

    if trace and traces:
        raise UserError("Give either a number of --traces, or each --trace by its id.")
    opened, wanted = o.open_run(run), trace or traces or USUAL_TRACES
    result = resample(
        opened, wanted, budget=budget, dry_run=dry_run, model=model, dtype=dtype, device=device, batch_size=batch_size
    )
    if not dry_run:
        RESAMPLE.show(opened, result)
