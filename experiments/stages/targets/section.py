"""What the probes for a user's own labels found, in sentences and a figure."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, decimal, standing
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.stages.targets.compute import (
    PROBE,
    SHUFFLED,
    STRETCHES,
    TargetScores,
    TargetsResult,
    current_targets,
)
from secondthoughts.experiments.stages.targets.labels import labelled


def measure_of(found: TargetScores) -> str:
    return "r" if found.positive is None else "AUC"


def sentences_on(target: str, found: TargetScores) -> Iterator[str]:
    what = f"`{target}`" if found.positive is None else f"whether `{target.partition('=')[0]}` is {found.positive}"
    rows = count(found.rows, "sentence" if found.of_sentences else "cut")
    does = "tells" if found.scores[PROBE].low > (0 if found.positive is None else 0.5) else "is not shown to tell"
    yield (
        f"A probe {does} {what}, at {measure_of(found)} {decimal(found.scores[PROBE])}, over {rows} of "
        f"{count(found.traces, 'trace')} in item groups that it never saw."
    )
    yield (
        f"The best baseline is {found.best_baseline}, at {decimal(found.scores[found.best_baseline])}. The probe "
        f"{standing(found.lead)}: the difference is {decimal(found.lead, '+.2f')}. "
        f"Shuffled labels give {decimal(found.scores[SHUFFLED])}."
    )
    if first := found.stretches.get(PROBE, {}).get(STRETCHES[0]):
        yield f"Before any thinking it has {decimal(first)}. It is saved as {found.file}."


def findings(run: Run, result: TargetsResult) -> Iterator[str]:
    return (sentence for target, found in result.targets.items() for sentence in sentences_on(target, found))


def lead(run: Run, result: TargetsResult) -> Lead | None:
    if not result.targets:
        return None
    return Lead(
        " ".join(islice(findings(run, result), 2)), "own_targets", 3, _labelled(run, next(iter(result.targets)))
    )


def _labelled(run: Run, target: str) -> Selection:
    return Selection(f"Those with a label for {target}", labelled(run, target).rows.traces)


def own_targets(run: Run, result: TargetsResult) -> Figure | None:
    if not (shown := [each for each in result.targets.items() if each[1].stretches][: style.MOST_PANELS]):
        return None
    figure, panels = style.panels(len(shown))
    for axes, (target, found) in zip(panels, shown, strict=True):
        for (name, scores), colour in zip(found.stretches.items(), (style.INK, style.AMBER), strict=True):
            label = PROBE if name == PROBE else "best baseline"
            style.whiskers(axes, list(map(STRETCHES.index, scores)), list(scores.values()), colour, label)
        traces = _labelled(run, target)
        for stretch, score in found.stretches[PROBE].items():
            style.link(axes, STRETCHES.index(stretch), score.value, traces)
        axes.axhline(0 if found.positive is None else 0.5, color=style.GREY, linewidth=0.8, zorder=0)
        axes.set_xticks(range(len(STRETCHES)), ["before", "1", "2", "3", "4"])
        axes.set(title=style.short(target), xlabel="Quarter of the thinking", ylabel=measure_of(found))
    style.shared_legend(figure)
    return figure


TARGETS = Stage(
    name="targets",
    load=current_targets,
    findings=findings,
    headline=lambda run, result: next(findings(run, result), ""),
    template=Path(__file__).with_suffix(".html"),
    question="probes",
    lead=lead,
    helpers={"measure_of": measure_of},
    figures=[own_targets],
)
