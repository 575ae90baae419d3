"""The commands that need a run, and no model."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.cli.findings import show_findings, show_stage
from secondthoughts.experiments.display.terminal import clock
from secondthoughts.experiments.options import open_run

app = typer.Typer()
command = partial(app.command, rich_help_panel="Analyse a run, without its model")


@command(help="Fit a linear probe for the reading, and score it beside the baselines.")
def probe(
    run: o.RunFolder,
    use: o.Use = None,
    method: Annotated[str, typer.Option(help="ridge, logistic or mean-difference.")] = "ridge",
) -> None:
    from secondthoughts.experiments import stages

    opened = open_run(run)
    with clock():
        result = stages.probe(opened, use, method)
    show_stage("probe", result)


@command(help="Find where each trace cancels its reading.")
def locate(run: o.RunFolder) -> None:
    from secondthoughts.experiments import stages

    show_stage("locate", stages.locate(open_run(run)))


@command(help="Fit two rules that answer early from activations, and compare them with simpler ones.")
def readout(
    run: o.RunFolder,
    use: Annotated[list[str] | None, typer.Option(help="Apply this saved one, and fit none.", metavar="FILE")] = None,
    most_changed: Annotated[
        float | None, typer.Option(help="Promise that at most this percentage of answers change.", show_default="5")
    ] = None,
    most_lost: Annotated[
        float | None,
        typer.Option(help="Or that at most so many points are lost, outside implicatures."),
    ] = None,
    guarantee: Annotated[bool, typer.Option(help="Without it, the plain cross-validated threshold is taken.")] = True,
    forced: Annotated[bool, typer.Option("--forced", help="Answer by one forced suffix where it stops.")] = False,
) -> None:
    from secondthoughts.experiments import stages

    opened, promise = open_run(run), {"most_changed": most_changed, "most_lost": most_lost}
    with clock():
        result = stages.readout(opened, use, **promise, guarantee=guarantee, forced=forced)
    show_stage("readout", result)


@command(help="Write report.html, the figures, the tables and summary.json.")
def report(run: o.RunFolder) -> None:
    from secondthoughts.experiments.report import document, findings

    show_findings(findings(document.report(open_run(run))), run / document.REPORT)


@command(help="One report across runs, with the paper's figures beside them.")
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Runs, or folders of runs.", show_default=False)],
    out: Annotated[Path, typer.Option(help="Where the report goes.")] = Path("runs/compare"),
) -> None:
    from secondthoughts.experiments.report import comparison

    show_findings(comparison.comparison_findings(comparison.compare(runs, out)), out / comparison.COMPARISON)


@command(help="Print a JSON line per trace, with the token ids that the model read at each cut.")
def export(run: o.RunFolder) -> None:
    for stored in open_run(run).traces:
        print(json.dumps(stored.export()))
