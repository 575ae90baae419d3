"""The settings of `trace` and `run`, from a study file, the command line, or both."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import Field, field_validator

from secondthoughts.activations import Arm, Condition, Intervention, Item, ModelInfo, Recording, Sampling, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import did_you_mean, validated
from secondthoughts.activations.files import read_toml
from secondthoughts.activations.intervention import FITTED_DIRECTIONS, as_arms, while_thinking
from secondthoughts.activations.settings import Frozen, Lineage
from secondthoughts.experiments.items import SETS, load_items
from secondthoughts.experiments.items.hub import HUB
from secondthoughts.experiments.items.sets import check_source
from secondthoughts.experiments.study.conditions import CONDITIONS
from secondthoughts.probes import Readout

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
SHIPPED = ("quick", "standard", "paper")
CLOSED = "api:"
"""Begins the name of a model behind an API. The rest is LiteLLM's name for it."""
PATHS = ("model", "models", "name", "items", "protocol", "readout", "rater")


def as_list(value: Any) -> Any:
    """Splits a list that a flag gave as `a,b`, and returns any other value as it is."""
    return [entry.strip() for entry in value.split(",")] if isinstance(value, str) else value


def source_name(source: str) -> str:
    """Returns what a source of items is called in a folder's name."""
    return re.sub(r"[^\w.+-]", "-", source.removeprefix(HUB)) if source.startswith(HUB) else Path(source).stem


class Part(Frozen):
    """Some items, and how they are put. The fields are the options of `trace` with the same names."""

    items: str | list[str] = Field(default="builtin", min_length=1)
    limit: int | None = Field(default=None, ge=1)
    """It holds for each set, format and wording."""
    where: dict[str, list[str]] = {}
    columns: dict[str, str] = {}
    orders: int = Field(default=1, ge=1)
    """In how many orders a multiple-choice question has its choices."""
    formats: list[str] = []
    wordings: list[int] = Field(default=[1], min_length=1)
    conditions: list[Condition] = Field(default=[Condition()], min_length=1)
    """Each is the name of one of ours, or a table."""
    doses: list[str | int] | None = Field(default=None, min_length=1)
    """By default `baseline`, which is no thinking in the way that the model allows, and `natural`."""
    seeds: int = Field(default=1, ge=1)

    _split = field_validator("doses", "formats", "wordings", mode="before")(as_list)

    @field_validator("conditions", mode="before")
    @classmethod
    def _look_up(cls, conditions: Any) -> Any:
        if not isinstance(conditions := as_list(conditions), list | tuple):
            return conditions
        for given in conditions:
            if isinstance(given, str) and given not in CONDITIONS:
                raise ValueError(f"there is no condition {given!r} ({did_you_mean(given, CONDITIONS)})")
            if isinstance(given, dict) and given.get("name", "plain") in CONDITIONS:
                raise ValueError("give a condition of your own a name that none of ours has")
        return [CONDITIONS[given] if isinstance(given, str) else given for given in conditions]

    @field_validator("columns", mode="before")
    @classmethod
    def _split_columns(cls, columns: Any) -> Any:
        if not isinstance(columns, list | tuple):
            return columns
        if not all("=" in str(column) for column in columns):
            raise ValueError("write a column as OURS={THEIRS}")
        return dict(column.replace("\\n", "\n").split("=", 1) for column in columns)

    @field_validator("where", mode="before")
    @classmethod
    def _split_where(cls, where: Any) -> Any:
        if isinstance(where, list | tuple):
            if not all("=" in str(condition) for condition in where):
                raise ValueError("write a condition as COLUMN=VALUE,VALUE")
            pairs = [condition.split("=", 1) for condition in where]
            where = {name: ",".join(values for other, values in pairs if other == name) for name, _ in pairs}
        if isinstance(where, dict):
            return {name: values.split(",") if isinstance(values, str) else values for name, values in where.items()}
        return where

    @property
    def sources(self) -> list[str]:
        return [self.items] if isinstance(self.items, str) and Path(self.items).is_file() else as_list(self.items)

    def check(self) -> None:
        """Refuses an unknown set, format or wording, without reading a file."""
        for source in self.sources:
            check_source(source, self.formats, self.wordings, self.columns)

    def items_by_source(self) -> dict[str, list[Item]]:
        how = self.model_dump(include={"limit", "where", "formats", "wordings", "columns", "orders"})
        return {source: load_items(source, **how) for source in self.sources}


def distinct(items: Iterable[Item]) -> list[Item]:
    """Returns each item once, since sets may overlap."""
    by_id: dict[str, Item] = {}
    for item in items:
        if by_id.setdefault(item.id, item) != item:
            raise UserError(f"Two different items have the id {item.id!r}. Give one of them another.")
    return list(by_id.values())


class Machine(Frozen):
    """How a model is run here. None of it is fixed by a run."""

    dtype: str = "auto"
    device: str = "auto"
    batch_size: int | None = Field(default=None, ge=1)


