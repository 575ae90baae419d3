"""`probe`: fit a probe or apply a saved one, and score it beside the baselines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.run import LENS
from secondthoughts.activations.storage.outputs import move_outdated
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.outputs import PROBE_FILES, clear_probe
from secondthoughts.experiments.stages.probe import targets
from secondthoughts.experiments.stages.probe.paraphrase import paraphrase_probe
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.stages.probe.sites import cut_sites, trigger_site
from secondthoughts.experiments.stages.probe.transfer import variations
from secondthoughts.experiments.stages.results import CLOSED, Result, irreplaceable_result, save_result
from secondthoughts.experiments.stages.tables import write_tables
from secondthoughts.experiments.stages.tracks import Tracks, save_tracks
from secondthoughts.probes import Probe, ProbeFit, TooFewTraces
from secondthoughts.probes.fitting.baselines import TEXT, baselines, logit_lens
from secondthoughts.probes.probe import check_names
from secondthoughts.probes.splits import FOLDS, distinct_thinking, held_out
from secondthoughts.probes.targets import Rows

POSITION_BINS = 8

Outcome = tuple[dict[str | int, Tracks], Result]


def probe(run: Run, use: str | Path | None = None, method: str = "ridge") -> Result:
    """Writes `probe.h5` and its siblings, unless a saved probe is used, and the `probe` column of `curves.csv`."""
    check_names("current", method)
    if run.manifest.is_closed:
        return CLOSED
    if not use and (kept := irreplaceable_result(run, "probe")):
        write_tables(run)
        return kept
    probes: dict[str, Probe] = {}
    try:
        if use:
            tracks, result = _apply(run, Path(use))
        else:
            probes, (tracks, result) = _fit(run, method)
    except TooFewTraces as reason:
        tracks, result = {}, {"skipped": f"No probe was fitted. {reason}"}
        if run.layers and not use:
            move_outdated(run.path, PROBE_FILES)
    clear_probe(run, fitted=bool(probes))
    for name, fitted in probes.items():
        fitted.save(run.path / name)
    save_tracks(run, tracks)
    write_tables(run)
    return save_result(run, "probe", result)


def _fit(run: Run, method: str) -> tuple[dict[str, Probe], Outcome]:
    """The probes by the names of their files, and their tracks and scores. It writes nothing."""
    fit = ProbeFit.of(run, method=method)
    scorer, suited = Scorer(fit.rows), [trace for trace in run.traces if fit.probe.suits(trace.item)]
    by_layer = {layer: {trace.id: fit.track(trace, layer) for trace in suited} for layer in run.layers}
    tracks, result = _score(run, fit.probe, scorer, {trace.id: fit.track(trace) for trace in suited})
    extras: dict[str, Callable[[], tuple[Probe, Result]]] = {
        "final": partial(targets.final, run),
        "cancelled": partial(targets.cancelled, run),
        "options": partial(targets.options, run),
        "paraphrase": partial(paraphrase_probe, run, scorer),
    }
    if not any(item.pragmatic for item in run.items):
        del extras["paraphrase"]
    result["scores"]["shuffled labels"] = targets.shuffled(run)
    result |= _one_map(fit.probe, scorer, partial(fit.track, sides=False))
    result |= {"method": method, "heat_map": _heat_map(fit.rows, by_layer), "sites": cut_sites(scorer)}
    # The learning curve and the transfer tables count the groups that they learn from.
    fitted = replace(fit, fits={None: fit.fit.without_test()})
    result |= variations(fitted, Scorer(fitted.rows))
    probes = {"probe.h5": fit.probe}
    for name, extra in extras.items():
        with _skipping(result, name):
            probes[f"probe-{name}.h5"], result[name] = extra()
    if any(item.trigger for item in run.items):
        with _skipping(result, "trigger"):
            result["trigger"] = trigger_site(run, fit.rows.traces)
    return probes, (tracks | by_layer, result)


@contextmanager
def _skipping(result: Result, name: str) -> Iterator[None]:
    """Where the traces are too few for one part of the result, give the reason in its place."""
    try:
        yield
    except TooFewTraces as reason:
        result[name] = {"skipped": str(reason)}


def _apply(run: Run, path: Path) -> Outcome:
    saved = Probe.load(path)
    saved.origin.check(run.manifest.model)
    reached = [trace for trace in run.traces if saved.suits(trace.item)]
    if not (traces := distinct_thinking(reached)):
        follows = f"the options {list(saved.options)}" if saved.options else f"the {saved.reading} reading"
        raise UserError(f"{path} follows {follows}, which no thinking trace of {run.path} has.")
    # A probe for options reaches both readings, which one score must not mix.
    traces = [trace for trace in traces if trace.item.reading == saved.reading] or traces
    # The baselines are never saved, so they may learn from other groups of the `test` split, which may be all there is.
    scorer = Scorer(replace(Rows.of(traces, lambda trace: trace.log_odds), spare_test=False))
    tracks, result = _score(run, saved, scorer, {trace.id: saved.track(trace) for trace in reached})
    result |= _one_map(saved, scorer, replace(saved, sides={}).track)
    return tracks, result | {"used": path.name, "target": saved.target, "seen": sum(map(saved.origin.saw, traces))}


def _one_map(probe: Probe, scorer: Scorer, track: Callable[[Trace], np.ndarray]) -> Result:
    if not probe.sides:
        return {}
    estimates = _at_cuts(scorer.rows, {trace.id: track(trace) for trace in scorer.rows.traces})
    return {"sides": list(probe.sides), "one_map": scorer.score(estimates)}


def _at_cuts(rows: Rows, tracks: Tracks) -> np.ndarray:
    return rows.at(lambda trace, cuts: tracks[trace.id][cuts]).astype(np.float64)


def _score(run: Run, probe: Probe, scorer: Scorer, tracks: Tracks) -> Outcome:
    rows = scorer.rows
    estimates = _at_cuts(rows, tracks)
    result: Result = {
        "reading": rows.traces[0].item.reading,
        "layer": probe.layer,
        "features": list(dict.fromkeys(str(f) for one in (*probe.sides.values(), probe.map) for f in one.features)),
        "traces": len(rows.traces),
        "cuts": len(estimates),
        "scores": {"probe": scorer.score(estimates)},
        "calibration": scorer.calibration(estimates),
    }
    if len(set(groups_of(rows.traces))) < FOLDS:
        return {"probe": tracks}, result
    rivals = baselines(rows)
    if (run.path / LENS).exists():
        rivals["logit lens"] = logit_lens(rows, run.lens, run.layers or probe.layers)
    result["scores"] |= {name: scorer.score(values) for name, values in rivals.items()}
    result |= scorer.against(estimates, rivals)
    result["beyond_text"] = scorer.r(estimates, without=np.column_stack([rivals[name] for name in TEXT]))
    if 0 < (apart := rows.each(held_out)).sum() < len(apart):
        result["held_out"] = {"traces": len(set(rows.trace[apart]))} | scorer.against(estimates, rivals, apart)
    text = max(TEXT, key=lambda name: result["scores"][name]["within_r"].value)
    by_text = {t.id: _carried(t, rows.cuts[i], rivals[text][rows.trace == i]) for i, t in enumerate(rows.traces)}
    return {"probe": tracks, "text": by_text}, result


def _carried(trace: Trace, cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.repeat(values, np.diff(cuts, append=trace.thinking_tokens + 1))


def _heat_map(rows: Rows, by_layer: dict[int, dict[str, np.ndarray]]) -> Result:
    """For each layer and stretch of the trace, how its own probe correlates with the forced answers there."""
    relative = rows.positions / rows.each(lambda trace: trace.thinking_tokens)
    bins, actual = np.minimum(relative * POSITION_BINS, POSITION_BINS - 1).astype(int), rows.targets[:, 0]

    def pearson(estimates: np.ndarray, own: np.ndarray) -> float:
        both = [rows.less_sides(values, own) for values in (estimates, actual)]
        return float(np.corrcoef(both)[0, 1]) if own.sum() > 2 and np.ptp(both, axis=1).all() else np.nan

    layers = [_at_cuts(rows, tracks) for tracks in by_layer.values()]
    values = [[pearson(estimates, bins == at) for at in range(POSITION_BINS)] for estimates in layers]
    return {"layers": list(by_layer), "edges": np.linspace(0, 1, POSITION_BINS + 1), "r": values}
