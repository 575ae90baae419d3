"""The commands `report`, `compare` and `export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import show

app = typer.Typer()


@app.command(rich_help_panel=o.REPORT)
def report(run: o.RunFolder) -> None:
    """Write report.html, the figures, the tables and summary.json."""
    from secondthoughts.experiments.report import document

    show("\n".join(document.report(o.open_run(run)).headlines()))
    show(f"The report is {run / document.REPORT}")


@app.command(rich_help_panel=o.REPORT)
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Runs, or folders of runs.", show_default=False)],
    out: Annotated[Path, typer.Option(help="Where the report goes.")] = Path("runs/compare"),
) -> None:
    """One report across runs, with the paper's figures beside them."""
    from secondthoughts.experiments.report.comparison.compute import COMPARISON, compare, findings

    for sentences in filter(None, findings(compare(runs, out)).values()):
        show("\n".join(sentences) + "\n")
    show(f"The report is {out / COMPARISON}")


@app.command(rich_help_panel=o.REPORT)
def export(run: o.RunFolder) -> None:
    """Print a JSON line per trace, with the token ids that the model read at each cut."""
    for stored in o.open_run(run).traces:
        print(json.dumps(stored.export()))
