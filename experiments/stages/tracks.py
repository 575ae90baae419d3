"""Estimates after every token, stored so that later stages need no residuals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.experiments.stages.results import stage_file

Tracks = Mapping[str, np.ndarray]
"""By trace id, a probe's estimate after every token."""

ROUNDING = 64
"""Tracks other than the probe's own are kept in so many steps to a unit of log-odds, which halves their size."""


def save_tracks(run: Run, tracks: Mapping[str | int, Tracks]) -> None:
    """Those of the `probe`, of the `text` baseline, and by its number of a probe on each layer alone.

    They lie end to end in the order of the run's traces, with NaN for a trace that has none.
    """
    with writing_h5(stage_file(run, "tracks.h5"), "tracks") as file:
        file.attrs["fingerprint"] = run.fingerprint
        for name, own in tracks.items():
            parts = [own.get(trace.id, np.full(trace.thinking_tokens + 1, np.nan)) for trace in run.traces]
            values = np.concatenate(parts, dtype=np.float32)
            if name != "probe":
                values[:] = np.round(values * ROUNDING) / ROUNDING
            file.create_dataset(_dataset(name), data=values, fletcher32=True, compression="gzip", shuffle=True)


def _dataset(name: str | int) -> str:
    return f"layers/{name}" if isinstance(name, int) else {"probe": "log_odds"}.get(name, name)


@contextmanager
def _current_tracks(run: Run) -> Iterator[Any]:
    """Empty unless `probe` has been run on the traces as they are now."""
    if not (path := stage_file(run, "tracks.h5")).is_file():
        yield {}
        return
    with reading_h5(path, "tracks") as file:
        yield file if file.attrs["fingerprint"] == run.fingerprint else {}


def tracked_layers(run: Run) -> list[int]:
    with _current_tracks(run) as file:
        return sorted(map(int, file.get("layers", ())))


def load_tracks(run: Run, which: str | int = "probe") -> Tracks:
    with _current_tracks(run) as file:
        if (name := _dataset(which)) not in file:
            return {}
        ends = np.cumsum([trace.thinking_tokens + 1 for trace in run.traces])
        parts = np.split(file[name][:], ends[:-1])
    return {trace.id: part for trace, part in zip(run.traces, parts, strict=True) if not np.isnan(part[0])}
