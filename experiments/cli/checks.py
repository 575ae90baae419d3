"""The commands `items`, `inspect` and `verify`."""

import json
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import show

app = typer.Typer()


@app.command(rich_help_panel=o.CHECK)
def items(
    context: typer.Context,
    source: Annotated[str | None, typer.Argument(help="A set's name or an item file.")] = None,
    as_json: Annotated[bool, o.flag("--json", "Print an item a line.")] = False,
    limit: o.Limit = None,
    where: o.Where = None,
    columns: o.Column = None,
    orders: o.Orders = None,
    formats: o.Formats = None,
    wordings: o.Wordings = None,
) -> None:
    """Check an item set and show it as parsed. Alone, it lists the sets."""
    from secondthoughts.experiments.items import as_row, sets

    if source is None:
        show(sets.list_sets())
        return
    loaded = o.study_of(context, items=source).load_items()
    show("\n".join(json.dumps(as_row(item)) for item in loaded) if as_json else sets.describe(loaded))


@app.command(rich_help_panel=o.CHECK)
def inspect(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A name on the Hugging Face hub, or a folder.")],
    protocol: o.Protocol = None,
    items: o.Items = None,
    limit: o.Limit = None,
    doses: o.Doses = None,
    seeds: o.Seeds = None,
    max_thinking: o.MaxThinking = None,
    layers: o.Layers = None,
    cut_every: o.CutEvery = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    gpu_memory: Annotated[
        float | None,
        typer.Option(min=0, max=1e6, help="Plan for a GPU of so many GB.", rich_help_panel=o.MACHINE),
    ] = None,
) -> None:
    """A model's thinking protocol, prompts, engine path, memory and disk. Traces nothing."""
    from secondthoughts.experiments.study import inspection

    for line in inspection.inspect(o.study_of(context), gpu_memory):
        show(line)


@app.command(rich_help_panel=o.CHECK)
def verify(
    run: o.RunFolder,
    repair: Annotated[bool, o.flag("--repair", "Move them to RUN/damaged. Nothing is deleted.")] = False,
) -> None:
    """Check every file of a run against its checksums, and name those that are damaged or missing."""
    from secondthoughts.activations import Run, UserError
    from secondthoughts.activations.storage import verification

    if not (faults := verification.damaged_files(run)):
        show(f"{run} is whole, with {len(Run.open(run).traces)} traces.")
        if not (run / verification.INVENTORY).exists():
            show("It has no list of its shards, so a deleted one shows only where residuals give it away.")
        return
    show("\n".join(f"{path} is damaged: {fault}" for path, fault in faults.items()))
    if not repair:
        raise UserError("The run is damaged. `verify --repair` sets those files aside, and keeps all the others.")
    if left := verification.set_aside(run, list(faults)):
        raise UserError(f"The run cannot do without {left[0]}. Restore it from a copy.")
    show(
        f"Damaged files are now in {run / verification.DAMAGED}, and {len(Run.open(run).traces)} traces are left. "
        "`trace` brings back lost items and traces, `record` lost residuals, and each stage its own files."
    )
