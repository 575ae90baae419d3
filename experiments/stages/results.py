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
    stored = _stored(run, stage)
    if stored.get("fingerprint") == run.fingerprint:
        return stored["result"]
    if stored:
        return {"skipped": f"The run has grown since this stage was run. `secondthoughts {stage}` updates it."}
    return {"skipped": f"This stage has no result yet. `secondthoughts {stage}` runs it."}


def drop_result(run: Run, stage: str) -> None:
    _path(run, f"{stage}.json").unlink(missing_ok=True)


def save_tracks(run: Run, tracks: Tracks, by_layer: Mapping[int, Tracks]) -> None:
    """End to end in the order of the run's traces, with NaN for a trace that the probe does not apply to."""
    with writing_h5(_path(run, "tracks.h5"), "tracks") as file:
        file.attrs["fingerprint"] = run.fingerprint
        for name, own in ({"log_odds": tracks} | {f"layers/{layer}": own for layer, own in by_layer.items()}).items():
            parts = [own.get(trace.id, np.full(trace.thinking_tokens + 1, np.nan)) for trace in run.traces]
            file.create_dataset(name, data=np.concatenate(parts, dtype=np.float32), fletcher32=True)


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


def load_tracks(run: Run, layer: int | None = None) -> Tracks:
    """The probe's, or those of a probe on one layer alone."""
    with _current_tracks(run) as file:
        if (name := "log_odds" if layer is None else f"layers/{layer}") not in file:
            return {}
        ends = np.cumsum([trace.thinking_tokens + 1 for trace in run.traces])
        parts = np.split(file[name][:], ends[:-1])
    return {trace.id: part for trace, part in zip(run.traces, parts, strict=True) if not np.isnan(part[0])}
