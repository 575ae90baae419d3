"""What a stage leaves for later ones, stamped so that a result from before the run grew is not taken for current."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.files import reading_h5, write_text, writing_h5

Result = dict[str, Any]
"""A stage's numbers as JSON types, or under `skipped` the reason why it has none."""

Tracks = Mapping[str, np.ndarray]
"""By trace id, a probe's estimate after every token."""

CLOSED: Result = {"skipped": "A model behind an API has no activations and no cuts, and this stage needs them."}

ROUNDING = 64
"""Tracks other than the probe's own are kept in so many steps to a unit of log-odds, which halves their size."""


def plain(value: Any) -> Any:
    """As JSON types, with null for NaN."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return round(value, 6) if np.isfinite(value) else None
    return value


def _path(run: Run, name: str) -> Path:
    return run.path / "stages" / name


def save_result(run: Run, stage: str, result: Result) -> Result:
    result = plain(result)
    write_text(_path(run, f"{stage}.json"), json.dumps({"fingerprint": run.fingerprint, "result": result}))
    return result


def _stored(run: Run, stage: str) -> dict[str, Any]:
    """Empty if there is no result, or one that is damaged: running the stage again mends both."""
    try:
        return json.loads(_path(run, f"{stage}.json").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return {}


def is_current(run: Run, stage: str) -> bool:
    return _stored(run, stage).get("fingerprint") == run.fingerprint


def load_result(run: Run, stage: str) -> Result:
    if run.manifest.is_closed:
        return CLOSED
    stored = _stored(run, stage)
    if stored.get("fingerprint") == run.fingerprint:
        return stored["result"]
    if stored:
        return {"skipped": f"The run has grown since this stage was run. `secondthoughts {stage}` updates it."}
    return {"skipped": f"This stage has no result yet. `secondthoughts {stage}` runs it."}


def drop_result(run: Run, stage: str) -> None:
    _path(run, f"{stage}.json").unlink(missing_ok=True)


def irreplaceable_result(run: Run, stage: str) -> Result | None:
    """A current result of a run that has been copied without its residuals, and so could not be fitted again."""
    if run.layers or "skipped" in (result := load_result(run, stage)):
        return None
    return result | {
        "kept": "The run has no residuals, so this is its stored result. `secondthoughts record` adds them."
    }


def save_tracks(run: Run, tracks: Mapping[str | int, Tracks]) -> None:
    """Those of the `probe`, of the `text` baseline, and by its number of a probe on each layer alone.

    They lie end to end in the order of the run's traces, with NaN for a trace that has none.
    """
    with writing_h5(_path(run, "tracks.h5"), "tracks") as file:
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
    if not (path := _path(run, "tracks.h5")).is_file():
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
