"""Reading a run folder."""

import json
import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from secondthoughts.activations.digests import digest, prefix_digests
from secondthoughts.activations.doses import Dose
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import leaving_out_damage
from secondthoughts.activations.item import Item, with_joined_groups
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.residuals import StoredResiduals
from secondthoughts.activations.storage.folder import ITEMS, LENS, MANIFEST, RESIDUALS, TRACES, missing_files
from secondthoughts.activations.storage.index import Index, LazyTraces, read_index
from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.storage.selection import Selection
from secondthoughts.activations.storage.shards import read_trace_shard
from secondthoughts.activations.trace import Trace


def read_items(folder: Path) -> list[Item]:
    try:
        with (folder / ITEMS).open(encoding="utf-8") as lines:
            return [Item(**json.loads(line)) for line in lines]
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder / ITEMS} is missing or damaged ({error}).") from error


def read_unchanged_items(folder: Path) -> list[Item]:
    """Returns the stored items, or raises a `UserError` if they have been edited.

    Items are only ever added, and before the manifest is written. So its hash is that of the first so many.
    """
    known, items = Manifest.read(folder).item_hash, read_items(folder)
    if known not in prefix_digests(map(Item.as_stored, items)):
        raise UserError(f"{folder / ITEMS} has been edited, so its traces may not fit it. Restore it from a copy.")
    return items


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One model's traces, as they stood when the folder was opened. Residuals stay on disk until asked for."""

    path: Path
    manifest: Manifest
    items: Sequence[Item]
    """The items that have been asked for. Groups that share a prompt are joined."""
    traces: Sequence[Trace]
    """The traces, ordered by item, condition, dose and seed, whatever the order in which they finished."""
    index: Index = field(default_factory=dict)
    withdrawn: Sequence[Item] = ()
    """Items that their file no longer holds. Their traces stay stored, and are in no result."""
    joined: Sequence[tuple[str, str]] = ()
    """The id and the new group of each item whose group has been joined to another."""

    @classmethod
    def open(cls, path: str | Path, only: Container[str] | None = None) -> Self:
        """Opens the run in a folder. `only` keeps just the traces of the items with these ids, withdrawn or not.

        A shard that is damaged or has been deleted is left out, with a warning.
        """
        folder = Path(path)
        manifest = Manifest.read(folder)
        # Shards are listed first: a writer stores an item before any trace of it.
        index, names = read_index(folder / TRACES), sorted(shard.name for shard in (folder / TRACES).glob("*.h5"))
        stored = {item.id: item for item in read_items(folder)}
        withdrawn = {id_ for id_ in Selection.read(folder).withdrawn if only is None or id_ not in only}
        asked = with_joined_groups([item for item in stored.values() if item.id not in withdrawn])
        items = stored | {item.id: item for item in asked}
        if lost := [path for path in missing_files(folder) if path.parent.name != RESIDUALS]:
            logging.getLogger(__name__).warning("%s is missing. `secondthoughts verify` lists all that is.", lost[0])
        residuals = StoredResiduals(folder / RESIDUALS)

        @cache
        def read(name: str) -> list[Trace]:
            return read_trace_shard(folder / TRACES / name, items, residuals, manifest)

        lazy = bool(index)
        for name in (name for name in names if name not in index):
            with leaving_out_damage():
                index[name] = [trace.status for trace in read(name)]
        traces = LazyTraces(_places(index, [item.id for item in asked if only is None or item.id in only]), read)
        left_out = [item for item in stored.values() if item.id in withdrawn]
        joined = [(item.id, item.group) for item in asked if item.group != stored[item.id].group]
        return cls(folder, manifest, asked, traces if lazy else list(traces), index, left_out, joined)

    def inner(self, name: str) -> "Run | None":
        """Returns the run that a command has put into a folder of this one, if it has."""
        return Run.open(self.path / name) if (self.path / name / MANIFEST).exists() else None

    @property
    def doses(self) -> list[Dose]:
        """The doses of the run's traces, from the least thinking to the most."""
        return sorted({trace.dose for trace in self.traces}, key=lambda dose: dose.order)

    @property
    def unsteered(self) -> list[Trace]:
        """The traces whose thinking and activations are the model's own."""
        return [trace for trace in self.traces if not trace.is_steered]

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that were recorded for every trace, apart from steered ones, to which none can be added."""
        recorded = [set(trace.layers) for trace in self.unsteered or self.traces]
        return tuple(sorted(set.intersection(*recorded))) if recorded else ()

    @property
    def lens(self) -> Lens:
        """The model's logit lens for the first tokens of the options."""
        return Lens.load(self.path / LENS)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the traces, their forced answers and their groups, by which a stale result can be told."""
        curves = [(t.id, t.residual_key, t.measured // max(len(t.item.scored), 1)) for t in self.traces]
        return digest([*curves, *self.joined])

    @cached_property
    def revised_answers(self) -> str:
        """A hash of the written answers that have been revised. It is empty while all are as they were first stored."""
        revised = [(trace.id, trace.answer) for trace in self.traces if trace.revision]
        return digest(revised) if revised else ""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.manifest.model.name}, {len(self.items)} items, {len(self.traces)} traces>"


def _places(index: Index, items: Sequence[str]) -> list[tuple[str, int]]:
    """Returns the shard and row of each of these items' traces. Of a trace's copies it takes the furthest."""
    rank = {id_: position for position, id_ in enumerate(items)}
    # The garbage collector would walk every key that held a `Dose`, which slows the opening of a large run.
    plain = {dose: (dose.order, str(dose)) for dose in {status.dose for shard in index.values() for status in shard}}
    best: dict[tuple, tuple[tuple[int, int], str, int]] = {}
    for name, statuses in index.items():
        for row, status in enumerate(statuses):
            if status.item in rank:
                order, dose = plain[status.dose]
                key = rank[status.item], status.condition, order, status.seed, dose
                place = status.progress, name, row
                best[key] = max(best.get(key, place), place)
    return [best[key][1:] for key in sorted(best)]
