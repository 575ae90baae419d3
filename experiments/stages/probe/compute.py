"""`probe`: fit the answer probe or apply a saved one, and score it beside the baselines."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.storage.folder import LENS, move_outdated
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.curves.compute import write_curves
from secondthoughts.experiments.stages.probe import targets
from secondthoughts.experiments.stages.probe.paraphrase import paraphrase_probe
from secondthoughts.experiments.stages.probe.result import HeatMap, HeldOut, ProbeResult
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.stages.probe.sites import cut_sites, trigger_site
from secondthoughts.experiments.stages.probe.transfer import Variations
from secondthoughts.experiments.stages.stage import CLOSED, basis_of
from secondthoughts.experiments.stages.tracks import TRACKS, Tracks, save_tracks
from secondthoughts.experiments.statistics import Result, Skipped
from secondthoughts.probes import Probe, ProbeFit, ReadingProbe, TooFewTraces
from secondthoughts.probes.fitting.baselines import TEXT, baselines, lens_log_odds, logit_lens
from secondthoughts.probes.fitting.probe import check_names
from secondthoughts.probes.fitting.targets import Rows, rows_at_cuts
from secondthoughts.probes.probe import open_probe
from secondthoughts.probes.splits import FOLDS, distinct_thinking, held_out

POSITION_BINS = 8
ONE_MAP = "one map"

FILES = ("probe.h5", *(f"probe-{name}.h5" for name in ("final", "cancelled", "options", "paraphrase")))

AllTracks = dict[str | int, Tracks]
"""As `save_tracks` takes them."""
Tracker = Callable[[Trace], np.ndarray]


def probe(
    run: Run, use: str | Path | None = None, method: str = "ridge", *, full: bool = False
) -> ProbeResult | Skipped:
    """Fits a probe on a run's residuals, or applies the saved one in `use`, and scores it beside the baselines.

    It writes `probe.h5`, unless a saved probe is used, and the `probe` column of `curves.csv`. `method` is `ridge`,
    `logistic` or `mean-difference`. `full` adds other estimators, sites and targets, whose probes it saves too, the
    learning curve and the transfer tables. A fit that is up to date is kept.
    """
    check_names("current", method)
    if run.manifest.is_closed:
        return CLOSED
    basis = basis_of(run, method)
    if not use and (kept := ProbeResult.irreplaceable(run) or ProbeResult.reusable(run, basis, FILES[0], full=full)):
        write_curves(run)
        return kept
    probes: dict[str, Probe] = {}
    result: ProbeResult | Skipped
    try:
        if use:
            tracks, result = _apply(run, use)
        else:
            probes, tracks, result = _fit(run, method, full)
            result = result.but(basis=basis, full=full)
    except TooFewTraces as reason:
        tracks, result = {}, Skipped(skipped=f"No probe was fitted. {reason}")
        if run.layers and not use:
            move_outdated(run.path, FILES)
    ProbeResult.clear(run)
    if probes:
        move_outdated(run.path, [name for name in FILES if name not in probes])
    for name in (TRACKS, "curves.csv", *(FILES if probes else ())):
        (run.path / name).unlink(missing_ok=True)
    for name, fitted in probes.items():
        fitted.save(run.path / name)
    save_tracks(run, tracks)
    write_curves(run)
    return ProbeResult.save(run, result)


def _fit(run: Run, method: str, full: bool) -> tuple[dict[str, Probe], AllTracks, ProbeResult]:
    """Returns the probes by the names of their files, and their tracks and scores. It writes nothing."""
    fit = ProbeFit.of(run, method=method)
    scorer, suited = Scorer(fit.rows), [trace for trace in run.unsteered if fit.probe.suits(trace.item)]
    trackers: dict[str | int, Tracker] = {"probe": fit.track, ONE_MAP: partial(fit.track, sides=False)}
    trackers |= {layer: partial(fit.track, layer=layer) for layer in run.layers}
    tracks, result = _score(run, fit.probe, scorer, suited, trackers)
    result = result.but(
        scores=result.scores | {"shuffled labels": targets.shuffled(run)},
        method=method,
        heat_map=_heat_map(fit.rows, {layer: tracks[layer] for layer in run.layers}),
    )
    others, result = _further(run, fit, scorer, result) if full else ({}, result)
    return {"probe.h5": fit.probe} | others, tracks, result


def _further(run: Run, fit: ProbeFit, scorer: Scorer, result: ProbeResult) -> tuple[dict[str, Probe], ProbeResult]:
    """Returns the probes that only `full` asks for, and the result with their scores."""
    probes: dict[str, Probe] = {}

    def further(name: str, fit_probe: Callable[[Run], tuple[Probe, Result]]) -> Result:
        try:
            probes[f"probe-{name}.h5"], scores = fit_probe(run)
        except TooFewTraces as reason:
            return Skipped(skipped=str(reason))
        return scores

    variations = Variations(fit)
    result = result.but(
        sites=cut_sites(scorer),
        methods=variations.methods(),
        learning_curve=variations.learning_curve(),
        transfer=variations.transfer(),
        final=further("final", targets.final),
        cancelled=further("cancelled", targets.cancelled),
        options=further("options", targets.options),
    )
    if any(item.pragmatic for item in run.items):
        result = result.but(paraphrase=further("paraphrase", partial(paraphrase_probe, scorer=scorer)))
    if any(item.trigger for item in run.items):
        result = result.but(trigger=trigger_site(run, fit.rows.traces))
    return probes, result


def _apply(run: Run, path: str | Path) -> tuple[AllTracks, ProbeResult]:
    saved = open_probe(path, run.manifest.model)
    if isinstance(saved, ReadingProbe):
        raise UserError(f"{path} is a probe for the reading, and not for the answer.")
    reached = [trace for trace in run.unsteered if saved.suits(trace.item)]
    if not (traces := distinct_thinking(reached)):
        raise UserError(f"{path} follows {saved.subject}, which no thinking trace of {run.path} has.")
    # A probe for options reaches both pragmatic and correct answers, which one score must not mix.
    traces = [trace for trace in traces if trace.item.reading == saved.reading] or traces
    # The baselines are never saved, so they may learn from other groups of the `test` split, which may be all there is.
    scorer = Scorer(replace(rows_at_cuts(traces, lambda trace: trace.log_odds), spare_test=False))
    tracks, result = _score(
        run, saved, scorer, reached, {"probe": saved.track, ONE_MAP: replace(saved, sides={}).track}
    )
    return tracks, result.but(used=Path(path).name, target=saved.target, seen=sum(map(saved.origin.saw, traces)))


def _at_cuts(rows: Rows, tracks: Tracks) -> np.ndarray:
    return rows.at(lambda trace, cuts: tracks[trace.id][cuts]).astype(np.float64)


def _follow(
    run: Run, probe: Probe, traces: list[Trace], trackers: Mapping[str | int, Tracker]
) -> dict[str | int, dict[str, np.ndarray]]:
    """Returns each tracker's tracks, and the logit lens's scores if the run has one. Each residual is read once."""
    layers = run.layers or probe.layers
    if (run.path / LENS).exists() and not any(trace.item.is_free for trace in traces):  # those have no rival token
        trackers = {**trackers, LENS: partial(lens_log_odds, lens=run.lens, layers=layers)}
    tracks: dict[str | int, dict[str, np.ndarray]] = {name: {} for name in trackers}
    for trace in traces:
        held = trace.in_memory({*layers, *probe.layers})
        for name, track in trackers.items():
            tracks[name][trace.id] = track(held)
    return tracks


def _score(
    run: Run, probe: Probe, scorer: Scorer, traces: list[Trace], trackers: Mapping[str | int, Tracker]
) -> tuple[AllTracks, ProbeResult]:
    """Returns the tracks of these traces, and the scores on the scorer's rows."""
    rows, followed = scorer.rows, _follow(run, probe, traces, trackers)
    tracks, by_one_map, by_lens = followed["probe"], followed.pop(ONE_MAP), followed.pop(LENS, None)
    estimates, maps = _at_cuts(rows, tracks), [*probe.sides.values(), probe.map]
    result = ProbeResult(
        reading=rows.traces[0].item.reading,
        layer=probe.layer,
        features=list(dict.fromkeys(str(feature) for linear in maps for feature in linear.features)),
        traces=len(rows.traces),
        cuts=len(estimates),
        scores={"probe": scorer.score(estimates)},
        calibration=scorer.calibration(estimates),
    )
    if probe.sides:
        result = result.but(sides=list(probe.sides), one_map=scorer.score(_at_cuts(rows, by_one_map)))
    if len(set(groups_of(rows.traces))) < FOLDS:
        return {**followed}, result
    rivals = baselines(rows)
    if by_lens:
        rivals["logit lens"] = logit_lens(rows, by_lens)
    scores = result.scores | {name: scorer.score(values) for name, values in rivals.items()}
    best = max(rivals, key=lambda name: scores[name].within_r.value)
    result = result.but(
        scores=scores,
        within_r=scores["probe"].within_r,
        adjusted_r=scores["probe"].adjusted_r,
        best_baseline=best,
        baseline_r=scores[best].within_r,
        lead=scorer.lead(estimates, rivals[best]),
        beyond_text=scorer.r(estimates, without=np.column_stack([rivals[name] for name in TEXT])),
    )
    if 0 < (apart := rows.each(held_out)).sum() < len(apart):
        result = result.but(held_out=_held_out(scorer, estimates, rivals, apart))
    text = max(TEXT, key=lambda name: scores[name].within_r.value)
    by_text = {t.id: _carried(t, rows.cuts[i], rivals[text][rows.trace == i]) for i, t in enumerate(rows.traces)}
    return {**followed, "text": by_text}, result


