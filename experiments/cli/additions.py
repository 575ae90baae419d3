"""The commands that load a run's model again, and add to the run."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.cli.findings import show_stage
from secondthoughts.experiments.display.terminal import show
from secondthoughts.experiments.options import given_to, open_run

app = typer.Typer()
command = partial(app.command, rich_help_panel="Add to a run, with its model")


@command(help="Intervene on the thinking, with controls: a standard suite, or your own arms. It resumes.")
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
    quick: Annotated[bool, typer.Option("--quick", help="Fewer traces, and the same controls.")] = False,
    traces: Annotated[int | None, typer.Option(min=1, help="Test on at most so many.", show_default="48")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the arms and the time, and run nothing.")] = False,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    from secondthoughts.activations import UserError
    from secondthoughts.activations.intervention import as_arms
    from secondthoughts.experiments.study import Study

    opened, filed = open_run(run), Study.read(study)
    if study and not filed.interventions:
        raise UserError(f"{study} has no interventions.")
    if (mode != "replay" or start is not None) and not intervention:
        raise UserError("--mode and --start are for --intervention. The suite and a study file have their own.")
    arms = [*filed.interventions, *as_arms(intervention or (), mode, start=start, curve=False)]
    given = {"model": model, "dtype": dtype, "device": device, "batch_size": batch_size}
    machine = filed.model_dump(include={"dtype", "device", "batch_size"})
    machine |= {name: value for name, value in given.items() if value is not None}
    from secondthoughts.experiments import ablation

    if result := ablation.ablate(opened, arms, quick=quick, traces=traces, dry_run=dry_run, **machine):
        show_stage("ablate", result)


@command(help="Replay a run's stored traces to add layers or cuts. Alone, it rebuilds missing residuals.")
def record(
    context: typer.Context,
    run: o.RunFolder,
    traces: Annotated[Path | None, typer.Option(help="A JSON Lines file of traces made or edited elsewhere.")] = None,
    layers: o.Layers = None,
    record_prompt: o.RecordPrompt = None,
    record_branch: o.RecordBranch = None,
    cut_every: o.CutEvery = None,
    cut_sentences: o.CutSentences = None,
    refine: o.Refine = None,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    opened = open_run(run)
    from secondthoughts.experiments import stages
    from secondthoughts.experiments.tracing import recording as replaying

    stages.write_tables(replaying.record(opened, **given_to(context)))


@command(help="Have a model code a run's open answers. `trace` does it too, with the study's rater.")
def rate(
    context: typer.Context,
    run: o.RunFolder,
    rater: o.Rater = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    server: o.Server = None,
    max_cost: o.MaxCost = None,
    prices: o.Prices = None,
) -> None:
    opened = open_run(run)
    from secondthoughts.experiments import stages
    from secondthoughts.experiments.tracing import rating

    made = rating.rate(opened, **given_to(context))
    stages.write_tables(open_run(run))
    show(f"{made.manifest.model.name} has coded {len(made.traces)} different answers. They are model-labelled.")


@command(help="Check the forced answers against other suffixes and free continuations. It resumes.")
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
    opened = open_run(run)
    from secondthoughts.experiments.stages.results import plain
    from secondthoughts.experiments.stages.ruler import measure as ruler
    from secondthoughts.experiments.stages.ruler.compute import agreement

    ruler.ruler(opened, **given_to(context))
    show_stage("ruler", plain(agreement(open_run(run))))


@command(help="Record thinking that spells each reading out, from which `probe` learns one more probe. It resumes.")
def paraphrase(
    context: typer.Context,
    run: o.RunFolder,
    limit: Annotated[int, typer.Option(min=1, help="How many items to paraphrase, each in both readings.")] = 64,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    opened = open_run(run)
    from secondthoughts.experiments.stages.probe import paraphrasing

    made = paraphrasing.paraphrase(opened, **given_to(context))
    show(f"{made.path} holds {len(made.traces)} paraphrases. `secondthoughts probe` learns from them.")


@command(help="Trace without thinking and under a task-aware instruction, for `readout` to compare. It resumes.")
def rivals(
    context: typer.Context,
    run: o.RunFolder,
    limit: Annotated[int, typer.Option(min=0, help="How many items think under the instruction.")] = 96,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    opened = open_run(run)
    from secondthoughts.experiments.stages.readout.rival_traces import rivals

    made = rivals(opened, **given_to(context))
    show(f"{made.path} holds {len(made.traces)} traces. `secondthoughts readout` compares with them.")
