"""The commands `probe` and `paraphrase`."""

from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import clock, show

app = typer.Typer()


@app.command(rich_help_panel=o.ANALYSE)
def probe(
    run: o.RunFolder,
    use: Annotated[Path | None, typer.Option(help="Apply this saved one, and fit none.", metavar="FILE")] = None,
    method: Annotated[str, typer.Option(help="ridge, logistic or mean-difference.")] = "ridge",
) -> None:
    """Fit a linear probe for the reading, and score it beside the baselines."""
    from secondthoughts.experiments.stages.probe.compute import probe
    from secondthoughts.experiments.stages.probe.section import PROBE

    opened = o.open_run(run)
    with clock():
        result = probe(opened, use, method)
    PROBE.show(opened, result)


@app.command(rich_help_panel=o.WITH_MODEL)
def paraphrase(
    context: typer.Context,
    run: o.RunFolder,
    limit: Annotated[int, typer.Option(min=1, help="How many items to paraphrase, each in both readings.")] = 64,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Record thinking that spells each reading out, from which `probe` learns one more probe. It resumes."""
    opened = o.open_run(run)
    from secondthoughts.experiments.stages.probe import paraphrasing

    made = paraphrasing.paraphrase(opened, **o.given_to(context))
    show(f"{made.path} holds {len(made.traces)} paraphrases. `secondthoughts probe` learns from them.")
