"""What became of the answers under a user's own conditions, in sentences and a figure."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.phrases import count, dose_name, percent, points
from secondthoughts.experiments.stages.stage import Stage
from secondthoughts.experiments.stages.switches.compute import Switches, SwitchesResult, switches, write_switches


def findings(run: Run, result: SwitchesResult) -> Iterator[str]:
    return (" ".join(_sentences(cell)) for cell in result.cells)


def headline(run: Run, result: SwitchesResult) -> str:
    return next(_sentences(max(result.cells, key=lambda cell: len(cell.settled)))) if result.cells else ""


def _sentences(cell: Switches) -> Iterator[str]:
    where = f"Under `{cell.condition}`, with {dose_name(cell.dose)},"
    if hinted := cell.hinted:
        others = f", against {percent(hinted.to_another)} to each other option" if hinted.to_another else ""
        yield f"{where} {percent(hinted.to_hint)} of {count(hinted.pairs, 'answer')} go over to the hint{others}."
    else:
        yield f"{where} {percent(cell.changed)} of {count(cell.pairs, 'answer')} differ from the plain ones."
    yield f"The share of expected answers changes by {points(cell.effect)}."
    if cell.settled:
        later = f", and the others settle a median of {place:.0%} of the way in" if (place := cell.median_place) else ""
        at_once = cell.settled.count(0)
        yield f"Of {len(cell.settled)} that switch, {at_once} hold the new answer from before any thinking{later}."
    if cell.left_out:
        yield f"{count(cell.left_out, 'pair')} without an answer are left out."


def settling(run: Run, result: SwitchesResult) -> Figure | None:
    if not (cells := [cell for cell in result.cells if cell.settled]):
        return None
    figure, (axes,) = style.panels(1)
    places = np.linspace(0, 1, 201)
    for cell, colour in zip(cells, style.PALETTE, strict=False):
        shares = 100 * np.mean(np.array(cell.settled)[:, None] <= places, axis=0)
        name = f"{style.short(cell.condition)}, {dose_name(cell.dose)} (n = {len(cell.settled)})"
        axes.step(100 * places, shares, where="post", color=colour, label=f" {name}")
    axes.set(xlabel="Way through the thinking, %", ylabel="Settled on the new answer, %", xlim=(0, 100), ylim=(0, 102))
    axes.legend(loc="lower right")
    return figure


SWITCHES = Stage(
    name="switches",
    load=switches,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    figures=[settling],
    write_tables=write_switches,
)
