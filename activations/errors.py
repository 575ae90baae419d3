"""The exceptions that are shown without a traceback."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

Settings = TypeVar("Settings", bound=BaseModel)


class UserError(ValueError):
    """Something the user can mend. The message names the cause; the command line exits with status 2."""


class DamagedFile(UserError):
    """A stored file fails its checksums, or is not what its place says."""


class RunBusy(UserError):
    """Another process is writing to the run."""


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Puts a place, such as `row 3`, before the message of a `UserError` that is raised in the `with` block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error


def first_line(error: BaseException) -> str:
    """Returns the first line of an error's message."""
    return str(error).strip().partition("\n")[0]


def did_you_mean(given: str, known: Collection[str]) -> str:
    """Returns advice for an unknown name: the nearest known one, or else all of them."""
    near = difflib.get_close_matches(given, known, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(known)}"


def validated(kind: type[Settings], fields: Mapping[str, Any], source: str = "Bad settings") -> Settings:
    """Returns settings made from a user's values, or raises a `UserError` that reads `source: field: problem; ...`."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{source}: {'; '.join(_problem(kind, entry) for entry in error.errors())}.") from error


def _problem(kind: type[BaseModel], error: Mapping[str, Any]) -> str:
    """Returns one problem with its place, in which the entries of a list are counted from 1."""
    place = ".".join(str(step + 1) if isinstance(step, int) else step for step in error["loc"])
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        near = difflib.get_close_matches(error["loc"][-1], set(kind.model_fields) - {error["loc"][-1]}, n=1)
        problem = "there is no such key here" + (f" (did you mean {near[0]}?)" if near else "")
    return f"{place}: {problem}" if place else problem
