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
            help="Such as 'add blocks.17.hook_resid_post direction=reading strength=3'. May be repeated.",
        ),
    ] = None,
    mode: Annotated[str, typer.Option(help="For those: replay the stored tokens, or think fresh ones.")] = "replay",
    start: Annotated[
        int | None, typer.Option(min=0, help="The cut from which they think afresh.", show_default="the span's first")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="Take the interventions of this study file.")] = None,
    quick: Annotated[bool, o.flag("--quick", "Fewer traces, and the same controls.")] = False,
    traces: Annotated[
        int | None, typer.Option(min=1, help="Test on at most so many.", show_default="60, or 48 for -i")
    ] = None,
    rollouts: Annotated[
        int | None, typer.Option(min=1, help="In the suite: rollouts of a main arm at each fork.", show_default="4")
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(help="In the suite: end a rollout so many tokens after its fork.", show_default="the run's cap"),
    ] = None,
    controls: Annotated[
        Path | None, typer.Option(help="In the suite: take literal questions from this other run of the model.")
    ] = None,
    dry_run: Annotated[bool, o.flag("--dry-run", "List the arms and the time, and run nothing.")] = False,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Steer the reading, or try arms of your own, beside controls. It resumes."""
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

    result = ablate(
        opened,
        arms,
        quick=quick,
        traces=traces,
        rollouts=rollouts,
        horizon=horizon,
        controls=controls,
        dry_run=dry_run,
        **machine,
    )
    if not dry_run:
        ABLATE.show(opened, result)
