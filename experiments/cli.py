"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.arguments import given_to, open_run, study_of
from secondthoughts.experiments.bench_cli import app as benchmarks
from secondthoughts.experiments.terminal import say, show

app = typer.Typer(
    help="Watch a reasoning model change its mind, token by token.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command("trace", help="Think, record and force answers. The same command again resumes.")
@app.command("run", help="The whole job: trace, probe, locate, readout and report in turn.")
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
    from secondthoughts.activations.locks import WHOLE, ItemShard

    settings, part = study_of(context, study), ItemShard.parse(shard) if shard else WHOLE
    if shard and context.info_name == "run":
        raise UserError("--shard is for `trace`. Once every shard is done, `run` without it does the rest.")
    from secondthoughts.experiments import rating, routes, stages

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
    if context.info_name == "trace":
        stages.write_tables(run)
        show(f"{run.path} holds {len(run.traces)} traces.")
        return
    # Fitting again could overwrite the very readout that was given.
    for stage in (stages.probe, stages.locate, *[stages.readout] * (not settings.readout)):
        say(f"Running {stage.__name__}.")
        stage(run)
    if settings.interventions:
        say("Running ablate.")
        suite.ablate(run, settings.interventions, **settings.model_dump(include={"dtype", "device", "batch_size"}))
    report(run.path)


@app.command(help="Run a study's models on Ray, and compare them. The same command again resumes.")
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


@app.command(help="One report across runs, with the paper's figures beside them.")
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Runs, or folders of runs.", show_default=False)],
    out: Annotated[Path, typer.Option(help="Where the report goes.")] = Path("runs/compare"),
) -> None:
    from secondthoughts.experiments.report import comparison

    _show_findings(comparison.comparison_findings(comparison.compare(runs, out)), out / comparison.COMPARISON)


@app.command(help="Have a model code a run's open answers. `trace` does it too, with the study's rater.")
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
    from secondthoughts.experiments import rating, stages

    made = rating.rate(opened, **given_to(context))
    stages.write_tables(opened)
    show(f"{made.manifest.model.name} has coded {len(made.traces)} different answers. They are model-labelled.")


@app.command(help="Replay a run's stored traces to add layers or cuts. Alone, it rebuilds missing residuals.")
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
    from secondthoughts.experiments import replaying, stages

    stages.write_tables(replaying.record(opened, **given_to(context)))


@app.command(help="Check the forced answers against other suffixes and free continuations. It resumes.")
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
    from secondthoughts.experiments import ruler
    from secondthoughts.experiments.stages.results import plain
    from secondthoughts.experiments.stages.ruler import agreement

    ruler.ruler(opened, **given_to(context))
    _tell("ruler", plain(agreement(opened)))


@app.command(help="Record thinking that spells each reading out, from which `probe` learns one more probe. It resumes.")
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
    from secondthoughts.experiments import paraphrasing

    made = paraphrasing.paraphrase(opened, **given_to(context))
    show(f"{made.path} holds {len(made.traces)} paraphrases. `secondthoughts probe` learns from them.")


@app.command(help="Fit a linear probe for the reading, and score it beside the baselines.")
def probe(
    run: o.RunFolder,
    use: o.Use = None,
    method: Annotated[str, typer.Option(help="ridge, logistic or mean-difference.")] = "ridge",
) -> None:
    from secondthoughts.experiments import stages

    _tell("probe", stages.probe(open_run(run), use, method))


@app.command(help="Find where each trace cancels its reading.")
def locate(run: o.RunFolder) -> None:
    from secondthoughts.experiments import stages

    _tell("locate", stages.locate(open_run(run)))


@app.command(help="Intervene on the thinking, with controls: a standard suite, or your own arms. It resumes.")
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
        _tell("ablate", result)


