"""The command line's entry point."""

import os
import sys

import typer

from secondthoughts.experiments.cli import additions, analysis, benchmarks, checks, thinking
from secondthoughts.experiments.display.terminal import say

app = typer.Typer(
    help="Watch a reasoning model change its mind, token by token.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (thinking, analysis, additions, checks, benchmarks):
    app.add_typer(group.app)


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
