"""The one exception that is shown without a traceback."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

Settings = TypeVar("Settings", bound=BaseModel)


class UserError(ValueError):
    """Something the user can mend. The message names the cause; the command line exits with status 2."""


def validated(kind: type[Settings], fields: Mapping[str, Any], source: str = "Bad settings") -> Settings:
    """Settings from a user's values. What is wrong with them is told on one line, as `field: problem; ...`."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problems = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
        told = "; ".join(f"{field}: {problem}" if field else problem for field, problem in problems)
        raise UserError(f"{source}: {told}.") from error
