"""The settings of `trace` and `run`, from a study file, the command line, or both."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator

from secondthoughts.activations import Arm, Item, ModelInfo, Recording, Sampling, UserError
from secondthoughts.activations.errors import validated
from secondthoughts.activations.intervention import FITTED_DIRECTIONS, as_arms
from secondthoughts.experiments.items import load_items
from secondthoughts.probes import Readout

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
PATHS = ("model", "items", "protocol", "readout")


class Study(Sampling):
    """A study file has these keys. They are the options of `trace`, with `_` for `-`."""

    model: str = DEFAULT_MODEL
    items: str = "builtin"
    out: Path | None = None
    limit: int | None = Field(default=None, ge=1)
    where: dict[str, list[str]] = {}
    doses: list[str | int] | None = Field(default=None, min_length=1)
    """By default no thinking, in the way that the model allows, and `natural`."""
    seeds: int = Field(default=1, ge=1)
    layers: str | int | list[int] | None = None
    record_prompt: bool = False
    record_branch: bool = False
    cut_every: int = Field(default=Recording().cut_every, ge=1)
    cut_sentences: bool = False
    refine: bool = False
    protocol: str | None = None
    readout: str | None = None
    dtype: str = "auto"
    device: str = "auto"
    batch_size: int | None = Field(default=None, ge=1)
    interventions: list[Arm] = []
    """For `ablate`. Each is a text as for `--intervention`, or a table. In a file, `mode` and `start` hold for all."""

    @field_validator("doses", mode="before")
    @classmethod
    def _split_doses(cls, doses: Any) -> Any:
        return doses.split(",") if isinstance(doses, str) else doses

    @field_validator("interventions", mode="before")
    @classmethod
    def _as_arms(cls, arms: Any) -> Any:
        if not isinstance(arms, list | tuple):
            return arms
        return [
            arm if isinstance(arm, dict) and "interventions" in arm else as_arms([arm], curve=False)[0] for arm in arms
        ]

    @field_validator("where", mode="before")
    @classmethod
    def _split_conditions(cls, where: Any) -> Any:
        if isinstance(where, list | tuple):
            if not all("=" in str(condition) for condition in where):
                raise ValueError("write a condition as COLUMN=VALUE,VALUE")
            pairs = [condition.split("=", 1) for condition in where]
            where = {name: ",".join(values for other, values in pairs if other == name) for name, _ in pairs}
        if isinstance(where, dict):
            return {name: values.split(",") if isinstance(values, str) else values for name, values in where.items()}
        return where

    @classmethod
    def read(cls, path: str | Path | None = None, **overrides: Any) -> Self:
        """A study file's settings, under those of the overrides that are not None."""
        given = {name: value for name, value in overrides.items() if value is not None}
        return validated(cls, (_read_file(Path(path)) if path else {}) | given)

    @property
    def folder(self) -> Path:
        return self.out or Path("runs") / f"{Path(self.model).resolve().name}-{Path(self.items).stem}"

    @property
    def sampling(self) -> Sampling:
        return Sampling(**self.model_dump(include=set(Sampling.model_fields)))

    def recording(self, layers: tuple[int, ...]) -> Recording:
        return Recording.model_validate(self.model_dump(include=set(Recording.model_fields)) | {"layers": layers})

    def load_readout(self, model: ModelInfo) -> Readout | None:
        return Readout.for_model(self.readout, model, model.d_model) if self.readout else None

    def load_items(self) -> list[Item]:
        return load_items(self.items, limit=self.limit, where=self.where)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read study file {path}: {error}.") from error
    # A file that lies beside the study file is found from any working directory.
    beside = {name: path.parent / str(settings[name]) for name in PATHS if name in settings}
    if isinstance(entries := settings.get("interventions"), str | list):
        arms = as_arms(entries, settings.pop("mode", "replay"), start=settings.pop("start", None), curve=False)
        settings["interventions"] = [_with_files_in(path.parent, arm) for arm in arms]
    return settings | {name: str(file) for name, file in beside.items() if file.exists()}


def _with_files_in(folder: Path, arm: Arm) -> Arm:
    def found(direction: Any) -> Any:
        is_file = isinstance(direction, str) and direction not in FITTED_DIRECTIONS and (folder / direction).exists()
        return folder / direction if is_file else direction

    return arm.but(interventions=[one.but(direction=found(one.direction)) for one in arm.interventions])
