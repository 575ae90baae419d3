"""What commands say, and where: results on standard output, all else on standard error."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Returns the text with the characters that would steer a terminal spelt out."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    """Prints progress or advice on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Prints a result on standard output. A character that its encoding lacks is spelt out, as on standard error."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def clock() -> Iterator[None]:
    """Shows a sign of life in a terminal, for a stage that may take minutes and has no steps to count."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as shown:
        shown.add_task("", total=None)
        yield


def duration(seconds: float) -> str:
    """Returns a rounded length of time, such as `40 s`, `12 min` or `2.5 h`."""
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
