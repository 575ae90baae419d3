"""The command `ablate`."""

from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.WITH_MODEL)
def ablate(
    run: o.RunFolder,
    intervention: Annotated[
        list[str] | None,
        typer.Option(
            "--intervention",
            "-i",
            help="Such as 'add blocks.17.hook_resid_post direction=difference strength=2'. May be repeated.",
        ),
    ] = None,
    mode: Annotated[str, typer.Option(help="For those: replay the stored tokens, or think fresh ones.")] = "replay",
    start: Annotated[
        int | None, typer.Option(min=0, help="The cut from which they think afresh.", show_default="the span's first")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="Take the interventions of this study file.")] = None,
    quick: Annotated[bool, o.flag("--quick", "Fewer traces, and the same controls.")] = False,
    traces: Annotated[int | None, typer.Option(min=1, help="Test on at most so many.", show_default="48")] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "List the arms and the time, and run nothing.")] = False,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Intervene on the thinking, with controls: a standard suite, or your own arms. It resumes."""
    from secondthoughts.activations import UserError
    from secondthoughts.activations.intervention import as_arms
    from secondthoughts.experiments.study import Study

    opened, filed = o.open_run(run), Study.read(study)
    if study and not filed.interventions:
        raise UserError(f"{study} has no interventions.")
    if (mode != "replay" or start is not None) and not intervention:
        raise UserError("--mode and --start are for --intervention. The suite and a study file have their own.")
    arms = [*filed.interventions, *as_arms(intervention or (), mode, start=start, curve=False)]
    given = {"model": model, "dtype": dtype, "device": device, "batch_size": batch_size}
    machine = filed.model_dump(include={"dtype", "device", "batch_size"})
    machine |= {name: value for name, value in given.items() if value is not None}
    from secondthoughts.experiments.ablation import ablate
    from secondthoughts.experiments.ablation.section import ABLATE

    result = ablate(opened, arms, quick=quick, traces=traces, dry_run=dry_run, **machine)
    if not dry_run:
        ABLATE.show(opened, result)