def _held_out(scorer: Scorer, estimates: np.ndarray, rivals: dict[str, np.ndarray], kept: np.ndarray) -> HeldOut:
    scores = {name: scorer.r(values, kept) for name, values in rivals.items()}
    best = max(scores, key=lambda name: scores[name].value)
    return HeldOut(
        traces=len(set(scorer.rows.trace[kept])),
        within_r=scorer.r(estimates, kept),
        adjusted_r=scorer.r(estimates, kept, scorer.usual),
        best_baseline=best,
        baseline_r=scores[best],
        lead=scorer.lead(estimates, rivals[best], kept),
    )


def _carried(trace: Trace, cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns a track in which each cut's value holds until the next."""
    return np.repeat(values, np.diff(cuts, append=trace.thinking_tokens + 1))


def _heat_map(rows: Rows, by_layer: Mapping[int, Tracks]) -> HeatMap:
    """Returns for each layer and stretch of the trace how that layer's probe correlates with the forced answers."""
    relative = rows.positions / rows.each(lambda trace: trace.thinking_tokens)
    bins, actual = np.minimum(relative * POSITION_BINS, POSITION_BINS - 1).astype(int), rows.targets[:, 0]

    def pearson(estimates: np.ndarray, kept: np.ndarray) -> float:
        both = [rows.less_sides(values, kept) for values in (estimates, actual)]
        return float(np.corrcoef(both)[0, 1]) if kept.sum() > 2 and np.ptp(both, axis=1).all() else np.nan

    layers = [_at_cuts(rows, tracks) for tracks in by_layer.values()]
    values = [[pearson(estimates, bins == at) for at in range(POSITION_BINS)] for estimates in layers]
    return HeatMap(layers=list(by_layer), edges=np.linspace(0, 1, POSITION_BINS + 1), r=np.array(values))
