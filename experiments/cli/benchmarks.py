"""The benchmarks' commands."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import show
from secondthoughts.experiments.options import given_to, open_run, study_of

app = typer.Typer()
command = partial(app.command, rich_help_panel="Benchmarks")


@command(help="Time this engine beside the alternatives and the machine's limit. The same command again resumes.")
def bench(
    context: typer.Context,
    model: o.Model = None,
    items: o.Items = None,
    traces: Annotated[int, typer.Option(min=1)] = 48,
    tokens: Annotated[int, typer.Option(min=1, help="Each trace's length, or with --natural their cap.")] = 256,
    natural: Annotated[bool, typer.Option("--natural", help="Let traces end by themselves.")] = False,
    cut_every: Annotated[int, typer.Option(min=1)] = 16,
    layers: o.Layers = None,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
    only: Annotated[
        str | None,
        typer.Option(
            help="Of script, hooked, bare, generate-batch, llama.cpp, all-layers, refine and int8, or ours alone."
        ),
    ] = None,
    gguf: Annotated[str | None, typer.Option(help="The model as a 16-bit GGUF file, for llama.cpp.")] = None,
    out: Annotated[Path, typer.Option(help="Where the results are kept.")] = Path("runs/bench.json"),
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    from secondthoughts.activations.errors import validated
    from secondthoughts.experiments.bench import runner, table
    from secondthoughts.experiments.bench.workload import Workload

    given = {
        name: value for name, value in context.params.items() if name in Workload.model_fields and value is not None
    }
    show(table.table(runner.bench(validated(Workload, given), out, repeats, only.split(",") if only else ())))


@command(help="Time the probe's sweep of layers and penalties beside a loop of scikit-learn fits.")
def bench_probe(
    run: o.RunFolder,
    gigabytes: Annotated[
        float | None, typer.Option(min=0, help="Instead, measure the memory of `probe` on copies that fill so many.")
    ] = None,
) -> None:
    from secondthoughts.experiments.bench.sweep import Footprint, Sweep

    show(str(Sweep.of(open_run(run)) if gigabytes is None else Footprint.of(open_run(run), gigabytes)))


@command(help="Time a run's items with a live readout and without.")
def bench_readout(
    context: typer.Context,
    run: o.RunFolder,
    readout: Annotated[str, typer.Option(help="A readout's file, or the name of a packaged one.")] = "settled",
    guarantee: Annotated[bool, typer.Option(help="Without it, the plain cross-validated threshold is taken.")] = True,
    traces: Annotated[int, typer.Option(min=1)] = 48,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    from secondthoughts.probes import Readout

    opened, saved = open_run(run), Readout.load(readout)
    from secondthoughts.experiments.bench.readout import bench_readout

    settings = {name: value for name, value in given_to(context).items() if name not in ("readout", "guarantee")}
    show(bench_readout(opened, saved if guarantee else saved.unguaranteed(), **settings))


@command(help="Time a sweep with one one-core worker, and with more.")
def bench_sweep(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help="A study file. Its runs are made in a temporary folder.")],
    workers: Annotated[int, typer.Option(min=2)] = 2,
) -> None:
    from secondthoughts.experiments.bench.scale import bench_sweep

    show(bench_sweep(study_of(context, study), workers))


@command(help="Time the opening of a synthetic run as large as a study's.")
def bench_open(context: typer.Context, study: Annotated[str, typer.Argument(help="A study file.")] = "paper") -> None:
    from secondthoughts.experiments.bench.scale import bench_open

    show(bench_open(study_of(context, study)))
