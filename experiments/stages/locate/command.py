"""The command `locate`."""

import typer

from secondthoughts.experiments import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.ANALYSE)
def locate(run: o.RunFolder) -> None:
    """Find where each trace's reading turns, and where its answer changes."""
    from secondthoughts.experiments.stages.locate.compute import locate
    from secondthoughts.experiments.stages.locate.section import LOCATE

    opened = o.open_run(run)
    LOCATE.show(opened, locate(opened))
