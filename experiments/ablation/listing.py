"""Which stored rollouts show what each arm made of a trace. The report reads this, as it cannot plan the arms."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel

from secondthoughts.activations import Run
from secondthoughts.activations.files import FORMAT_VERSION, read_json, write_text
from secondthoughts.experiments.display.links import Selection

LISTING = "ablations/listing.json"
BEFORE_STATEMENT, BEFORE_CANCELLATION = "Before the first statement", "Before the cancelling sentence"


class Listed(NamedTuple):
    """A rollout by its name in the store. It sets out from a trace's `cut`, with others of the same `title`."""

    trace: str
    cut: int
    title: str
    arm: str
    rollout: str


class _Listing(BaseModel):
    format_version: int = FORMAT_VERSION
    rollouts: list[Listed]


def save_listing(run: Run, rollouts: Iterable[Listed]) -> None:
    """Keeps the first rollout of each arm at each fork."""
    firsts: dict[tuple[str, int, str, str], Listed] = {}
    for row in rollouts:
        firsts.setdefault((row.trace, row.cut, row.title, row.arm), row)
    write_text(run.path / LISTING, _Listing(rollouts=list(firsts.values())).model_dump_json())


def load_listing(run: Run) -> list[Listed]:
    if not (path := run.path / LISTING).is_file():
        return []
    return read_json(_Listing, path, "is damaged. Remove it: `secondthoughts ablate` writes it again.").rollouts


def forked(run: Run, title: str) -> Selection:
    """Returns the traces that have a fork of this title."""
    ids = {row.trace for row in load_listing(run) if row.title == title}
    return Selection(f"Those that were forked {title.lower()}", [trace for trace in run.traces if trace.id in ids])
