"""R(t): the share of traces whose forced answer takes the reading after t tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.items.sets import is_public
from secondthoughts.experiments.stages.cells import by, by_format, fullest, groups_of, reading_of
from secondthoughts.experiments.statistics.intervals import change, share
from secondthoughts.probes.readout.rule import early_cut

MOST_POSITIONS = 128
RELATIVE = np.linspace(0, 1, 21)


def curves(run: Run, traces: Sequence[Trace] | None = None, *, pooled: bool = False) -> list[dict[str, Any]]:
    """A curve for each family, condition and, unless they are `pooled`, format.

    A finished trace keeps its last value, so no tail is biased.
    """
    if not (traces := fullest(run) if traces is None else traces):
        return []
    longest, step = max(trace.thinking_tokens for trace in traces), run.manifest.recording.cut_every
    step *= longest // (step * MOST_POSITIONS) + 1
    positions, early = np.append(np.arange(0, longest, step), longest), early_cut(traces)
    cells = by(lambda trace: (trace.item.family, ""), traces) if pooled else by_format(traces)
    return [
        {"family": family, "format": form, "condition": condition} | _curve(members, positions, early)
        for (family, form), cell in cells.items()
        for condition, members in by(lambda trace: trace.condition, cell).items()
    ]


def _curve(traces: Sequence[Trace], positions: np.ndarray, early: int) -> dict[str, Any]:
    groups, lengths = groups_of(traces), np.array([trace.thinking_tokens for trace in traces])
    held = np.array([trace.takes_target_at(positions) for trace in traces])
    relative = np.array([t.takes_target_at(np.round(RELATIVE * t.thinking_tokens).astype(int)) for t in traces])
    targets = {trace.item.target for trace in traces}
    start, end = held[:, 0], held[:, -1]
    # The turning point is fixed by the lengths. The curve's own peak would show a rise in any noise.
    at_early = np.array([trace.takes_target_at(np.array([early]))[0] for trace in traces])
    return {
        "reading": reading_of(traces),
        "target": targets.pop() if len(targets) == 1 else None,
        "traces": len(traces),
        "reworded": all(is_public(trace.item) and trace.item.extra["wording"] != "1" for trace in traces),
        "positions": positions,
        "rate": share(held, groups),
        "running": 100 * (lengths[:, None] > positions).mean(axis=0),
        "gained": share(held & ~start[:, None], groups),
        "lost": share(~held & start[:, None], groups),
        "relative_positions": RELATIVE,
        "relative_rate": share(relative, groups),
        "early_cut": early,
        "early": share(at_early, groups),
        "rise": change(100 * (at_early.astype(float) - start), groups),
        "fall": change(100 * (end.astype(float) - at_early), groups),
        "change": change(100 * (end.astype(float) - start), groups),
    }
