"""Reading a run folder."""

import json
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from secondthoughts.activations.digests import digest
from secondthoughts.activations.doses import dose_order
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import leaving_out_damage
from secondthoughts.activations.index import Entry, Index, LazyTraces, read_index
from secondthoughts.activations.item import Item, hashes_of_starts
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.manifest import Manifest
from secondthoughts.activations.residuals import StoredResiduals
from secondthoughts.activations.shards import read_trace_shard
from secondthoughts.activations.trace import Trace

ITEMS, TRACES, RESIDUALS, LENS = "items.jsonl", "traces", "residuals", "lens.h5"


def read_items(folder: Path) -> list[Item]:
    try:
        with (folder / ITEMS).open(encoding="utf-8") as lines:
            return [Item(**json.loads(line)) for line in lines]
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder / ITEMS} is missing or damaged ({error}).") from error


def read_unchanged_items(folder: Path) -> list[Item]:
    """Items are only ever added, and before the manifest is written. So its hash is that of the first so many."""
    known, items = Manifest.read(folder).item_hash, read_items(folder)
    if known not in hashes_of_starts(items):
        raise UserError(f"{folder / ITEMS} has been edited, so its traces may not fit it. Restore it from a copy.")
    return items


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One model's traces, as they stood when the folder was opened. Residuals stay on disk until asked for."""

    path: Path
    manifest: Manifest
    items: Sequence[Item]
    traces: Sequence[Trace]
    """Ordered by item, condition, dose and seed, whatever the order in which they finished."""
    index: Index = field(default_factory=dict)

    @classmethod
    def open(cls, path: str | Path, only: Container[str] | None = None) -> Self:
        """`only` keeps the traces of the items with these ids. A damaged shard is left out, with a warning."""
        folder = Path(path)
        manifest = Manifest.read(folder)
        # Shards are listed first: a writer stores an item before any trace of it.
        index, names = read_index(folder / TRACES), sorted(shard.name for shard in (folder / TRACES).glob("*.h5"))
        items = {item.id: item for item in read_items(folder)}
        residuals = StoredResiduals(folder / RESIDUALS)

        @cache
        def read(name: str) -> list[Trace]:
            return read_trace_shard(folder / TRACES / name, items, residuals, manifest.model)

        lazy = bool(index)
        for name in (name for name in names if name not in index):
            with leaving_out_damage():
                index[name] = list(map(Entry.of, read(name)))
        traces = LazyTraces(_places(index, [id_ for id_ in items if only is None or id_ in only]), read)
        return cls(folder, manifest, list(items.values()), traces if lazy else list(traces), index)

    @property
    def doses(self) -> list[str]:
        return sorted({trace.dose for trace in self.traces}, key=dose_order)

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that were recorded for every trace."""
        recorded = [set(trace.layers) for trace in self.traces]
        return tuple(sorted(set.intersection(*recorded))) if recorded else ()

    @property
    def lens(self) -> Lens:
        return Lens.load(self.path / LENS)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the run gains a trace or a forced answer, so that a stale result can be told."""
        return digest([(t.id, t.residual_key, t.measured // len(t.item.options)) for t in self.traces])

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.manifest.model.name}, {len(self.items)} items, {len(self.traces)} traces>"


def _places(index: Index, items: Sequence[str]) -> list[tuple[str, int]]:
    """Adding cuts stores a trace again, with the old cuts among the new. So the copy that holds most is taken."""
    rank = {id_: position for position, id_ in enumerate(items)}
    best: dict[tuple, tuple[int, str, int]] = {}
    for name, entries in index.items():
        for row, (item, condition, dose, seed, measured) in enumerate(entries):
            if item in rank:
                key, place = (rank[item], condition, *dose_order(dose), seed, dose), (measured, name, row)
                best[key] = max(best.get(key, place), place)
    return [best[key][1:] for key in sorted(best)]
