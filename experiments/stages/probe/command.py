"""The command `paraphrase`."""

from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import show

app = typer.Typer()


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
    show(f"{made.path} holds {len(made.traces)} paraphrases. `secondthoughts probe --full` learns from them.")
