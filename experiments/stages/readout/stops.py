"""Where each method would have stopped each trace, for the report."""

from typing import NamedTuple

from pydantic import BaseModel

from secondthoughts.activations import Run
from secondthoughts.activations.files import FORMAT_VERSION, read_json, write_text
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.stages.readout.result import STOPS, ReadoutResult


class Stopped(NamedTuple):
    cut: int
    answer: str | None
    """It is None where the method steers."""


class Stops(BaseModel):
    format_version: int = FORMAT_VERSION
    scored: list[str] = []
    """The ids of the traces that the result's figures are about."""
    stops: dict[str, dict[str, Stopped]] = {}
    """By method and trace id."""

    def save(self, run: Run) -> None:
        write_text(run.path / STOPS, self.model_dump_json())


def acted_on_in(run: Run) -> dict[str, Selection]:
    """Returns by method those of the scored traces that it acts on. A result of format 1 does not name them."""
    found = load_stops(run)
    scored = set(found.scored)
    return {
        method: Selection(f"Those that {method} acts on", [t for t in run.traces if t.id in stops and t.id in scored])
        for method, stops in found.stops.items()
    }


def load_stops(run: Run) -> Stops:
    if not ((path := run.path / STOPS).is_file() and ReadoutResult.is_current(run)):
        return Stops()
    return read_json(Stops, path, "is damaged. Remove it: `secondthoughts readout` writes it again.")
