"""The curves, and `curves.csv`."""

from collections.abc import Iterator, Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.items.sets import is_public
from secondthoughts.experiments.stages.cells import by, by_format, checks_among, fullest, groups_of, reading_of
from secondthoughts.experiments.stages.curves.result import Curve, CurvesResult, Pooled
from secondthoughts.experiments.stages.tracks import load_tracks
from secondthoughts.experiments.statistics import Band, change, share, share_band
from secondthoughts.probes.readout.fit import is_implicature
from secondthoughts.probes.readout.rule import early_cut

MOST_POSITIONS = 128
RELATIVE = np.linspace(0, 1, 21)


def curves(run: Run, traces: Sequence[Trace] | None = None, *, pooled: bool = False) -> CurvesResult:
    """Returns a curve for each family, condition and, unless they are `pooled`, format.

    By default the traces are those that think most. A finished one keeps its last value, so that no tail is biased.
    """
    if not (traces := fullest(run) if traces is None else traces):
        return CurvesResult(curves=[])
    longest, step = max(trace.thinking_tokens for trace in traces), run.manifest.recording.cut_every
    step *= longest // (step * MOST_POSITIONS) + 1
    positions, early = np.append(np.arange(0, longest, step), longest), early_cut(traces)
    cells = by(lambda trace: (trace.item.family, ""), traces) if pooled else by_format(traces)
    found = [
        _curve(members, form, positions, early)
        for (_, form), cell in cells.items()
        for members in by(lambda trace: trace.condition, cell).values()
    ]
    return CurvesResult(curves=found, pooled=_pooled(main_traces(traces), positions)).rounded()


def main_traces(traces: Sequence[Trace]) -> list[Trace]:
    """Returns the plain traces and, if any is of an implicature, only those. A public set counts in its usual way."""
    checks = checks_among(traces)
    plain = [trace for trace in traces if trace.condition == PLAIN and trace.id not in checks]
    return [trace for trace in plain if is_implicature(trace.item)] or plain


def _pooled(traces: Sequence[Trace], positions: np.ndarray) -> Pooled | None:
    def rate(members: Sequence[Trace]) -> Band:
        return share_band(np.array([trace.takes_target_at(positions) for trace in members]), groups_of(members))

    if not traces:
        return None
    before, after = np.array([trace.takes_target_at(trace.cuts[[0, -1]]) for trace in traces], float).T
    groups, sides = groups_of(traces), by(lambda trace: trace.item.pragmatic or "", traces)
    return Pooled(
        reading=reading_of(traces),
        traces=len(traces),
        before=share(before, groups),
        after=share(after, groups),
        change=change(100 * (after - before), groups),
        positions=positions,
        rate=rate(traces),
        sides={option: rate(members) for option, members in sides.items()} if len(sides) == 2 else {},
    )


def _curve(traces: Sequence[Trace], form: str, positions: np.ndarray, early: int) -> Curve:
    groups, lengths = groups_of(traces), np.array([trace.thinking_tokens for trace in traces])
    held = np.array([trace.takes_target_at(positions) for trace in traces])
    relative = np.array([t.takes_target_at(np.round(RELATIVE * t.thinking_tokens).astype(int)) for t in traces])
    targets = {trace.item.target for trace in traces}
    start, end = held[:, 0], held[:, -1]
    # The turning point is fixed by the lengths. The curve's own peak would show a rise in any noise.
    at_early = np.array([trace.takes_target_at(np.array([early]))[0] for trace in traces])
    return Curve(
        family=traces[0].item.family,
        format=form,
        condition=traces[0].condition,
        reading=reading_of(traces),
        target=targets.pop() if len(targets) == 1 else None,
        traces=len(traces),
        reworded=all(is_public(trace.item) and trace.item.extra["wording"] != "1" for trace in traces),
        positions=positions,
        rate=share_band(held, groups),
        running=100 * (lengths[:, None] > positions).mean(axis=0),
        gained=share_band(held & ~start[:, None], groups),
        lost=share_band(~held & start[:, None], groups),
        relative_positions=RELATIVE,
        relative_rate=share_band(relative, groups),
        early_cut=early,
        early=share(at_early, groups),
        rise=change(100 * (at_early.astype(float) - start), groups),
        fall=change(100 * (end.astype(float) - at_early), groups),
        change=change(100 * (end.astype(float) - start), groups),
    )


def write_curves(run: Run) -> None:
    """Writes `curves.csv`, with the answer probe's estimates if `probe` has been run."""
    tracks = load_tracks(run)

    def rows(trace: Trace) -> Iterator[tuple[Trace, list[object]]]:
        for cut, log_odds, mass, answer in zip(
            trace.cuts, trace.log_odds, trace.option_mass, trace.forced_answers, strict=True
        ):
            estimate = [tracks[trace.id][cut] if trace.id in tracks else None] if tracks else []
            yield trace, [cut, log_odds, mass, *estimate, answer]

    measured = [] if run.manifest.is_closed else [trace for trace in run.traces if not trace.item.is_open]
    columns = ["cut", "log_odds", "option_mass", *(["probe"] if tracks else []), "forced_answer"]
    write_trace_table(run, "curves.csv", columns, (row for trace in measured for row in rows(trace)))
