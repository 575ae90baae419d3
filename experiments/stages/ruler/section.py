"""What `ruler` found, in sentences."""

from collections.abc import Iterator
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.experiments.display.phrases import count, decimal, percent
from secondthoughts.experiments.stages.ruler.compute import agreement
from secondthoughts.experiments.stages.ruler.result import RulerResult
from secondthoughts.experiments.stages.stage import Stage


def headline(run: Run, result: RulerResult) -> str:
    worst = min(result.cues, key=lambda row: row.same.value)
    return f"Under the cue that differs most, the forced answer is the same at {percent(worst.same)} of cuts."


def findings(run: Run, result: RulerResult) -> Iterator[str]:
    for row in result.cues:
        yield (
            f"With {row.cue}, the forced answer is the same at {percent(row.same)} of {count(row.cuts, 'cut')} in "
            f"{count(result.traces, 'trace')}, and the log-odds correlate at {decimal(row.r)}. The options hold a "
            f"median of {row.median_option_mass:.0%} of the probability."
        )
    yield f"The two orders agree with each other at {percent(result.orders)} of those cuts."
    if result.continuations:
        whole, *stretches = result.continuations
        parts = ", ".join(f"{percent(part.same)} of {part.count} from {part.start}" for part in stretches)
        yield (
            f"Of {count(whole.count, 'free continuation')}, {percent(whole.same)} end in the answer that was forced "
            f"where they set out: {parts} in the trace."
        )


RULER = Stage(
    name="ruler",
    load=agreement,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="checks",
)
