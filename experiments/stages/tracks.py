"""Estimates after every token, stored so that later stages need no residuals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes import Reading

Tracks = Mapping[str, np.ndarray]
"""By trace id, a probe's estimate after every token."""
Readings = Mapping[str, Reading]

TRACKS, READINGS, IMPORTANCES = "stages/tracks.h5", "stages/readings.h5", "stages/importances.h5"
EXACT = "log_odds"
ROUNDING = 64
"""Tracks other than the answer probe's own are kept in so many steps to a unit of log-odds, which halves their size."""


def save_tracks(run: Run, tracks: Mapping[str | int, Tracks]) -> None:
    """Stores the answer's tracks: of the `probe`, of the `text` baseline, and by its number of each layer alone."""
    _save(run, TRACKS, {_dataset(name): by_trace for name, by_trace in tracks.items()})


def load_tracks(run: Run, which: str | int = "probe") -> Tracks:
    """Returns one kind of tracks, named as for `save_tracks`."""
    return _load(run, TRACKS, _dataset(which))


def _dataset(name: str | int) -> str:
    return f"layers/{name}" if isinstance(name, int) else {"probe": EXACT}.get(name, name)


def tracked_layers(run: Run) -> list[int]:
    with _current(run, TRACKS) as file:
        return sorted(map(int, file.get("layers", ())))


def save_readings(run: Run, readings: Mapping[str, Readings]) -> None:
    """Stores the readings of the `probe` and of the `text` baseline."""
    datasets = {
        f"{name}/{part}": {id_: getattr(reading, part) for id_, reading in by_trace.items()}
        for name, by_trace in readings.items()
        for part in Reading._fields
    }
    _save(run, READINGS, datasets)


def load_readings(run: Run, which: str = "probe") -> Readings:
    parts = [_load(run, READINGS, f"{which}/{part}") for part in Reading._fields]
    return {id_: Reading(*(tracks[id_] for tracks in parts)) for id_ in parts[0]}


def save_importances(run: Run, importances: Tracks) -> None:
    """Stores what `resample` found: at the end of a sentence its importance, at cut 0 a zero, and else NaN."""
    _save(run, IMPORTANCES, {"importance": importances})


def load_importances(run: Run) -> Tracks:
    return _load(run, IMPORTANCES, "importance")


def _save(run: Run, name: str, datasets: Mapping[str, Tracks]) -> None:
    """Tracks lie end to end in the order of the run's traces, with NaN for a trace that has none."""
    with writing_h5(run.path / name, "tracks") as file:
        file.attrs["fingerprint"] = run.fingerprint
        for dataset, tracks in datasets.items():
            parts = [tracks.get(trace.id, np.full(trace.thinking_tokens + 1, np.nan)) for trace in run.traces]
            values = np.concatenate(parts, dtype=np.float32)
            if dataset != EXACT:
                values[:] = np.round(values * ROUNDING) / ROUNDING
            file.create_dataset(dataset, data=values, fletcher32=True, compression="gzip", shuffle=True)


def _load(run: Run, name: str, dataset: str) -> Tracks:
    with _current(run, name) as file:
        if dataset not in file:
            return {}
        ends = np.cumsum([trace.thinking_tokens + 1 for trace in run.traces])
        parts = np.split(file[dataset][:], ends[:-1])
    return {trace.id: part for trace, part in zip(run.traces, parts, strict=True) if not np.isnan(part[0])}


@contextmanager
def _current(run: Run, name: str) -> Iterator[Any]:
    """Yields an empty mapping unless the file was made from the traces as they are now."""
    if not (path := run.path / name).is_file():
        yield {}
        return
    with reading_h5(path, "tracks") as file:
        yield file if file.attrs["fingerprint"] == run.fingerprint else {}
