"""From a command's arguments to runs and settings. Nothing heavy is imported until one is called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from secondthoughts.activations import Run
    from secondthoughts.experiments.study import Study


def study_of(context: typer.Context, file: str | None = None, **more: Any) -> "Study":
    """The file's settings under the command's options. A repeatable one that was not given is empty."""
    from secondthoughts.experiments.study import Study

    given = {
        name: value for name, value in context.params.items() if name in Study.model_fields and value not in ((), [])
    }
    return Study.read(file, **given | more)


def open_run(folder: Path) -> "Run":
    from secondthoughts.activations import Run, UserError

    if not (run := Run.open(folder)).traces:
        raise UserError(f"{folder} holds no finished trace yet. `secondthoughts trace` makes them.")
    return run


def given_to(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if name != "run" and value is not None}
