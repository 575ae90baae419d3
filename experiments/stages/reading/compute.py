"""`probe --target reading`: fit a reading probe or apply a saved one, and score it beside its controls."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.digests import file_digest
from secondthoughts.activations.storage.folder import move_outdated
from secondthoughts.experiments.stages.label.compute import labels_hash, labels_of, write_sentences
from secondthoughts.experiments.stages.label.courses import courses_under
from secondthoughts.experiments.stages.reading import controls
from secondthoughts.experiments.stages.reading.result import ReadingResult, Scores
from secondthoughts.experiments.stages.reading.scores import ALL, PROBE, TEXT, at_rows, scopes, score
from secondthoughts.experiments.stages.reading.text import text_reading
from secondthoughts.experiments.stages.reading.unspoken import unspoken
from secondthoughts.experiments.stages.stage import CLOSED, basis_of
from secondthoughts.experiments.stages.tracks import TRACKS, Readings, load_readings, load_tracks, save_readings
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.probes import ProbeFit, Reading, ReadingProbe, TooFewTraces
from secondthoughts.probes.fitting.reading import Sentences, fit_reading, sentence_rows
from secondthoughts.probes.probe import open_probe
from secondthoughts.probes.splits import distinct_thinking

FILE = "probe-reading.h5"
NO_LABELS = "No trace has labelled sentences. `secondthoughts label` takes labels with --from or --rater."

Stated = Mapping[Trace, np.ndarray]
"""What each sentence of some traces states."""


def probe_reading(run: Run, use: str | Path | None = None, *, full: bool = False) -> ReadingResult | Skipped:
    """Fits a reading probe on the labelled sentences, or applies a saved one, and scores it beside its controls.

    `use` is a file, or `reading` for the packaged probe. Without it this writes `probe-reading.h5`. Either way it
    adds the column `reading` to `sentences.csv`. `full` adds the transfer to held-out formats and words, each layer
    alone, and the starting reading. A fit that is up to date is kept.
    """
    if run.manifest.is_closed:
        return CLOSED
    labels, answer_tracks = labels_of(run), run.path / TRACKS
    basis = basis_of(run, labels_hash(run), answer_tracks.exists() and file_digest(answer_tracks))
    if not use and (kept := ReadingResult.irreplaceable(run) or ReadingResult.reusable(run, basis, FILE, full=full)):
        write_sentences(run, labels)
        return kept
    courses = courses_under(labels, run, run.traces)
    stated = {t: courses[t.id].stated for t in distinct_thinking(run.traces) if t.id in courses}
    followed = [trace for trace in run.unsteered if trace.sentences and (trace.item.pragmatic or trace.id in courses)]
    probe, readings = None, dict[str, Readings]()
    result: ReadingResult | Skipped
    try:
        if use:
            readings, result = _apply(run, use, stated, followed)
        else:
            probe, readings, result = _fit(run, stated, followed, full)
            result = result.but(basis=basis, full=full)
        result = result.but(labellers=sorted({label.by for label in labels.values()}))
    except TooFewTraces as reason:
        result = Skipped(skipped=f"No reading probe was fitted. {reason}")
        if run.layers:
            move_outdated(run.path, [FILE])
    if readings or load_readings(run):  # or else nothing changes for the later stages
        ReadingResult.clear(run)
        if probe:
            probe.save(run.path / FILE)
        save_readings(run, readings)
        write_sentences(run, labels)
    return ReadingResult.save(run, result)


def _fit(
    run: Run, stated: Stated, followed: list[Trace], full: bool
) -> tuple[ReadingProbe, dict[str, Readings], ReadingResult]:
    if not stated:
        raise TooFewTraces(NO_LABELS)
    fit, rows = fit_reading(run, stated), sentence_rows(stated)
    readings, scores = _score(run, rows, {trace.id: fit.read(trace) for trace in followed})
    statements = rows.only((rows.stated != 0) & rows.each(set(scopes(rows.traces)[ALL]).__contains__))
    result = ReadingResult(
        layers=fit.probe.layers, scores=scores, shuffled=controls.shuffle(statements, fit.probe.layers)
    )
    if full:
        sweep, directions = controls.sweep(statements, run.layers)
        transfer, start = controls.transfer(statements, fit.probe.layers), unspoken(run, fit.probe.layers, directions)
        result = result.but(transfer=transfer, sweep=sweep, unspoken=start)
    return fit.probe, readings, result


def _apply(
    run: Run, use: str | Path, stated: Stated, followed: list[Trace]
) -> tuple[dict[str, Readings], ReadingResult]:
    probe = open_probe(use, run.manifest.model)
    if not isinstance(probe, ReadingProbe):
        raise UserError(f"{use} is a probe for the answer, and not for the reading.")
    if not followed:
        raise UserError(f"{run.path} has no thinking about an item with a `pragmatic` option, and none with labels.")
    by_probe = {trace.id: probe.read(trace) for trace in followed}
    result = ReadingResult(layers=probe.layers, scores={}, used=Path(use).name, seen=sum(map(probe.origin.saw, stated)))
    if not stated:
        return {PROBE: by_probe}, result
    # The text baseline is never saved, so it may learn from other groups of the `test` split.
    readings, scores = _score(run, replace(sentence_rows(stated), spare_test=False), by_probe)
    return readings, result.but(scores=scores)


def _score(run: Run, rows: Sentences, by_probe: Readings) -> tuple[dict[str, Readings], dict[str, Scores]]:
    """Returns the readings of the probe and of the text, as they are stored, and the scores on the rows."""
    readings = {PROBE: by_probe}
    scored = {PROBE: at_rows(rows, by_probe)}
    with suppress(TooFewTraces):
        scored[TEXT] = text_reading(rows)
        parts = zip(rows.traces, rows.cuts, rows.by_trace(np.column_stack(scored[TEXT])), strict=True)
        readings[TEXT] = {trace.id: _at_every_token(cuts, values) for trace, cuts, values in parts}
    return readings, score(rows, scored, _answer_probe(run, rows))


def _at_every_token(ends: np.ndarray, values: np.ndarray) -> Reading:
    """Returns a reading in which each sentence's values hold from its end to the next one's."""
    return Reading(*np.repeat(np.vstack([np.zeros(3), values]), np.diff([0, *ends, ends[-1] + 1]), axis=0).T)


def _answer_probe(run: Run, rows: Sentences) -> np.ndarray | None:
    """Returns the answer probe's estimates at the rows. It is fitted here unless the run has them."""
    if not (tracks := load_tracks(run)):
        with suppress(TooFewTraces):
            fit = ProbeFit.of(run)
            tracks = {trace.id: fit.track(trace) for trace in rows.traces if fit.probe.suits(trace.item)}
    if not any(trace.id in tracks for trace in rows.traces):
        return None
    return rows.at(lambda trace, cuts: tracks[trace.id][cuts] if trace.id in tracks else 0.0 * cuts)
