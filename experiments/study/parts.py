"""One part of a study: some items, and the conditions, doses and seeds under which they are put."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from secondthoughts.activations import Condition, Item, UserError
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.items import load_items
from secondthoughts.experiments.items.sets import check_source
from secondthoughts.experiments.study.conditions import CONDITIONS


def as_list(value: Any) -> Any:
    """Splits a list that a flag gave as `a,b`, and returns any other value as it is."""
    return [entry.strip() for entry in value.split(",")] if isinstance(value, str) else value


class Part(Frozen):
    """Some items, and how they are put. The fields are the options of `trace` with the same names."""

    items: str | list[str] = Field(default="builtin", min_length=1)
    limit: int | None = Field(default=None, ge=1)
    """It holds for each set, format and wording."""
    where: dict[str, list[str]] = {}
    columns: dict[str, str] = {}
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
        how = self.model_dump(include={"limit", "where", "formats", "wordings", "columns"})
        return {source: load_items(source, **how) for source in self.sources}


def distinct(items: Iterable[Item]) -> list[Item]:
    """Returns each item once, since sets may overlap."""
    by_id: dict[str, Item] = {}
    for item in items:
        if by_id.setdefault(item.id, item) != item:
            raise UserError(f"Two different items have the id {item.id!r}. Give one of them another.")
    return list(by_id.values())
