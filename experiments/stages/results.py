"""What a stage leaves for later ones, stamped so that a result from before the run changed is not taken for current."""

import json
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from secondthoughts.activations import Run
from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.outputs import REPORT, move_outdated

Result = dict[str, Any]
"""A stage's numbers as JSON types, or under `skipped` the reason why it has none."""

READ_WRITTEN_ANSWERS = ("readout", "ablate")
CLOSED: Result = {"skipped": "A model behind an API has no activations and no cuts, and this stage needs them."}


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


def stage_file(run: Run, name: str) -> Path:
    return run.path / "stages" / name


def save_result(run: Run, stage: str, result: Result) -> Result:
    result = plain(result)
    if (stamped := _stamp(run, stage) | {"result": result}) != _stored(run, stage):
        move_outdated(run.path, REPORT)
        write_text(stage_file(run, f"{stage}.json"), json.dumps(stamped))
    return result


def _stamp(run: Run, stage: str) -> dict[str, str]:
    """The state of all that a stage's result rests on."""
    revised = run.revised_answers if stage in READ_WRITTEN_ANSWERS else ""
    return {"fingerprint": run.fingerprint} | ({"revised_answers": revised} if revised else {})


def _stored(run: Run, stage: str) -> dict[str, Any]:
    """Empty if there is no result, or one that is damaged: running the stage again mends both."""
    try:
        return json.loads(stage_file(run, f"{stage}.json").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return {}


def is_current(run: Run, stage: str) -> bool:
    stored = _stored(run, stage)
    return {name: stored[name] for name in ("fingerprint", "revised_answers") if name in stored} == _stamp(run, stage)


def load_result(run: Run, stage: str) -> Result:
    if run.manifest.is_closed:
        return CLOSED
    stored = _stored(run, stage)
    if is_current(run, stage):
        return stored["result"]
    if stored:
        return {"skipped": f"The run has grown since, or changed. `secondthoughts {stage}` updates it."}
    return {"skipped": f"`secondthoughts {stage}` has not been run here yet."}


def drop_result(run: Run, stage: str) -> None:
    stage_file(run, f"{stage}.json").unlink(missing_ok=True)


def irreplaceable_result(run: Run, stage: str) -> Result | None:
    """A current result of a run that has been copied without its residuals, and so could not be fitted again."""
    if run.layers or "skipped" in (result := load_result(run, stage)):
        return None
    return result | {
        "kept": "The run has no residuals, so this is its stored result. `secondthoughts record` adds them."
    }
