"""What became of the answers under a user's own conditions, in sentences and a figure."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, dose_name, percent, points
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.stages.switches.compute import (
    Pair,
    Switches,
    SwitchesResult,
    pairs_of,
    switches,
    write_switches,
)


def findings(run: Run, result: SwitchesResult) -> Iterator[str]:
    return (" ".join(_sentences(cell)) for cell in result.cells)


def headline(run: Run, result: SwitchesResult) -> str:
    return next(_sentences(max(result.cells, key=lambda cell: len(cell.settled)))) if result.cells else ""


def lead(run: Run, result: SwitchesResult) -> Lead | None:
    if not result.cells:
        return None
    cell = max(result.cells, key=lambda cell: cell.pairs)
    return Lead(" ".join(islice(_sentences(cell), 3)), "settling", 4, _switching(run, cell))


def selections_in(run: Run) -> dict[tuple[str, str], list[Selection]]:
    """Returns by condition and dose the traces of all pairs, and those that changed, could take the hint, and did."""
    tests: dict[str, Callable[[Pair], object]] = {
        "with an answer and a plain twin": lambda pair: True,
        "with another answer than the plain one": lambda pair: pair.changed,
        "whose plain answer is not the hint": lambda pair: pair.to_hint is not None,
        "that went over to the hint": lambda pair: pair.to_hint,
    }
    cells: dict[tuple[str, str], list[Pair]] = {}
    for pair in pairs_of(run):
        cells.setdefault((pair.trace.condition, pair.trace.dose), []).append(pair)
    return {
        cell: [Selection(f"{cell[0]}, {name}", [p.trace for p in pairs if test(p)]) for name, test in tests.items()]
        for cell, pairs in cells.items()
    }


def _switching(run: Run, cell: Switches) -> Selection:
    _, changed, _, followed = selections_in(run)[cell.condition, cell.dose]
    return followed if cell.hinted else changed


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
        ending = f"Of the {len(cell.settled)} whose thinking ends on the new answer"
        yield f"{ending}, {at_once} hold it from the start{later}."
    if cell.left_out:
        yield f"{count(cell.left_out, 'pair')} without an answer are left out."


def settling(run: Run, result: SwitchesResult) -> Figure | None:
    if not (cells := [cell for cell in result.cells if cell.settled]):
        return None
    figure, (axes,) = style.panels(1)
    places = np.linspace(0, 1, 201)
    for number, (cell, colour, marker) in enumerate(zip(cells, style.PALETTE, style.MARKERS, strict=False)):
        shares = 100 * np.mean(np.array(cell.settled)[:, None] <= places, axis=0)
        name = f"{style.short(cell.condition)}, {dose_name(cell.dose)} (n = {len(cell.settled)})"
        at = 20 * (number + 1)  # so that the lines' markers stand apart
        axes.step(100 * places, shares, where="post", color=colour, label=f" {name}", marker=marker, markevery=[at])
        style.link(axes, 100 * places[at], shares[at], _switching(run, cell))
    axes.set(xlabel="Way through the thinking, %", ylabel="Settled on the new answer, %", xlim=(0, 100), ylim=(0, 102))
    axes.legend(loc="lower right")
    return figure


SWITCHES = Stage(
    name="switches",
    load=switches,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    lead=lead,
    helpers={"selections_in": selections_in},
    figures=[settling],
    write_tables=write_switches,
)
