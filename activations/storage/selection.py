"""Which of a run's items its results cover. A run keeps every item and trace, also those no longer asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import write_text
from secondthoughts.activations.settings import Frozen
from secondthoughts.activations.storage.folder import SELECTION


@dataclass(frozen=True)
class Sources:
    """What one command takes from item files and sets, as item ids by the source's name."""

    asked: Mapping[str, set[str]] = field(default_factory=dict)
    held: Mapping[str, set[str]] = field(default_factory=dict)
    """All that each file holds now, asked for or not. A set never loses an item."""
    study: str | None = None
    """The name of the study file that lists these sources."""
    name_the_folder: bool = False


class Selection(Frozen):
    """What has been asked for in a run, and the items that are withdrawn from its results."""

    sources: dict[str, list[str]] = {}
    """By a source's name, the ids that have been asked for and that it still holds."""
    studies: dict[str, list[str]] = {}
    """By a study file's name, the sources that it listed last."""
    withdrawn: list[str] = []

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

    def after(self, given: Sources, stored: Iterable[str]) -> Self:
        """Returns the selection once a command has asked for these sources, in a run with the `stored` item ids."""
        sources = {name: set(ids) for name, ids in self.sources.items()}
        # Format 1 did not note sources. Its items are taken for those of a file that overlaps them or names the folder.
        unknown = set(stored).difference(self.withdrawn, *sources.values())
        for name in given.held.keys() - sources.keys():
            sources[name] = set(unknown) if given.name_the_folder or unknown & given.held[name] else set()

        lost = set[str]()
        for name, held in given.held.items():
            lost |= sources[name] - held
            sources[name] &= held
        studies = self.studies | ({given.study: sorted(given.asked)} if given.study else {})
        for name in set(self.studies.get(given.study or "", ())).difference(*studies.values()):
            lost |= sources.pop(name, set())
        for name, asked in given.asked.items():
            sources[name] = sources.get(name, set()) | asked
        return type(self)(
            sources={name: sorted(ids) for name, ids in sources.items()},
            studies=studies,
            withdrawn=sorted(lost.union(self.withdrawn).difference(*sources.values())),
        )
