"""Reading every stored byte of a run against its checksum, and setting aside what fails."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.locks import WHOLE, Claim
from secondthoughts.activations.manifest import MANIFEST, Manifest
from secondthoughts.activations.run import ITEMS, read_items, read_unchanged_items

DAMAGED = "damaged"
IRREPLACEABLE = (MANIFEST, ITEMS)


def damaged_files(folder: Path) -> dict[Path, str]:
    """With what is wrong with each, in the run and in the runs inside it."""
    if not (folder / MANIFEST).exists():
        raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
    return {path: fault for path in _stored_files(folder) if (fault := _fault(path))}


def set_aside(folder: Path, paths: list[Path]) -> list[Path]:
    """Into `damaged/`, so that nothing is deleted. Returns those that a run cannot do without, which stay."""
    claim = Claim(folder, WHOLE)
    claim.take()
    try:
        for path in (path for path in paths if path.name not in IRREPLACEABLE):
            (place := folder / DAMAGED / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
    finally:
        claim.release()
    return [path for path in paths if path.name in IRREPLACEABLE]


def _stored_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".h5", ".json") and path.relative_to(folder).parts[0] != DAMAGED:
            yield from [path, path.with_name(ITEMS)] if path.name == MANIFEST else [path]


def _fault(path: Path) -> str:
    try:
        if path.name == MANIFEST:
            Manifest.read(path.parent)
        elif path.name == ITEMS:
            (read_items if _fault(path.with_name(MANIFEST)) else read_unchanged_items)(path.parent)
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            with h5py.File(path, "r", locking=False) as file:
                dict(file.attrs)
                file.visititems(_read)
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        return str(error)
    return ""


def _read(_: str, part: h5py.Group | h5py.Dataset) -> None:
    dict(part.attrs)
    if isinstance(part, h5py.Dataset):
        part[()]
