"""The list of a run's shards and its selection, by which a file that has been deleted is missed."""

from collections.abc import Iterable
from pathlib import Path

from secondthoughts.activations.files import write_text
from secondthoughts.activations.storage.selection import SELECTION

INVENTORY = "shards.txt"
TRACES, RESIDUALS = "traces", "residuals"


def missing_files(folder: Path) -> list[Path]:
    return sorted(_listed(folder) - _stored(folder))


def list_files(folder: Path, paths: Iterable[Path]) -> None:
    """Add files that are on disk. The caller holds the run's turn."""
    with (folder / INVENTORY).open("a", encoding="utf-8", newline="\n") as file:
        file.write(_lines(folder, paths))


def list_stored(folder: Path) -> None:
    """Add what a kill or an earlier format has left unlisted."""
    list_files(folder, _stored(folder) - _listed(folder))


def forget_missing(folder: Path) -> None:
    """List just what is there. The caller holds the run's lock."""
    write_text(folder / INVENTORY, _lines(folder, _stored(folder)))


def _lines(folder: Path, paths: Iterable[Path]) -> str:
    """Each begins a new line, so that it never runs on from one that a kill has cut short."""
    return "".join(f"\n{path.relative_to(folder).as_posix()}" for path in sorted(paths))


def _listed(folder: Path) -> set[Path]:
    path = folder / INVENTORY
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    return {folder / line for line in lines if line.endswith((".h5", ".json"))}


def _stored(folder: Path) -> set[Path]:
    return {path for pattern in (f"{TRACES}/*.h5", f"{RESIDUALS}/*.h5", SELECTION) for path in folder.glob(pattern)}
