"""Estimates after every token, stored so that later stages need no residuals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.files import reading_h5, writing_h5

Tracks = Mapping[str, np.ndarray]
"""By trace id, a probe's estimate after every token."""

TRACKS = "stages/tracks.h5"
ROUNDING = 64
"""Tracks other than the probe's own are kept in so many steps to a unit of log-odds, which halves their size."""


def save_tracks(run: Run, tracks: Mapping[str | int, Tracks]) -> None:
    """Stores the tracks of the `probe`, of the `text` baseline, and by its number of a probe on each layer alone.

    They lie end to end in the order of the run's traces, with NaN for a trace that has none.
    """
    with writing_h5(run.path / TRACKS, "tracks") as file:
        file.attrs["fingerprint"] = run.fingerprint
        for name, by_trace in tracks.items():
            parts = [by_trace.get(trace.id, np.full(trace.thinking_tokens + 1, np.nan)) for trace in run.traces]
            values = np.concatenate(parts, dtype=np.float32)
            if name != "probe":
                values[:] = np.round(values * ROUNDING) / ROUNDING
            file.create_dataset(_dataset(name), data=values, fletcher32=True, compression="gzip", shuffle=True)


def _dataset(name: str | int) -> str:
    return f"layers/{name}" if isinstance(name, int) else {"probe": "log_odds"}.get(name, name)


@contextmanager
def _current_tracks(run: Run) -> Iterator[Any]:
    """Yields an empty mapping unless `probe` has been run on the traces as they are now."""
    if not (path := run.path / TRACKS).is_file():
        yield {}
        return
    with reading_h5(path, "tracks") as file:
        yield file if file.attrs["fingerprint"] == run.fingerprint else {}


def tracked_layers(run: Run) -> list[int]:
    with _current_tracks(run) as file:
        return sorted(map(int, file.get("layers", ())))


def load_tracks(run: Run, which: str | int = "probe") -> Tracks:
    """Returns one kind of tracks, named as for `save_tracks`."""
    with _current_tracks(run) as file:
        if (name := _dataset(which)) not in file:
            return {}
        ends = np.cumsum([trace.thinking_tokens + 1 for trace in run.traces])
        parts = np.split(file[name][:], ends[:-1])
    return {trace.id: part for trace, part in zip(run.traces, parts, strict=True) if not np.isnan(part[0])}
