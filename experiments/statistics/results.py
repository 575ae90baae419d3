"""The types that every result is made of. A result is frozen, and writes and reads its own JSON."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator


def _as_array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return array.astype(float) if array.dtype == object else array


# NaN stands for what the data cannot say. JSON has null in its place, and in that of infinity.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Array = Annotated[np.ndarray, PlainValidator(_as_array)]


@dataclass(frozen=True)
class Estimate:
    """A number with its 95% interval, and the count of item groups that it rests on."""

    value: Number
    low: Number
    high: Number
    groups: int
    p: float | None = None
    """The two-sided p-value, where the estimate comes with a test."""


UNDEFINED = Estimate(math.nan, math.nan, math.nan, 0)
"""There are data, and they cannot say."""


@dataclass(frozen=True, kw_only=True)
class Effect(Estimate):
    """An estimate over the items that have an answer, checked against what the missing answers might have been."""

    traces: int
    left_out: int
    """How many of the traces have no answer."""
    widened: bool
    """The missing answers could change the result, so the interval and the p-value allow for both extremes."""

    @property
    def is_withheld(self) -> bool:
        """Whether so many answers are missing that the rest give no value, and their rates would mislead too."""
        return self.widened and math.isnan(self.value)


@dataclass(frozen=True)
class Band:
    """A curve with a 95% interval at each of its points."""

    value: Array
    low: Array
    high: Array
    groups: int
    p: None = None


class Result(BaseModel):
    """What an analysis found. A field that was never set is left out of its JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    def but(self, **changes: Any) -> Self:
        """Returns a copy with these fields set, which are checked as the constructor checks them."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def as_json(self) -> dict[str, Any]:
        """Returns it in JSON's types, with six decimals."""
        return _json_of(self)

    def rounded(self) -> Self:
        """Returns it as it reads back from its JSON, so that a sentence never disagrees with the stored numbers."""
        return self.model_validate(self.as_json())


class Skipped(Result):
    """Stands in for a result that could not be had."""

    skipped: str
    """The reason, as a sentence."""


def _json_of(value: Any) -> Any:
    if isinstance(value, Result):
        given = [(name, field) for name, field in type(value).model_fields.items() if name in value.model_fields_set]
        return {field.alias or name: _json_of(getattr(value, name)) for name, field in given}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {field.name: _json_of(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _json_of(value.tolist())
    if isinstance(value, dict):
        return {key: _json_of(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_of, value))
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    return value
