"""Reading every stored byte of a run against its checksum, missing what is gone, and setting aside what fails."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.storage.folder import (
    DAMAGED,
    INVENTORY,
    ITEMS,
    MANIFEST,
    OUTDATED,
    REPORT,
    RESIDUALS,
    SELECTION,
    TRACES,
    forget_missing,
    missing_files,
    move_into,
    move_outdated,
    tables_of,
)
from secondthoughts.activations.storage.locks import WHOLE, ShardLock
from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.storage.run import Run, read_items, read_unchanged_items
from secondthoughts.activations.storage.selection import Selection
from secondthoughts.activations.trace import SERVED

IRREPLACEABLE = (MANIFEST, ITEMS)


def damaged_files(folder: Path) -> dict[Path, str]:
    """Returns what is wrong with each damaged or missing file, in the run and in the runs inside it."""
    if not (folder / MANIFEST).exists():
        raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
    faults = {path: fault for path in _stored_files(folder) if (fault := _fault(path))}
    for run in _runs(folder):
        faults |= dict.fromkeys(missing_files(run), "it is missing")
        if not ((run / INVENTORY).exists() or any(run in path.parents for path in faults)):
            faults |= _lost_from_format_1(run)
    return faults


def _runs(folder: Path) -> list[Path]:
    return [path.parent for path in _stored_files(folder) if path.name == MANIFEST]


def _lost_from_format_1(folder: Path) -> dict[Path, str]:
    """Format 1 kept no list of its shards, but traces and residuals each show when the other is gone."""
    run, recorded = Run.open(folder), set[str]()
    for shard in (folder / RESIDUALS).glob("*.h5"):
        with h5py.File(shard, "r", locking=False) as file:
            recorded.update(key for key in list(file) if "trace" in file[key])
    faults, layers = {}, set(run.manifest.recording.layers)
    if orphans := recorded - {trace.residual_key for trace in run.traces}:
        faults[folder / TRACES / "*.h5"] = f"it is missing the traces of {len(orphans)} stored residuals"
    # A run may have been copied without any of its residuals, and a server gives none.
    bare = [trace for trace in run.traces if layers - set(trace.layers) and not trace.dtype.startswith(SERVED)]
    if recorded and bare:
        faults[folder / RESIDUALS / "*.h5"] = f"it is missing layers of {len(bare)} traces"
    return faults


def set_aside(folder: Path, paths: list[Path]) -> list[Path]:
    """Moves files into `damaged/`, so that nothing is deleted. Returns those that a run needs, which stay."""
    lock = ShardLock(folder, WHOLE)
    lock.acquire()
    try:
        for path in paths:
            if path.name not in IRREPLACEABLE and path.exists():
                move_into(DAMAGED, folder, path)
        for run in _runs(folder):
            # Nothing else says which items were withdrawn, so all are until they are asked for again.
            if run / SELECTION in paths and run / ITEMS not in paths:
                Selection(withdrawn=[item.id for item in read_items(run)]).write(run)
            forget_missing(run)
        if any(path.parent.name == TRACES or path.name == SELECTION for path in paths):
            move_outdated(folder, [*REPORT, *tables_of(folder)])
    finally:
        lock.release()
    return [path for path in paths if path.name in IRREPLACEABLE]


def _stored_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".h5", ".json") and path.relative_to(folder).parts[0] not in (DAMAGED, OUTDATED):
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
