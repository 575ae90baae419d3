"""Which of a run's items its results cover. A run keeps every item and trace, also those no longer asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.frozen import Frozen

SELECTION = "selection.json"


@dataclass(frozen=True)
class Source:
    """What one command takes from an item file, a set or a study file, as item ids."""

    asked: frozenset[str]
    held: frozenset[str] | None
    """All that it holds now, whether asked for or not. None for a set, which never loses an item."""
    owns_folder: bool = False
    """The run's folder is named after it."""


class Selection(Frozen):
    sources: dict[str, list[str]] = {}
    """By a source's name, the ids that have been asked for and that it still holds."""
    withdrawn: list[str] = []
    """The ids that their sources no longer hold."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / SELECTION).exists():
            return cls()
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is damaged. Remove it, and give the `trace` command again.") from error

    def write(self, folder: Path) -> None:
        write_text(folder / SELECTION, self.model_dump_json() + "\n")

    def after(self, sources: Mapping[str, Source], stored: Iterable[str]) -> Self:
        """Once a command has asked for these sources, in a run that has the `stored` item ids."""
        known = {name: set(ids) for name, ids in self.sources.items()}
        # Format 1 did not note sources. Its items are taken for those of a file that overlaps them or names the folder.
        unknown, withdrawn = set(stored).difference(self.withdrawn, *known.values()), set(self.withdrawn)
        for name, source in sources.items():
            before = known.get(name, unknown if source.owns_folder or unknown & source.asked else set())
            lost = set() if source.held is None else before - source.held
            known[name] = (before - lost) | source.asked
            withdrawn |= lost
        covered = {name: sorted(ids) for name, ids in known.items()}
        return type(self)(sources=covered, withdrawn=sorted(withdrawn.difference(*known.values())))