class ModelOptions(TypedDict, total=False):
    """The keywords of a function that loads a run's model: where that is now if it has moved, and the `Machine`."""

    model: str | None
    dtype: str | None
    device: str | None
    batch_size: int | None


class ModelSpec(Lineage):
    """One of a study's models, with what holds for it alone."""

    name: str
    protocol: str | None = None
    server: str | None = None
    efforts: list[str] | None = None
    conditions: list[str] | None = None
    """It is put only under these of the study's conditions."""
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0)

    @property
    def is_closed(self) -> bool:
        return self.name.startswith(CLOSED)

    @property
    def is_remote(self) -> bool:
        return self.is_closed or bool(self.server)

    @property
    def lineage(self) -> Lineage:
        return Lineage(**self.model_dump(include=set(Lineage.model_fields)))

    @property
    def short_name(self) -> str:
        """A name that is fit for a folder."""
        return re.sub(r"[^\w.+-]", "-", Path(self.name.removeprefix(CLOSED)).resolve().name)


class Study(Machine, Sampling, Part):
    """The settings of a run: the model, the items, how it thinks, and what is recorded.

    The fields are the options of the command `trace`, with `_` for `-`, and are also the keys of a study file.
    For example, `Study(items="demo", max_thinking=900, out="runs/mine")`.
    """

    model: str = DEFAULT_MODEL
    models: list[ModelSpec] = []
    """The models of a `sweep`. Each is a name, or a table."""
    parts: list[Part] = []
    """Each takes from the study what it does not set."""
    title: str = "study"
    """By default the file's name. It names the folder of a study with parts, if `out` does not."""
    out: Path | None = None
    layers: str | int | list[int] | None = None
    record_prompt: bool = False
    record_branch: bool = False
    cut_every: int = Field(default=Recording().cut_every, ge=1)
    cut_sentences: bool = False
    refine: bool = False
    protocol: str | None = None
    readout: str | None = None
    rater: str | None = None
    """The model that codes open answers. By default the run's own."""
    server: str | None = None
    """The address of a vLLM or llama.cpp server that has the model loaded, or for a closed model of its API."""
    efforts: list[str] | None = None
    """A closed model's effort levels, from the lowest, for the dose `efforts`."""
    concurrency: int = Field(default=8, ge=1)
    """Requests that are open at once."""
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The most dollars that each closed model's run may cost, with what it has cost already."""
    prices: tuple[float, float] | None = None
    """Dollars for a million tokens in and out, in place of LiteLLM's."""
    interventions: list[Arm] = []
    """The arms for `ablate`, as texts or tables. In a file, `mode` and `start` hold for all."""

    _split_lists = field_validator("efforts", "prices", mode="before")(as_list)

    @field_validator("models", mode="before")
    @classmethod
    def _as_specs(cls, models: Any) -> Any:
        return [{"name": entry} if isinstance(entry, str) else entry for entry in as_list(models)]

    @field_validator("interventions", mode="before")
    @classmethod
    def _as_arms(cls, arms: Any) -> Any:
        if not isinstance(arms, list | tuple):
            return arms
        return [
            arm if isinstance(arm, dict) and "interventions" in arm else as_arms([arm], curve=False)[0] for arm in arms
        ]

    @classmethod
    def read(cls, path: str | Path | None = None, **overrides: Any) -> Self:
        """Returns the settings of a study file or a shipped study, under those of the overrides that are not None."""
        given = {name: value for name, value in overrides.items() if value is not None}
        settings = {"title": Path(path).stem} | _read_file(path) if path else {}
        if "models" in given and isinstance(settings.get("models"), list):  # each keeps what the file says of it
            tables = {table.get("name"): table for table in settings["models"] if isinstance(table, dict)}
            named = as_list(given["models"])
            given["models"] = [tables.get(name, name) if isinstance(name, str) else name for name in named]
        if isinstance(parts := settings.get("parts"), list) and all(isinstance(part, dict) for part in parts):
            kept = [{name: value for name, value in part.items() if name not in given} for part in parts]
            settings["parts"] = [] if "items" in given else kept
        study = validated(cls, settings | given, f"Bad settings in {path}" if path else "Bad settings")
        asked_of_all = dict.fromkeys(given.keys() & Sampling.model_fields.keys() & ModelSpec.model_fields.keys())
        if asked_of_all and study.models:
            study = study.model_copy(update={"models": [spec.model_copy(update=asked_of_all) for spec in study.models]})
        for part in study.every_part:
            part.check()
        known = {*CONDITIONS, *(condition.name for part in study.every_part for condition in part.conditions)}
        for spec in study.models:
            if unknown := sorted(set(spec.conditions or ()) - known):
                raise UserError(f"{spec.name} has no condition {unknown[0]!r} ({did_you_mean(unknown[0], known)}).")
        return study

    @property
    def every_part(self) -> list[Part]:
        """The parts with what they take from the study. A study without parts is a single one."""
        shared = {name: getattr(self, name) for name in Part.model_fields}
        return [
            part.model_copy(update={name: value for name, value in shared.items() if name not in part.model_fields_set})
            for part in self.parts or [Part()]
        ]

    @property
    def model_spec(self) -> ModelSpec:
        """The model that `trace` takes, with what `models` says of it."""
        if self.models and "model" not in self.model_fields_set:
            if len(self.models) > 1:
                raise UserError(f"The study has {len(self.models)} models. Choose one with --model, or use `sweep`.")
            name = self.models[0].name
        else:
            name = self.model
        spec = next((spec for spec in self.models if spec.name == name), ModelSpec(name=name))
        shared = ("protocol", "server", "efforts")
        return spec.model_copy(update={name: getattr(spec, name) or getattr(self, name) for name in shared})

    @property
    def folder(self) -> Path:
        """The folder of the run that `trace` makes."""
        if self.models:  # each has a folder of its own, as `sweep` lays them out
            return self.sweep_folder / self._folder_names.get(self.model_spec.name, self.model_spec.short_name)
        items = self.title if self.parts else "-".join(map(source_name, self.sources))
        return self.out or Path("runs") / f"{self.model_spec.short_name}-{items}"

    @property
    def sweep_folder(self) -> Path:
        return self.out or Path("runs") / "sweep"

    @property
    def _folder_names(self) -> dict[str, str]:
        """Of models with one short name, the later ones get a hash as well, so that adding one moves no folder."""
        names: dict[str, str] = {}
        for spec in self.models:
            taken = spec.short_name.lower() in map(str.lower, names.values())
            names.setdefault(spec.name, f"{spec.short_name}-{digest(spec.name)[:6]}" if taken else spec.short_name)
        return names

    def each_model(self) -> list[Self]:
        """Returns a study for each model, or for `model` if that is given, with a folder directly under `out`."""
        models = self.models or [self.model_spec]
        names = [self.model] if "model" in self.model_fields_set else dict.fromkeys(spec.name for spec in models)
        return [self.model_copy(update={"model": name, "models": models}) for name in names]

    @property
    def sampling(self) -> Sampling:
        """The study's, under what `models` says of its model."""
        fields = set(Sampling.model_fields)
        own = self.model_spec.model_dump(include=fields, exclude_none=True)
        return Sampling(**self.model_dump(include=fields) | own)

    def recording(self, layers: tuple[int, ...]) -> Recording:
        return Recording.model_validate(self.model_dump(include=set(Recording.model_fields)) | {"layers": layers})

    def load_readout(self, model: ModelInfo) -> Readout | None:
        return Readout.for_model(self.readout, model, model.d_model) if self.readout else None

    def load_items(self) -> list[Item]:
        """Returns the items of all the parts."""
        return distinct(item for part in self.every_part for items in part.items_by_source().values() for item in items)


