"""The list of a run's shards, by which one that has been deleted is missed."""

from collections.abc import Iterable
from pathlib import Path

from secondthoughts.activations.files import write_text

INVENTORY = "shards.txt"


def listed_shards(folder: Path) -> set[str]:
    """As paths within the run. A last line that a kill has cut short is passed over."""
    path = folder / INVENTORY
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    return {line for line in lines if line.endswith(".h5")}


def missing_shards(folder: Path, within: str = "") -> list[Path]:
    """All of them, or those `within` one of the run's folders."""
    paths = (folder / name for name in sorted(listed_shards(folder)) if name.startswith(within))
    return [path for path in paths if not path.exists()]


def list_shards(folder: Path, shards: Iterable[Path]) -> None:
    """Add shards that are on disk. The caller holds the run's turn."""
    if names := [shard.relative_to(folder).as_posix() for shard in shards]:
        with (folder / INVENTORY).open("a", encoding="utf-8", newline="\n") as file:
            file.write("\n" + "\n".join(names))


def strike_missing(folder: Path) -> None:
    """Keep only the shards that are there. The caller holds the run's lock."""
    names = (name for name in sorted(listed_shards(folder)) if (folder / name).exists())
    write_text(folder / INVENTORY, "\n".join(names))
