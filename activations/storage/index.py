"""Which trace lies in which shard, so that a large run opens without reading them. It can always be rebuilt."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import overload

from secondthoughts.activations.doses import shared_dose
from secondthoughts.activations.files import write_text
from secondthoughts.activations.trace import Trace, TraceStatus

INDEX = "index.json"
FEWEST_INDEXED = 2000
"""Fewer traces are read as quickly as they are looked up."""


Index = dict[str, list[TraceStatus]]
"""The statuses of each shard's traces in order, by the shard's name."""


def read_index(folder: Path) -> Index:
    """Returns the index without the shards that have gone or changed in size. It is empty if missing or damaged."""
    try:
        stored = json.loads((folder / INDEX).read_bytes())
        sizes = {path.name: path.stat().st_size for path in folder.glob("*.h5")}
        return {name: list(map(_status, rows)) for name, (size, rows) in stored.items() if sizes.get(name) == size}
    except (OSError, ValueError, TypeError, AttributeError, LookupError):
        return {}


def _status(row: list) -> TraceStatus:
    row[2] = shared_dose(row[2])
    return TraceStatus._make(row)


def extend_index(folder: Path, shards: Mapping[str, list[TraceStatus]]) -> None:
    """Adds these shards to the index, if the run is large enough to have one."""
    known = read_index(folder)
    index = known | dict(shards)
    if len(index) > len(known) and sum(map(len, index.values())) >= FEWEST_INDEXED:
        sized = {name: [(folder / name).stat().st_size, rows] for name, rows in index.items()}
        write_text(folder / INDEX, json.dumps(sized, separators=(",", ":")))


class LazyTraces(Sequence[Trace]):
    """Traces by their shard and row, which are read when first needed. `read` has to cache the shards."""

    def __init__(self, places: Sequence[tuple[str, int]], read: Callable[[str], list[Trace]]) -> None:
        self._places, self._read = places, read

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, at: int) -> Trace: ...

    @overload
    def __getitem__(self, at: slice) -> list[Trace]: ...

    def __getitem__(self, at: int | slice) -> Trace | list[Trace]:
        if isinstance(at, slice):
            return [self._read(shard)[row] for shard, row in self._places[at]]
        shard, row = self._places[at]
        return self._read(shard)[row]