@app.command(help="Fit two rules that answer early from activations, and compare them with simpler ones.")
def readout(
    run: o.RunFolder,
    use: Annotated[list[str] | None, typer.Option(help="Apply this saved one, and fit none.", metavar="FILE")] = None,
    most_changed: Annotated[
        float | None, typer.Option(help="Promise that at most this percentage of answers change.", show_default="5")
    ] = None,
    most_lost: Annotated[
        float | None, typer.Option(help="Or that at most so many points are lost on literal questions.")
    ] = None,
    guarantee: Annotated[bool, typer.Option(help="Without it, the plain cross-validated threshold is taken.")] = True,
    forced: Annotated[bool, typer.Option("--forced", help="Answer by one forced suffix where it stops.")] = False,
) -> None:
    from secondthoughts.experiments import stages

    promise = {"most_changed": most_changed, "most_lost": most_lost}
    _tell("readout", stages.readout(open_run(run), use, **promise, guarantee=guarantee, forced=forced))


@app.command(help="Trace without thinking and under a task-aware instruction, for `readout` to compare. It resumes.")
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
    from secondthoughts.experiments.rivals import rivals

    made = rivals(opened, **given_to(context))
    show(f"{made.path} holds {len(made.traces)} traces. `secondthoughts readout` compares with them.")


@app.command(help="Write report.html, the figures, the tables and summary.json.")
def report(run: o.RunFolder) -> None:
    from secondthoughts.experiments.report import document, findings

    _show_findings(findings(document.report(open_run(run))), run / document.REPORT)


@app.command(help="One question, with its reading shown live.")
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
    from secondthoughts.experiments import asking

    asking.ask(item, study, dose, seed, probe)


@app.command(help="Check an item set and show it as parsed. Alone, it lists the sets.")
def items(
    context: typer.Context,
    source: Annotated[str | None, typer.Argument(help="A set's name or an item file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print an item a line.")] = False,
    limit: o.Limit = None,
    where: o.Where = None,
    columns: o.Column = None,
    formats: o.Formats = None,
    wordings: o.Wordings = None,
) -> None:
    from secondthoughts.experiments.items import as_row, listing

    if source is None:
        show(listing.list_sets())
        return
    loaded = study_of(context, items=source).load_items()
    show("\n".join(json.dumps(as_row(item)) for item in loaded) if as_json else listing.describe(loaded))


@app.command(help="A model's thinking protocol, prompts, engine path, memory and disk. Loads no weights.")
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
) -> None:
    from secondthoughts.experiments import inspection

    for line in inspection.inspect(study_of(context)):
        show(line)


@app.command(help="Check every file of a run against its checksums, and name those that are damaged.")
def verify(
    run: o.RunFolder,
    repair: Annotated[bool, typer.Option("--repair", help="Move them to RUN/damaged. Nothing is deleted.")] = False,
) -> None:
    from secondthoughts.activations import Run, UserError, verification

    if not (faults := verification.damaged_files(run)):
        show(f"{run} is whole, with {len(Run.open(run).traces)} traces.")
        return
    show("\n".join(f"{path} is damaged: {fault}" for path, fault in faults.items()))
    if not repair:
        raise UserError("The run is damaged. `verify --repair` sets those files aside, and keeps all the others.")
    if left := verification.set_aside(run, list(faults)):
        raise UserError(f"The run cannot do without {left[0]}. Restore it from a copy.")
    show(
        f"They are now in {run / verification.DAMAGED}, and {len(Run.open(run).traces)} traces are left. `trace` makes "
        "lost traces again, `record` lost residuals, and each stage its own files."
    )


@app.command(help="Print a JSON line per trace, with the token ids that the model read at each cut.")
def export(run: o.RunFolder) -> None:
    for stored in open_run(run).traces:
        print(json.dumps(stored.export()))


app.add_typer(benchmarks)


def _show_findings(findings: dict[str, list[str]], page: Path) -> None:
    for sentences in filter(None, findings.values()):
        show("\n".join(sentences) + "\n")
    show(f"The report is {page}")


def _tell(stage: str, result: dict) -> None:
    from secondthoughts.experiments.report.findings import stage_findings
    from secondthoughts.experiments.report.probe_findings import other_probes

    show("\n".join([*stage_findings(stage, result), *other_probes(result if stage == "probe" else {})]))


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        app()
    except (ValueError, OSError) as error:
        from secondthoughts.activations import UserError

        if not isinstance(error, UserError | OSError):
            raise
        say(f"Error: {error}")
        sys.exit(2)
