"""The one exception that is shown without a traceback."""

from pydantic import ValidationError


class UserError(ValueError):
    """Something the user can mend. The message names the cause; the command line exits with status 2."""


def explain(error: ValidationError) -> str:
    """A validation error on one line, as `field: problem; field: problem`."""
    problems = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
    return "; ".join(f"{field}: {problem}" if field else problem for field, problem in problems)
