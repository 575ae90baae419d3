"""The command `label`."""

from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.ANALYSE)
def label(
    context: typer.Context,
    run: o.RunFolder,
    source: Annotated[
        Path | None, typer.Option("--from", help="Take labels from this file, such as an edited copy of sentences.csv.")
    ] = None,
    rater: Annotated[str | None, typer.Option(help="Have this model label. It is named as for --model.")] = None,
    guide: Annotated[Path | None, typer.Option(help="A text file with the rater's instructions.")] = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    server: o.Server = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    prices: o.Prices = None,
) -> None:
    """Give each sentence of the thinking the reading that it states. By default it needs no model."""
    from secondthoughts.experiments.stages.label.compute import label
    from secondthoughts.experiments.stages.label.section import LABEL

    opened = o.open_run(run)
    LABEL.show(opened, label(opened, **o.given_to(context)))
