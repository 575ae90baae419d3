"""The files of a run folder: their names, the inventory that shows when one is gone, and those that go out of date."""

import logging
from collections.abc import Iterable
from pathlib import Path

from secondthoughts.activations.files import write_text

MANIFEST, ITEMS, LENS = "manifest.json", "items.jsonl", "lens.h5"
SELECTION, INVENTORY = "selection.json", "shards.txt"
TRACES, RESIDUALS, OUTDATED, DAMAGED = "traces", "residuals", "outdated", "damaged"
REPORT = ("report.html", "summary.json", "hypotheses.csv", "figures/*.png", "figures/*.pdf")
TABLES = (
    *("answers.csv", "curves.csv", "effects.csv", "formats.csv"),
    *("cancellations.csv", "ablations.csv", "readout.csv"),
)
MORE_TABLES = "stages/tables.txt"
"""Names the tables that have been written besides those, so that they go out of date too."""


def tables_of(folder: Path) -> list[str]:
    """Returns the names of the tables that are made from a run's traces."""
    listed = (folder / MORE_TABLES).read_text(encoding="utf-8").splitlines() if (folder / MORE_TABLES).exists() else []
    return [*TABLES, *(Path(name).name for name in listed if name)]


def list_table(folder: Path, name: str) -> None:
    if name not in (known := tables_of(folder)):
        write_text(folder / MORE_TABLES, "".join(f"{table}\n" for table in (*known[len(TABLES) :], name)))


def move_outdated(folder: Path, patterns: Iterable[str]) -> None:
    """Moves the pages and tables that match into `outdated/`, so that none looks current once the run has changed."""
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        place = move_into(OUTDATED, folder, path)
        if path.name == "report.html":
            logging.getLogger(__name__).warning("The report is now %s. `secondthoughts report` makes a new one.", place)


def move_into(subfolder: str, folder: Path, path: Path) -> Path:
    """Moves a run's file to the same place under a subfolder, over any earlier one there, and returns its new path."""
    place = folder / subfolder / path.relative_to(folder)
    place.parent.mkdir(parents=True, exist_ok=True)
    return path.replace(place)


def missing_files(folder: Path) -> list[Path]:
    """Returns the files that the inventory lists and that are gone."""
    return sorted(_listed(folder) - _stored(folder))


def list_files(folder: Path, paths: Iterable[Path]) -> None:
    """Adds files that are on disk to the inventory. The caller holds the run's shared lock."""
    with (folder / INVENTORY).open("a", encoding="utf-8", newline="\n") as file:
        file.write(_lines(folder, paths))


def list_stored(folder: Path) -> None:
    """Adds to the inventory what a kill or an earlier format has left unlisted."""
    list_files(folder, _stored(folder) - _listed(folder))


def forget_missing(folder: Path) -> None:
    """Rewrites the inventory to list just what is there. The caller holds the run's lock."""
    write_text(folder / INVENTORY, _lines(folder, _stored(folder)))


def _lines(folder: Path, paths: Iterable[Path]) -> str:
    """Returns entries that each begin a new line, so that none runs on from one that a kill has cut short."""
    return "".join(f"\n{path.relative_to(folder).as_posix()}" for path in sorted(paths))


def _listed(folder: Path) -> set[Path]:
    path = folder / INVENTORY
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    return {folder / line for line in lines if line.endswith((".h5", ".json"))}


def _stored(folder: Path) -> set[Path]:
    return {path for pattern in (f"{TRACES}/*.h5", f"{RESIDUALS}/*.h5", SELECTION) for path in folder.glob(pattern)}
