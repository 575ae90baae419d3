"""The commands that make a model think."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.cli.analysis import report
from secondthoughts.experiments.cli.findings import what_is_left_out
from secondthoughts.experiments.display.terminal import clock, say, show
from secondthoughts.experiments.options import study_of

app = typer.Typer()
command = partial(app.command, rich_help_panel="Make traces")


@command("trace", help="Think, record and force answers. The same command again resumes.")
@command("run", help="The whole job: trace, probe, locate, readout and report in turn.")
def trace(
    context: typer.Context,
    study: Annotated[
        str | None,
        typer.Argument(help="A TOML file with these options, which flags override; or quick, standard or paper."),
    ] = None,
    model: o.Model = None,
    items: o.Items = None,
    out: o.Out = None,
    limit: o.Limit = None,
    where: o.Where = None,
    columns: o.Column = None,
    formats: o.Formats = None,
    wordings: o.Wordings = None,
    conditions: o.Conditions = None,
    doses: o.Doses = None,
    seeds: o.Seeds = None,
    rater: o.Rater = None,
    max_thinking: o.MaxThinking = None,
    max_answer: o.MaxAnswer = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    top_k: o.TopK = None,
    protocol: o.Protocol = None,
    readout: o.Readout = None,
    layers: o.Layers = None,
    record_prompt: o.RecordPrompt = None,
    record_branch: o.RecordBranch = None,
    cut_every: o.CutEvery = None,
    cut_sentences: o.CutSentences = None,
    refine: o.Refine = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    server: o.Server = None,
    efforts: o.Efforts = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    prices: o.Prices = None,
    shard: o.Shard = None,
    dry_run: o.DryRun = False,
) -> None:
    from secondthoughts.activations import UserError
    from secondthoughts.activations.storage.locks import WHOLE, ItemShard

    settings, part = study_of(context, study), ItemShard.parse(shard) if shard else WHOLE
    if shard and context.info_name == "run":
        raise UserError("--shard is for `trace`. Once every shard is done, `run` without it does the rest.")
    from secondthoughts.experiments import stages
    from secondthoughts.experiments.tracing import rating, routes

    if dry_run:
        show(routes.dry_run(settings))
        return
    if settings.interventions:
        from secondthoughts.experiments.ablation import suite

        suite.check_study(settings)
    run = routes.trace(settings, part)
    if part != WHOLE:
        show(
            f"{run.path} holds the {len(run.traces)} traces of shard {shard}. Without --shard, this writes the tables."
        )
        return
    if coding := rating.rating_of(run, settings):
        routes.trace(coding)
    for sentence in what_is_left_out(run):
        say(sentence)
    if context.info_name == "trace":
        stages.write_tables(run)
        show(f"{run.path} holds {len(run.traces)} traces.")
        return
    # Fitting again could overwrite the very readout that was given.
    for stage in (stages.probe, stages.locate, *[stages.readout] * (not settings.readout)):
        say(f"Running {stage.__name__}.")
        with clock():
            stage(run)
    if settings.interventions:
        say("Running ablate.")
        suite.ablate(run, settings.interventions, **settings.model_dump(include={"dtype", "device", "batch_size"}))
    report(run.path)


@command(help="Run a study's models on Ray, and compare them. The same command again resumes.")
def sweep(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help="A TOML file with `models`; or quick, standard or paper.")],
    workers: Annotated[
        int | None, typer.Option(min=1, help="The most at once.", show_default="one for each GPU, or else each node")
    ] = None,
    address: Annotated[str | None, typer.Option(help="Of a Ray cluster.", show_default="a Ray of its own")] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="For each worker.", show_default="an even share")] = None,
    models: Annotated[str | None, typer.Option(help="In place of the study's, as in A,B.")] = None,
    out: Annotated[Path | None, typer.Option(help="Each model gets a folder in it.", show_default="runs/sweep")] = None,
    limit: o.Limit = None,
    seeds: o.Seeds = None,
    max_thinking: o.MaxThinking = None,
    max_cost: o.MaxCost = None,
    dry_run: o.DryRun = False,
) -> None:
    from secondthoughts.activations import UserError

    settings = study_of(context, study)
    if dry_run:
        from secondthoughts.experiments.sweep.estimate import estimate

        show(estimate(settings))
        return
    from secondthoughts.experiments.sweep import runner

    failures = runner.sweep(settings, workers, address, cores)
    show("\n".join(f"{name}: {f'failed. {why}' if why else 'done.'}" for name, why in failures.items()))
    if (page := settings.sweep_folder / "compare.html").exists():
        show(f"The report is {page}")
    if failed := [name for name, why in failures.items() if why]:
        raise UserError(f"Of {len(failures)} models, these failed: {', '.join(failed)}. The same command tries again.")


@command(help="One question, with its reading shown live.")
def ask(
    context: typer.Context,
    question: str,
    options: Annotated[str, typer.Option(help="The answers. Log-odds are those of the first.")] = "Yes,No",
    pragmatic: Annotated[
        str | None, typer.Option(help="Which of two answers is the pragmatic one. Log-odds are then its own.")
    ] = None,
    model: o.Model = None,
    probe: Annotated[
        str | None,
        typer.Option(
            help="Colour every token by this saved probe, or with none by forced answers.",
            show_default="the packaged probe, for SmolLM3-3B",
            metavar="FILE",
        ),
    ] = None,
    dose: Annotated[str, typer.Option(help="off, empty, natural, a token budget or an effort level.")] = "natural",
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another trace.")] = 0,
    max_thinking: o.MaxThinking = None,
    max_answer: o.MaxAnswer = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    top_k: o.TopK = None,
    cut_every: o.CutEvery = None,
    protocol: o.Protocol = None,
    readout: o.Readout = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
) -> None:
    from secondthoughts.activations import Item, UserError

    answers = [option.strip() for option in options.split("|" if "|" in options else ",")]
    if pragmatic and len(answers) > 2:
        raise UserError("--pragmatic takes a question with two options, of which the other is then the literal one.")
    literal = next((answer for answer in answers if answer != pragmatic), None) if pragmatic else None
    item = Item(question, answers, pragmatic, literal)
    study = study_of(context)
    from secondthoughts.experiments.tracing import asking

    asking.ask(item, study, dose, seed, probe)
