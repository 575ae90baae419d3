"""`probe`: fit a probe or apply a saved one, and score it beside the baselines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.experiments.intervals import bootstrap, correlation, correlation_rows
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.results import Result, Tracks, drop_result, save_result, save_tracks
from secondthoughts.experiments.stages.tables import write_tables
from secondthoughts.probes import Probe, ProbeFit, TooFewTraces
from secondthoughts.probes.baselines import baselines
from secondthoughts.probes.splits import FOLDS, distinct_thinking

POSITION_BINS = 8


def probe(run: Run, use: str | Path | None = None) -> Result:
    """Writes `probe.h5`, unless a saved probe is used, and the `probe` column of `curves.csv`."""
    tracks: Tracks = {}
    by_layer: dict[int, Tracks] = {}
    try:
        tracks, by_layer, result = _apply(run, Path(use)) if use else _fit(run)
    except TooFewTraces as reason:
        result = {"skipped": f"No probe was fitted. {reason}"}
    drop_result(run, "locate")  # it compared forced answers with the last probe
    save_tracks(run, tracks, by_layer)
    write_tables(run)
    return save_result(run, "probe", result)


def _fit(run: Run) -> tuple[Tracks, dict[int, Tracks], Result]:
    fit = ProbeFit.of(run)
    traces = distinct_thinking(_within_reach(run, fit.probe))
    fit.probe.save(run.path / "probe.h5")
    reached = _within_reach(run, fit.probe)
    by_layer: dict[int, Tracks] = {layer: {t.id: fit.track(t, layer) for t in reached} for layer in run.layers}
    tracks = {trace.id: by_layer[fit.fit.without(trace.item.group).layer][trace.id] for trace in reached}
    layers = {layer: search.out_of_fold[:, 0] for layer, search in fit.fit.by_layer.items()}
    return tracks, by_layer, _score(fit.probe, traces, tracks) | {"heat_map": _heat_map(traces, layers)}


def _apply(run: Run, path: Path) -> tuple[Tracks, dict[int, Tracks], Result]:
    saved = Probe.load(path)
    traces = distinct_thinking(_within_reach(run, saved))
    saved.origin.check(run.manifest.model)
    if not traces:
        raise UserError(f"{path} follows the {saved.reading} reading, and no thinking trace of {run.path} has one.")
    tracks = {trace.id: saved.track(trace) for trace in _within_reach(run, saved)}
    return tracks, {}, _score(saved, traces, tracks) | {"used": path.name, "seen": sum(map(saved.origin.saw, traces))}


def _within_reach(run: Run, probe: Probe) -> list[Trace]:
    return [trace for trace in run.traces if trace.item.reading == probe.reading]


def _score(probe: Probe, traces: Sequence[Trace], tracks: Tracks) -> Result:
    estimates = {"probe": np.concatenate([tracks[trace.id][trace.cuts] for trace in traces])}
    if len(set(groups_of(traces))) >= FOLDS:
        estimates |= baselines(traces)
    targets = np.concatenate([trace.log_odds for trace in traces])
    counts = [len(trace.cuts) for trace in traces]
    groups = np.repeat(groups_of(traces), counts).tolist()

    def within(values: np.ndarray) -> np.ndarray:
        return values - np.repeat(np.add.reduceat(values, np.cumsum([0, *counts[:-1]])) / counts, counts)

    # Pooled scores mostly tell which item a row is from. Removing each trace's mean leaves the change along it.
    rows = {name: correlation_rows(within(values), within(targets)) for name, values in estimates.items()}
    both_classes = 0 < (targets > 0).sum() < len(targets)
    scores: dict[str, dict[str, Any]] = {
        name: {
            "within_r": bootstrap(rows[name], groups, correlation),
            "pooled_auc": roc_auc_score(targets > 0, values) if both_classes else None,
        }
        for name, values in estimates.items()
    }
    result: Result = {"reading": probe.reading, "layer": probe.layer, "half_life": probe.map.half_life}
    result |= {"traces": len(traces), "cuts": len(targets)}
    if rivals := [name for name in scores if name != "probe"]:
        best = max(rivals, key=lambda name: scores[name]["within_r"].value)
        paired = np.hstack([rows["probe"], rows[best]])
        lead = bootstrap(paired, groups, lambda sums: correlation(sums[..., :3]) - correlation(sums[..., 3:]))
        return result | {"scores": scores, "best_baseline": best, "lead": lead}
    return result | {"scores": scores}


def _heat_map(traces: Sequence[Trace], layers: dict[int, np.ndarray]) -> dict[str, Any]:
    """For each layer and stretch of the trace, how its own probe correlates with the forced answers there."""
    targets = np.concatenate([trace.log_odds for trace in traces])
    relative = np.concatenate([trace.cuts / trace.thinking_tokens for trace in traces])
    bins = np.minimum(relative * POSITION_BINS, POSITION_BINS - 1).astype(int)

    def pearson(estimates: np.ndarray, actual: np.ndarray) -> float:
        varies = len(actual) > 2 and np.ptp(actual) > 0 and np.ptp(estimates) > 0
        return float(np.corrcoef(estimates, actual)[0, 1]) if varies else np.nan

    values = [[pearson(own[bins == at], targets[bins == at]) for at in range(POSITION_BINS)] for own in layers.values()]
    return {"layers": list(layers), "edges": np.linspace(0, 1, POSITION_BINS + 1), "r": values}
