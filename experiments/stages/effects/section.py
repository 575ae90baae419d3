"""The effects in sentences and figures."""

import math
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from secondthoughts.activations import Dose, Run
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.phrases import (
    count,
    direction,
    dose_name,
    left_out,
    number,
    plainness,
    points,
    verdict,
)
from secondthoughts.experiments.stages.cells import reading_of
from secondthoughts.experiments.stages.effects import compute
from secondthoughts.experiments.stages.effects.answers import top_of
from secondthoughts.experiments.stages.effects.result import DoseEffect, EffectsResult
from secondthoughts.experiments.stages.effects.selections import paired_in
from secondthoughts.experiments.stages.effects.tables import write_tables
from secondthoughts.experiments.stages.stage import Lead, Stage

MOST_SENTENCES, MOST_IN_HEADLINE = 12, 4
ONE_DOSE = "The run has one dose, and an effect takes two. `secondthoughts trace --doses off,natural` makes them."


def leading(run: Run, result: EffectsResult) -> list[DoseEffect]:
    """Returns all rows if they are few, and else one for each family. The tables hold the rest."""
    return result.effects if len(result.effects) <= MOST_SENTENCES else _at_top(run, result) or result.effects


def _at_top(run: Run, result: EffectsResult) -> list[DoseEffect]:
    """Returns each family's plain row at the top dose, or else at its fullest."""
    plain, top = [row for row in result.effects if row.condition == PLAIN], top_of(run)
    chosen = {row.family: row for row in plain}
    chosen |= {row.family: row for row in plain if not Dose(row.dose).is_readout}
    chosen |= {row.family: row for row in plain if row.dose == top}
    return list(chosen.values())


def _main_rows(run: Run, result: EffectsResult) -> list[DoseEffect]:
    return [row for row in _at_top(run, result) or result.effects if row.counted.items]


def headline(run: Run, result: EffectsResult) -> str:
    if not (rows := _main_rows(run, result)):
        return "No item has an answer at two doses." if result.effects else ONE_DOSE
    each = [f"{row.name} {points(row.counted.effect, '')}" for row in rows[:MOST_IN_HEADLINE]]
    more = [f"and {len(rows) - len(each)} more"] if len(rows) > len(each) else []
    return f"Change in {reading_of(run.traces)} answers with thinking, in points: {'; '.join(each + more)}."


def lead(run: Run, result: EffectsResult) -> Lead:
    if not (rows := _main_rows(run, result)):
        return Lead(headline(run, result), weight=0)
    row = max(rows, key=lambda row: plainness(row.counted.effect))
    clear = sum(bool(direction(other.counted.effect)) for other in rows)
    among = f" The change is clear in {clear} of {len(rows)} comparisons, and plainest here." if rows[1:] else ""
    return Lead(f"On “{row.name}”, {next(_effect(row))}{among}", "effects", 3, paired_in(run)(row))


def findings(run: Run, result: EffectsResult) -> list[str]:
    return [f"{row.name}: {' '.join(_effect(row))}" for row in leading(run, result)] or [ONE_DOSE]


def _effect(row: DoseEffect) -> Iterator[str]:
    paired, effect, before, after = row.counted, row.counted.effect, dose_name(row.baseline), dose_name(row.dose)
    if not effect.traces:
        yield f"no item has been traced with both {before} and {after}."
    elif not paired.items:
        yield f"no item has an answer with both {before} and {after} ({left_out(effect)})."
    elif math.isnan(effect.value):
        yield (
            f"{effect.left_out} of {effect.traces} traces have no answer, and the rest give no fair figure. Whatever "
            f"they might have answered, the change in {row.reading} answers from {before} to {after} is "
            f"{points(effect, noted=False)}, {verdict(effect)}."
        )
    else:
        yield (
            f"{number(paired.before.value)}% of {row.measure} answers are {row.reading} with {before} and "
            f"{number(paired.after.value)}% with {after}: {points(effect, noted=False)} over "
            f"{count(paired.items, 'item')}, {verdict(effect)}."
        )
        yield from _caveats(row)


def _caveats(row: DoseEffect) -> Iterator[str]:
    effect, written = row.counted.effect, row.written.effect
    if row.counted.seed_sd is not None:
        yield f"Over seeds its standard deviation is {number(row.counted.seed_sd, '.1f')}."
    if row.measure == "forced":
        yield (
            f"Forced answers count here, since {written.left_out} of {written.traces} traces have no written one, "
            "which could change the result."
        )
    if effect.left_out:
        doubt = ", so the interval covers whatever they might have answered" if effect.widened else ""
        yield f"That leaves out {effect.left_out} of {effect.traces} traces, for want of an answer{doubt}."
    if row.measure == "written" and row.forced.items > row.written.items:
        yield f"Forced answers, which {row.forced.items} items have, give {points(row.forced.effect)}."
    if row.checks:
        yield f"The set's {count(row.checks, 'item')} in other formats or wordings stand apart."


def effects(run: Run, result: EffectsResult) -> Figure | None:
    if not (rows := [row for row in leading(run, result) if row.counted.items]):
        return None
    several_doses = len({row.dose for row in rows}) > 1
    names = [
        style.effect_label(f"{row.name}, {row.dose}" if several_doses else row.name, row.counted.effect, row.measure)
        for row in rows
    ]
    label = f"Change in {reading_of(run.traces)} answers against dose {rows[0].baseline} (points)"
    return _linked(run, names, rows, label)


def formats(run: Run, result: EffectsResult) -> Figure | None:
    """Draws the families that were put in more than one way."""
    top, families = top_of(run), dict[str, list[DoseEffect]]()
    for row in result.effects_by_format:
        if (row.condition, row.dose) == (PLAIN, top):
            families.setdefault(row.family.removesuffix("-unsaid"), []).append(row)
    rows = [row for ways in families.values() if len(ways) > 1 for row in ways if row.counted.items]
    names = [style.effect_label(row.name, row.counted.effect, row.measure, row.counted.items) for row in rows]
    label = f"Change in {reading_of(run.traces)} answers with {dose_name(top)} (points)"
    return _linked(run, names, rows, label)


def _linked(run: Run, names: list[str], rows: list[DoseEffect], label: str) -> Figure | None:
    estimates = [row.counted.effect for row in rows]
    if figure := style.changes(names, estimates, label):
        style.link_rows(figure.axes[0], estimates, map(paired_in(run), rows))
    return figure


EFFECTS = Stage(
    name="effects",
    load=compute.effects,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    lead=lead,
    helpers={"paired_in": paired_in},
    figures=(effects, formats),
    write_tables=write_tables,
)
