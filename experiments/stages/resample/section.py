"""What the rollouts show, in sentences and a figure."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, decimal, direction, points
from secondthoughts.experiments.stages.cells import reading_of
from secondthoughts.experiments.stages.resample.result import ResampleResult, SentenceScore
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.statistics import Estimate

QUOTED = 3
WILL_DO = 0.7
"""A cheap measure stands in for rollouts if its correlation with importance is surely at least this."""


def _clear(result: ResampleResult) -> list[tuple[str, SentenceScore, Estimate]]:
    """Returns the sentences whose interval excludes 0, with the surest first."""
    scored = [(id_, s, s.importance) for id_, scores in result.traces.items() for s in scores if s.importance]
    return sorted((row for row in scored if direction(row[2])), key=lambda row: -max(row[2].low, -row[2].high))


def headline(run: Run, result: ResampleResult) -> str:
    sentences = sum(map(len, result.traces.values()))
    return f"In {count(len(result.traces), 'resampled trace')}, {len(_clear(result))} of {sentences} sentences matter."


def lead(run: Run, result: ResampleResult) -> Lead:
    text = f"{headline(run, result).removesuffix('.')} clearly for the answer, by {result.rollouts:,} rollouts in all."
    traces = [trace for trace in run.traces if trace.id in result.traces]
    return Lead(text, "outcomes", 1, Selection("Those that were resampled", traces))


def findings(run: Run, result: ResampleResult) -> Iterator[str]:
    yield (
        f"{headline(run, result)} Their intervals exclude 0, which chance alone gives to up to one in twenty. That "
        f"took {result.rollouts:,} rollouts and {result.tokens:,} tokens, under a budget of {result.budget:,}."
    )
    traces = {trace.id: trace for trace in run.traces}
    for id_, score, importance in _clear(result)[:QUOTED]:
        text = style.short(" ".join("".join(traces[id_].tokens[score.start : score.end]).split()), 160)
        yield f'In {id_}, "{text}" moves {traces[id_].item.reading} answers by {points(importance)}.'
    cheap = {"the forced answer": result.answer_agreement, "the reading": result.reading_agreement}
    for name, agreement in cheap.items():
        if agreement:
            verdict = "will do" if direction(agreement) > 0 and agreement.low >= WILL_DO else "is not shown to do"
            yield f"The jump in {name} follows importance at r = {decimal(agreement)}, so it {verdict} in its place."
    yield (
        f"Two halves of the rollouts agree on importance at r = {decimal(result.reliability)}. The lower that is, the "
        "more noise holds those correlations down, and a higher --budget helps."
    )


def outcomes(run: Run, result: ResampleResult) -> Figure:
    shown = [trace for trace in run.traces if trace.id in result.traces][: style.MOST_PANELS]
    figure, grid = style.panels(len(shown), height=1.7)
    for axes, trace in zip(grid, shown, strict=True):
        scores = result.traces[trace.id]
        curve = style.as_band([score.outcome for score in scores])
        style.band(axes, [score.start for score in scores], curve, style.INK, "rollouts", marker="o")
        axes.plot(
            trace.cuts, 100 * expit(trace.log_odds), "--", color=style.AMBER, linewidth=1.2, label="forced answer"
        )
        style.link(axes, scores[-1].start, curve.value[-1], Selection(trace.id, [trace]))
        for score in scores:
            if direction(score.importance):
                axes.axvspan(score.start, score.end, color=style.colour_of(score.importance), alpha=0.25, linewidth=0)
        axes.set_title(style.short(trace.item.id, 40), fontsize="small")
        axes.set_yticks(np.arange(0, 101, 50))
    figure.supxlabel("Thinking tokens kept", fontsize="medium")
    figure.supylabel(f"{reading_of(shown).capitalize()} answers (%)", fontsize="medium")
    style.shared_legend(figure)
    return figure


RESAMPLE = Stage(
    name="resample",
    load=ResampleResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="cause",
    lead=lead,
    figures=[outcomes],
)
