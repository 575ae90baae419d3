"""Reading a run folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from secondthoughts.activations.errors import UserError
from secondthoughts.activations.item import Item, digest
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.manifest import Manifest
from secondthoughts.activations.residuals import StoredResiduals
from secondthoughts.activations.shards import read_trace_shard
from secondthoughts.activations.trace import Trace

ITEMS, TRACES, RESIDUALS, LENS = "items.jsonl", "traces", "residuals", "lens.h5"


def dose_order(dose: str) -> tuple[int, int]:
    """Sorts doses from the least thinking to the most."""
    if dose.isdecimal():
        return 2, int(dose)
    return {"off": 0, "empty": 1, "minimal": 3, "low": 4, "medium": 5, "high": 6, "natural": 8}.get(dose, 7), 0


def read_items(folder: Path) -> list[Item]:
    try:
        with (folder / ITEMS).open(encoding="utf-8") as lines:
            return [Item(**json.loads(line)) for line in lines]
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{folder / ITEMS} is missing or damaged ({error}).") from error


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One model's traces, as they stood when the folder was opened. Residuals stay on disk until asked for."""

    path: Path
    manifest: Manifest
    items: Sequence[Item]
    traces: Sequence[Trace]
    """Ordered by item, condition, dose and seed, whatever the order in which they finished."""

    @classmethod
    def open(cls, path: str | Path) -> Self:
        folder = Path(path)
        manifest = Manifest.read(folder)
        # Shards are listed first: a writer stores an item before any trace of it.
        shards = sorted((folder / TRACES).glob("*.h5"))
        items = {item.id: item for item in read_items(folder)}
        residuals = StoredResiduals(folder / RESIDUALS)
        stored = [trace for shard in shards for trace in read_trace_shard(shard, items, residuals, manifest.model)]
        # Adding cuts stores a trace again, with the old cuts among the new.
        traces = {trace.id: trace for trace in sorted(stored, key=lambda trace: trace.measured)}
        rank = {id_: position for position, id_ in enumerate(items)}
        ordered = sorted(traces.values(), key=lambda t: (rank[t.item.id], t.condition, dose_order(t.dose), t.seed))
        return cls(folder, manifest, list(items.values()), ordered)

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

    @property
    def fingerprint(self) -> str:
        """Changes when the run gains a trace or a cut, so that a stale result can be told from a current one."""
        return digest([(trace.id, trace.residual_key, len(trace.cuts)) for trace in self.traces])

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.manifest.model.name}, {len(self.items)} items, {len(self.traces)} traces>"
