"""Reading every stored byte of a run against its checksum, missing what is gone, and setting aside what fails."""

import json
from collections.abc import Iterator
from pathlib import Path

import h5py

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.index import Entry
from secondthoughts.activations.inventory import INVENTORY, missing_shards, strike_missing
from secondthoughts.activations.locks import WHOLE, Claim
from secondthoughts.activations.manifest import MANIFEST, Manifest
from secondthoughts.activations.outputs import OUTDATED, REPORT, TABLES, move_outdated
from secondthoughts.activations.run import ITEMS, RESIDUALS, TRACES, Run, read_items, read_unchanged_items
from secondthoughts.activations.trace import SERVED

DAMAGED = "damaged"
IRREPLACEABLE = (MANIFEST, ITEMS)


def damaged_files(folder: Path) -> dict[Path, str]:
    """With what is wrong with each, in the run and in the runs inside it."""
    if not (folder / MANIFEST).exists():
        raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
    faults = {path: fault for path in _stored_files(folder) if (fault := _fault(path))}
    for run in _runs(folder):
        is_sound = not any(run in path.parents for path in faults)
        unlisted = _lost_from_format_1(run) if is_sound and not (run / INVENTORY).exists() else []
        faults |= dict.fromkeys([*missing_shards(run), *unlisted], "it is missing")
    return faults


def _runs(folder: Path) -> list[Path]:
    return [path.parent for path in _stored_files(folder) if path.name == MANIFEST]


def _lost_from_format_1(folder: Path) -> list[Path]:
    """Format 1 kept no list, but it wrote a trace shard and a residual shard of one name, and each shows the other."""
    run, lost = Run.open(folder), []
    keys = {trace.residual_key for trace in run.traces}
    shards = sorted((folder / RESIDUALS).glob("*.h5"))
    for shard in shards:
        with h5py.File(shard, "r", locking=False) as file:
            if any("trace" in file[key] for key in set(file) - keys):
                lost.append(folder / TRACES / shard.name)
    if shards:
        bare = {Entry.of(trace) for trace in run.traces if not (trace.layers or trace.dtype.startswith(SERVED))}
        lost += [folder / RESIDUALS / name for name, entries in run.index.items() if bare.intersection(entries)]
    return [path for path in lost if not path.exists()]


def set_aside(folder: Path, paths: list[Path]) -> list[Path]:
    """Into `damaged/`, so that nothing is deleted. Returns those that a run cannot do without, which stay."""
    claim = Claim(folder, WHOLE)
    claim.take()
    try:
        for path in (path for path in paths if path.name not in IRREPLACEABLE and path.exists()):
            (place := folder / DAMAGED / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
        for run in _runs(folder):
            strike_missing(run)
        move_outdated(folder, REPORT + TABLES if any(path.parent.name == TRACES for path in paths) else ())
    finally:
        claim.release()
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
