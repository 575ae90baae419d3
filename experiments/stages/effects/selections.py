"""The traces behind each effect."""

from collections.abc import Callable

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import dose_name
from secondthoughts.experiments.stages.cells import by, by_format, checks_among
from secondthoughts.experiments.stages.effects.result import DoseEffect


def paired_in(run: Run) -> Callable[[DoseEffect], Selection]:
    """Returns a function that gives a row's traces at both of its doses, of the items that have both."""
    checks, formats = checks_among(run.traces), by_format(run.traces)
    families = by(lambda trace: trace.item.family, run.traces)

    def paired(row: DoseEffect) -> Selection:
        cell = formats[row.family, row.format] if row.format else families[row.family]
        counted = [trace for trace in cell if row.format or trace.id not in checks]
        before = _at(counted, row.baseline, row.condition) or _at(cell, row.baseline, PLAIN)
        after = _at(counted, row.dose, row.condition)
        both = {trace.item.id for trace in before} & {trace.item.id for trace in after}
        name = f"{row.name}, with {dose_name(row.baseline)} and with {dose_name(row.dose)}"
        return Selection(name, [trace for trace in (*after, *before) if trace.item.id in both])

    return paired


def _at(traces: list[Trace], dose: str, condition: str) -> list[Trace]:
    return [trace for trace in traces if (trace.dose, trace.condition) == (dose, condition)]
