"""The commands that make traces: `run`, `trace`, `sweep`, `ask`, `record`, `import` and `rate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.cli.reporting import report
from secondthoughts.experiments.display.terminal import clock, say, show

if TYPE_CHECKING:
    from secondthoughts.activations import Run

app = typer.Typer()


@app.command("trace", help="Think, record and force answers. The same command again resumes.", rich_help_panel=o.TRACE)
@app.command(
    "run", help="The whole job: trace, label, probe, locate, readout and report in turn.", rich_help_panel=o.TRACE
)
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
    orders: o.Orders = None,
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

    settings, part = o.study_of(context, study), ItemShard.parse(shard) if shard else WHOLE
    if shard and context.info_name == "run":
        raise UserError("--shard is for `trace`. Once every shard is done, `run` without it does the rest.")
    from secondthoughts.experiments import stages, tracing
    from secondthoughts.experiments.report import write_tables
    from secondthoughts.experiments.study import Machine
    from secondthoughts.experiments.tracing import rating

    if dry_run:
        show(tracing.dry_run(settings))
        return
    if settings.interventions:
        from secondthoughts.experiments.ablation import ablate, given

        given.check_study(settings)
    run = tracing.trace(settings, part)
    if part != WHOLE:
        show(
            f"{run.path} holds the {len(run.traces)} traces of shard {shard}. Without --shard, this writes the tables."
        )
        return
    if coding := rating.rating_of(run, settings):
        tracing.trace(coding)
    for sentence in _what_is_left_out(run):
        say(sentence)
    write_tables(run)
    if context.info_name == "trace":
        show(f"{run.path} holds {len(run.traces)} traces.")
        return
    for stage in stages.STAGES:
        # Fitting again could overwrite the very readout that was given.
        if stage.compute and not (stage.name == "readout" and settings.readout):
            say(f"Running {stage.name}.")
            with clock():
                stage.compute(run)
    if settings.interventions:
        say("Running ablate.")
        ablate(run, settings.interventions, **settings.model_dump(include=set(Machine.model_fields)))
    report(run.path)


def _what_is_left_out(run: "Run") -> list[str]:
    """Returns sentences on the items and the answers that a run's results do not count."""
    sentences, limit = [], run.manifest.sampling.max_answer
    written = [trace for trace in run.traces if trace.answer_text]
    if run.withdrawn:
        sentences.append(
            f"{len(run.withdrawn):,} stored items are no longer asked for, so the results leave them out. "
            "Their traces are kept."
        )
    if cut_off := sum(trace.cut_off_at is not None and not trace.is_steered for trace in written):
        sentences.append(
            f"{cut_off:,} of {len(written):,} written answers were cut off. "
            f"The same command with a --max-answer above {limit} writes them on."
        )
    if undecided := sum(not (trace.answer or trace.item.is_open) for trace in written):
        sentences.append(f"{undecided:,} of {len(written):,} written answers commit to no option.")
    return sentences


@app.command(rich_help_panel=o.TRACE)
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
    """Run a study's models on Ray, and compare them. The same command again resumes."""
    from secondthoughts.activations import UserError

    settings = o.study_of(context, study)
    if dry_run:
        from secondthoughts.experiments.sweep.estimate import estimate

        show(estimate(settings))
        return
    from secondthoughts.experiments.sweep import runner

    failures = runner.sweep(settings, workers, address, cores)
    for name, why in failures.items():
        show(f"{name}: failed. {why}" if why else f"{name}: done.")
    if (page := settings.sweep_folder / "compare.html").exists():
        show(f"The report is {page}")
    if failed := [name for name, why in failures.items() if why]:
        raise UserError(f"Of {len(failures)} models, these failed: {', '.join(failed)}. The same command tries again.")


@app.command(rich_help_panel=o.TRACE)
def ask(
    context: typer.Context,
    question: str,
    options: Annotated[
        str | None,
        typer.Option(
            help="The answers. Log-odds are those of the first.",
            show_default="Yes,No if the question names them, else a free answer",
        ),
    ] = None,
    correct: Annotated[str | None, typer.Option(help="The right answer. Log-odds are then its own.")] = None,
    pragmatic: Annotated[
        str | None, typer.Option(help="Which of two answers is the pragmatic one. Log-odds are then its own.")
    ] = None,
    model: o.Model = None,
    probe: Annotated[
        str | None,
        typer.Option(
            help="Colour by this saved probe, by the packaged one for the reading or the answer, or by none.",
            show_default="a packaged one, for SmolLM3-3B",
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
    """One question, with its reading and its answer shown live."""
    from secondthoughts.activations import Item, UserError
    from secondthoughts.activations.item import options_named_in

    if options is None:
        answers = ["Yes", "No"] if pragmatic in ("Yes", "No") else list(options_named_in(question))
    else:
        answers = [option.strip() for option in options.split("|" if "|" in options else ",") if options]
    if pragmatic and len(answers) > 2:
        raise UserError("--pragmatic takes a question with two options, of which the other is then the literal one.")
    literal = next((answer for answer in answers if answer != pragmatic), None) if pragmatic else None
    item = Item(question, answers, pragmatic, literal, correct)
    study = o.study_of(context)
    from secondthoughts.experiments.tracing import asking

    asking.ask(item, study, dose, seed, probe)


@app.command(rich_help_panel=o.TRACE)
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
    """Replay a run's stored traces to add layers or cuts. Alone, it rebuilds missing residuals."""
    opened = o.open_run(run)
    from secondthoughts.experiments.report import write_tables
    from secondthoughts.experiments.tracing.recording import record

    write_tables(record(opened, **o.given_to(context)))


@app.command("import", rich_help_panel=o.TRACE)
def import_(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Prompts and completions, as in a log of vLLM, Inspect or lm-eval.")],
    model: Annotated[str, typer.Option(help="The model that wrote them.", show_default=False)],
    out: o.Out = None,
    columns: o.Column = None,
    max_thinking: o.MaxThinking = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    top_k: o.TopK = None,
    protocol: o.Protocol = None,
    layers: o.Layers = None,
    record_prompt: o.RecordPrompt = None,
    cut_every: o.CutEvery = None,
    cut_sentences: o.CutSentences = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Make a run from traces that were made elsewhere. The same command again resumes."""
    from secondthoughts.experiments.items.logs import read_log

    study = o.study_of(context, items=str(file))
    completions = read_log(file, study.columns)
    from secondthoughts.experiments.report import write_tables
    from secondthoughts.experiments.stages.label.own import keep_logged_fields
    from secondthoughts.experiments.tracing.logged import import_log

    run = import_log(completions, study)
    keep_logged_fields(run, completions)
    write_tables(run)
    show(f"{run.path} holds {len(run.traces)} traces.")


@app.command(rich_help_panel=o.TRACE)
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
    """Have a model code a run's open answers. `trace` does it too, with the study's rater."""
    opened = o.open_run(run)
    from secondthoughts.experiments.report import write_tables
    from secondthoughts.experiments.tracing import rating

    made = rating.rate(opened, **o.given_to(context))
    write_tables(o.open_run(run))
    show(f"{made.manifest.model.name} has coded {len(made.traces)} different answers. They are model-labelled.")
