"""The command line. A stage's commands are in its own folder, and all others are here.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

import os
import sys
from importlib.metadata import version
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated

import typer

from secondthoughts.experiments import options as o
from secondthoughts.experiments.cli import benchmarks, checks, probing, reporting, tracing
from secondthoughts.experiments.display.terminal import say, show

EXPERIMENTS = Path(__file__).parents[1]

app = typer.Typer(
    help="Watch a reasoning model change its mind, token by token.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _commands_in(file: Path) -> typer.Typer:
    """Runs a stage's `command.py` by itself. An import would first load every stage, which takes seconds."""
    spec = spec_from_file_location(f"{file.parent.name}_command", file)
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        show(f"secondthoughts {version('secondthoughts')}")
        raise typer.Exit


Version = Annotated[bool, o.flag("--version", "Show the version.", callback=_show_version, is_eager=True)]


@app.callback()
def _options(_: Version = False) -> None:
    """These come before any command."""


_stages = map(_commands_in, sorted(EXPERIMENTS.rglob("command.py")))
for _group in (tracing.app, *_stages, probing.app, reporting.app, checks.app, benchmarks.app):
    app.registered_commands += _group.registered_commands
app.registered_commands.sort(key=lambda command: o.GROUPS.index(str(command.rich_help_panel)))


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        app()
    except (ValueError, OSError) as error:
        from secondthoughts.activations import UserError

        if not isinstance(error, UserError | OSError):
            raise
        say(f"Error: {error}")
        sys.exit(2)
