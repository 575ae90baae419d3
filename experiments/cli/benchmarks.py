"""The benchmarks' commands."""

from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import show

app = typer.Typer()


@app.command(rich_help_panel=o.BENCHMARKS)
def bench(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(help="A name on the hub, a folder, or random-8b.", show_default="random-8b on CUDA")
    ] = None,
    items: o.Items = None,
    traces: Annotated[int | None, typer.Option(min=1, show_default="48; 1024 on CUDA")] = None,
    tokens: Annotated[int, typer.Option(min=1, help="Each trace's length, or with --natural their cap.")] = 256,
    natural: Annotated[bool, o.flag("--natural", "Let traces end by themselves.")] = False,
    cut_every: Annotated[int, typer.Option(min=1)] = 16,
    layers: o.Layers = None,
    repeats: Annotated[int | None, typer.Option(min=1, show_default="3; 1 on CUDA")] = None,
    only: Annotated[
        str | None,
        typer.Option(
            help="Of script, hooked, bare, generate-batch, llama.cpp, vllm, vllm-lens, all-layers, refine, steered "
            "and int8, or ours alone."
        ),
    ] = None,
    gguf: Annotated[str | None, typer.Option(help="The model as a 16-bit GGUF file, for llama.cpp.")] = None,
    out: Annotated[Path, typer.Option(help="Where the results are kept.")] = Path("runs/bench.json"),
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Time this engine beside the alternatives and the machine's limit. The same command again resumes."""
    from secondthoughts.experiments.bench import runner
    from secondthoughts.experiments.bench.workload import Workload

    given = {name: value for name, value in o.given_to(context).items() if name in Workload.model_fields}
    show(runner.table(runner.bench(Workload.given(given), out, repeats, only.split(",") if only else ())))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_step(
    traces: Annotated[int, typer.Option(min=1)] = 256,
    tokens: Annotated[int, typer.Option(min=32)] = 64,
    layers: o.Layers = None,
) -> None:
    """Time the host's work for a decoding step, which a GPU would have to wait for. It needs no GPU."""
    from secondthoughts.experiments.bench.step import bench_step

    show(bench_step(traces, tokens, layers))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_probe(
    run: o.RunFolder,
    gigabytes: Annotated[
        float | None, typer.Option(min=0, help="Instead, measure the memory of `probe` on copies that fill so many.")
    ] = None,
) -> None:
    """Time the answer probe's sweep of layers and penalties beside a loop of scikit-learn fits."""
    from secondthoughts.experiments.bench.probe import bench_probe, bench_probe_memory

    show(bench_probe(o.open_run(run)) if gigabytes is None else bench_probe_memory(o.open_run(run), gigabytes))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_readout(
    context: typer.Context,
    run: o.RunFolder,
    readout: Annotated[str, typer.Option(help="A readout's file, or the name of a packaged one.")] = "settled",
    guarantee: o.Guarantee = True,
    traces: Annotated[int, typer.Option(min=1)] = 48,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Time a run's items with a live readout and without."""
    from secondthoughts.probes import Readout

    opened, saved = o.open_run(run), Readout.load(readout)
    from secondthoughts.experiments.bench.readout import bench_readout

    settings = {name: value for name, value in o.given_to(context).items() if name not in ("readout", "guarantee")}
    show(bench_readout(opened, saved if guarantee else saved.unguaranteed(), **settings))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_resample(
    run: o.RunFolder,
    trace: Annotated[list[str] | None, typer.Option(help="May be repeated.", metavar="ID", show_default="one")] = None,
    rollouts: Annotated[int, typer.Option(min=1, help="From each sentence boundary.")] = 8,
    starts: Annotated[int, typer.Option(min=1, help="How many of those `generate` is timed on.")] = 3,
    model: o.MovedModel = None,
    dtype: o.Dtype = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
) -> None:
    """Time the rollouts of `resample` beside a batched `generate` from each start."""
    opened = o.open_run(run)
    from secondthoughts.experiments.bench.resample import bench_resample

    show(
        bench_resample(
            opened, trace or 1, rollouts, starts, model=model, dtype=dtype, device=device, batch_size=batch_size
        )
    )


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_sweep(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help="A study file. Its runs are made in a temporary folder.")],
    workers: Annotated[int, typer.Option(min=2)] = 2,
) -> None:
    """Time a sweep with one one-core worker, and with more."""
    from secondthoughts.experiments.bench.scale import bench_sweep

    show(bench_sweep(o.study_of(context, study), workers))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_open(context: typer.Context, study: Annotated[str, typer.Argument(help="A study file.")] = "paper") -> None:
    """Time the opening of a synthetic run as large as a study's."""
    from secondthoughts.experiments.bench.scale import bench_open

    show(bench_open(o.study_of(context, study)))


@app.command(rich_help_panel=o.BENCHMARKS)
def bench_page(run: o.RunFolder, traces: Annotated[int, typer.Option(min=1)] = 5000) -> None:
    """Time a report in Chromium, with a run's traces repeated until they are many."""
    from secondthoughts.experiments.bench.page import bench_page

    show(bench_page(o.open_run(run), traces))