def _read_file(name: str | Path) -> dict[str, Any]:
    shipped = str(name) in SHIPPED and not Path(name).is_file()
    path = Path(__file__).with_name("studies") / f"{name}.toml" if shipped else Path(name)
    if not path.is_file():
        raise UserError(f"There is no study file {path}. The package has the studies {', '.join(SHIPPED)}.")
    settings = read_toml(path, "study")
    if isinstance(entries := settings.get("interventions"), str | list):
        arms = as_arms(entries, settings.pop("mode", "replay"), start=settings.pop("start", None), curve=False)
        settings["interventions"] = [_with_files_in(path.parent, arm) for arm in arms]
    parts = settings["parts"] if isinstance(settings.get("parts"), list) else []
    for table in (table for table in (settings, *parts) if isinstance(table, dict)):
        for condition in table["conditions"] if isinstance(table.get("conditions"), list) else ():
            if isinstance(condition, dict) and isinstance(entries := condition.get("interventions"), str | list):
                given = map(while_thinking, [entries] if isinstance(entries, str) else entries)
                condition["interventions"] = [_with_file_in(path.parent, edit) for edit in given]
    return _with_paths_in(path.parent, settings)


def _with_paths_in(folder: Path, value: Any, key: str = "") -> Any:
    """A file that lies beside the study file is found from any working directory."""
    if isinstance(value, dict) and key not in ("where", "columns", "conditions"):
        return {name: _with_paths_in(folder, part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_with_paths_in(folder, part, key) for part in value]
    beside = key in PATHS and isinstance(value, str) and value not in SETS and (folder / value).exists()
    return str(folder / value) if beside else value


def _with_files_in(folder: Path, arm: Arm) -> Arm:
    return arm.but(interventions=[_with_file_in(folder, edit) for edit in arm.interventions])


def _with_file_in(folder: Path, edit: Intervention) -> Intervention:
    named = edit.direction
    if isinstance(named, str) and named not in FITTED_DIRECTIONS and (folder / named).exists():
        return edit.but(direction=folder / named)
    return edit
