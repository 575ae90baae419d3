"""The command `probe`, which runs the stage for the answer, the one for the reading, or both."""

from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.display.terminal import clock, show

app = typer.Typer()


@app.command(rich_help_panel=o.ANALYSE)
def probe(
    run: o.RunFolder,
    target: Annotated[
        str | None,
        typer.Option(help="reading, answer, a COLUMN of labels, or COLUMN=VALUE.", show_default="the first two"),
    ] = None,
    use: Annotated[
        str | None,
        typer.Option(
            help="Apply this saved one, or reading or answer for a packaged one, and fit none.", metavar="FILE"
        ),
    ] = None,
    method: Annotated[str, typer.Option(help="For the answer: ridge, logistic or mean-difference.")] = "ridge",
    full: Annotated[bool, o.flag("--full", "Add transfer tables, and other estimators, targets and sites.")] = False,
) -> None:
    """Fit linear probes for the reading and for the answer, and score them beside their controls."""
    from secondthoughts.activations import UserError
    from secondthoughts.experiments import stages
    from secondthoughts.experiments.stages.probe.section import PROBE
    from secondthoughts.experiments.stages.reading.result import ReadingResult
    from secondthoughts.experiments.stages.reading.section import READING
    from secondthoughts.experiments.stages.targets.section import sentences_on
    from secondthoughts.experiments.statistics import Skipped
    from secondthoughts.probes import ReadingProbe
    from secondthoughts.probes.probe import open_probe

    opened = o.open_run(run)
    if target not in (None, "reading", "answer"):
        if use or full or method != "ridge":
            raise UserError("--use, --full and --method are for the reading and the answer.")
        with clock():
            found = stages.probe_target(opened, str(target))
        show(found.skipped if isinstance(found, Skipped) else "\n".join(sentences_on(str(target), found)))
        return
    if use and not target:
        target = "reading" if isinstance(open_probe(use, opened.manifest.model), ReadingProbe) else "answer"
    if use and full:
        raise UserError("--full is for probes that are fitted here, and not for --use.")
    if target == "reading" and method != "ridge":
        raise UserError("--method is for the answer probe.")
    if target != "reading":
        with clock():
            for_answer = stages.probe(opened, use, method, full=full)
        PROBE.show(opened, for_answer)
    if target != "answer":
        with clock():
            for_reading = stages.probe_reading(opened, use, full=full)
        if target or isinstance(for_reading, ReadingResult) or any(item.pragmatic for item in opened.items):
            READING.show(opened, for_reading)
