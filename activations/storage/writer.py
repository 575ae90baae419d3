"""Adding to a run folder, off the thread that computes."""

import os
import queue
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.files import nearest_existing, write_text
from secondthoughts.activations.item import Item, with_joined_groups
from secondthoughts.activations.residuals import HeldResiduals, Site, write_residual_shard
from secondthoughts.activations.settings import Recording
from secondthoughts.activations.storage.folder import (
    ITEMS,
    MANIFEST,
    REPORT,
    RESIDUALS,
    TRACES,
    list_files,
    list_stored,
    move_outdated,
    tables_of,
)
from secondthoughts.activations.storage.index import extend_index
from secondthoughts.activations.storage.locks import LOCK, WHOLE, ItemShard, ShardLock
from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.storage.run import Run, read_items, read_unchanged_items
from secondthoughts.activations.storage.selection import Selection, Sources
from secondthoughts.activations.storage.shards import write_trace_shard
from secondthoughts.activations.trace import Trace

SECONDS_BETWEEN_SHARDS = 4.0
MOST_WAITING, MOST_WAITING_BYTES = 256, 2**29


class RunWriter:
    """Creates a run or grows one. Inside the `with` block it is the only writer of its `shard` of the items.

    A trace given to `add` is on disk within seconds, and at the latest when the block ends, however it ends.
    """

    run: Run
    """The run as it stood on entering, with the new items."""

    def __init__(
        self,
        path: str | Path,
        manifest: Manifest,
        items: Sequence[Item],
        shard: ItemShard = WHOLE,
        *,
        sources: Sources | None = None,
        dry_run: bool = False,
    ) -> None:
        """Checks that the folder can take these settings and items. Nothing is written before the `with` block.

        `sources` say where the items come from, so that those which a file has lost are withdrawn from the results.
        For a dry run the folder may be busy or read-only.
        """
        self.path, self.manifest, self.items, self.shard = Path(path), manifest, items, shard
        self._sources = sources or Sources()
        self._merged_items()
        self._lock = ShardLock(self.path, shard)
        nearest = nearest_existing(self.path)
        if not (nearest.is_dir() and (dry_run or os.access(nearest, os.W_OK))):
            raise UserError(f"{self.path} cannot be written: {nearest} is not a folder that you may write to.")
        if (self.path / MANIFEST).exists() and not dry_run:
            self._lock.acquire()
            self._lock.release()
        self._waiting: queue.SimpleQueue[Trace] = queue.SimpleQueue()
        self._hurry, self._closing = threading.Event(), False
        self._queue_changed, self._held = threading.Condition(), 0
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_writing, name="run writer")

    @property
    def _is_inner(self) -> bool:
        """Whether this run lies in another whose report shows it, as a rater's or a rival's does."""
        return (self.path.parent / MANIFEST).exists()

    def _merged_items(self) -> list[Item]:
        stored: list[Item] = []
        # Listed first, since another shard's writer may be creating the run just now.
        foreign = self.path.is_file() or (self.path.exists() and any(map(_is_foreign, self.path.iterdir())))
        if (self.path / MANIFEST).exists():
            if differences := Manifest.read(self.path).differences(self.manifest):
                advice = "Use the run's settings to resume it, or another folder for a new run."
                if any(difference.startswith("recording") for difference in differences):
                    advice += " `secondthoughts record` adds layers and cuts to a run."
                raise UserError(f"{self.path} was made with other settings: {'; '.join(differences)}. {advice}")
            stored = read_unchanged_items(self.path)
        elif foreign:
            raise UserError(f"{self.path} is not a run and not an empty folder. Choose another folder.")
        merged = {item.id: item for item in stored}
        as_opened = {item.id: item for item in with_joined_groups(stored)}
        for item in self.items:
            known = merged.setdefault(item.id, item)
            # An inner run goes by the groups of the outer one, which may have been joined since.
            compared = replace(item, group=known.group) if self._is_inner else item
            if compared not in (known, as_opened.get(item.id)):
                changed = ", ".join(name for name, value in vars(item).items() if vars(known)[name] != value)
                raise UserError(
                    f"Item {item.id!r} differs from the one in {self.path} in its {changed}. "
                    "Give it a new id, or use another folder."
                )
        return list(merged.values())

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        try:
            self._open()
        except BaseException:
            self._lock.release()
            raise
        self._thread.start()
        return self

    def _open(self) -> None:
        self.register()
        if self.shard == WHOLE:  # else they may be another shard's work in hand
            for draft in (*(self.path / TRACES).glob(".*.draft"), *(self.path / RESIDUALS).glob(".*.draft")):
                draft.unlink()
        self.run = Run.open(self.path, self._item_ids())
        self._index = dict(self.run.index)
        self._progress = {trace.id: trace.status.progress for trace in self.run.traces}
        self._stored_residuals = {
            (trace.key_at(site), site, layer)
            for trace in self.run.traces
            for site in get_args(Site)
            for layer in trace.layers_at(site)
        }

    def _selection(self, stored: Sequence[Item]) -> Selection:
        return Selection.read(self.path).after(self._sources, (item.id for item in stored))

    def _item_ids(self) -> set[str]:
        if self.shard != WHOLE:
            return {item.id for item in self.shard.select(self.items)}
        stored = read_items(self.path)
        return {item.id for item in stored}.difference(self._selection(stored).withdrawn)

    def stored(self) -> Run | None:
        """Returns the run as it is now, with the traces of this writer's shard, or None if there is none yet."""
        return Run.open(self.path, self._item_ids()) if (self.path / MANIFEST).exists() else None

    def register(self) -> None:
        """Stores the items, which of them are asked for, and the manifest. They may change when no trace is lacking."""
        with self._lock.shared:
            items = self._merged_items()
            stored = Manifest.read(self.path) if (self.path / MANIFEST).exists() else None
            before, selection = Selection.read(self.path), self._selection(read_items(self.path) if stored else [])
            item_hash = digest(list(map(Item.as_stored, items)))
            manifest = (stored or self.manifest).including(self.manifest).model_copy(update={"item_hash": item_hash})
            if manifest != stored:
                write_text(self.path / ITEMS, "".join(item.to_json() + "\n" for item in items))
                manifest.write(self.path)
            if selection.withdrawn != before.withdrawn:
                move_outdated(self.path, [*REPORT, *tables_of(self.path)])
            if selection != before:
                selection.write(self.path)
            list_stored(self.path)

    def add(self, trace: Trace) -> None:
        """Stores whatever of this trace the run lacks: the trace itself, further cuts or further layers."""
        self._raise_failure()
        with self._queue_changed:
            self._waiting.put(trace)
            self._held += _bytes_held(trace)
            while self._held > MOST_WAITING_BYTES:  # the disk is behind, and waiting traces hold memory
                self._hurry.set()
                self._queue_changed.wait()

    def declare(self, recording: Recording) -> None:
        """Notes that every trace now has this recording too, so that traces made later get it as well."""
        manifest = Manifest.read(self.path)
        manifest.model_copy(update={"recording": manifest.recording.including(recording)}).write(self.path)

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._hurry.set()
        try:
            self._thread.join()
            with self._lock.shared, suppress(OSError):  # the run is whole without it
                extend_index(self.path / TRACES, self._index)
        finally:
            self._lock.release()
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure:
            raise UserError(
                f"Could not write to {self.path} ({self._failure}). What is stored is whole; the same command resumes."
            ) from self._failure

    def _keep_writing(self) -> None:
        last_round = False
        while not last_round:
            self._hurry.wait(SECONDS_BETWEEN_SHARDS)
            self._hurry.clear()
            last_round = self._closing
            traces = [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                self._write(traces)
            except Exception as error:  # raised on the computing thread, by the next `add`
                self._failure = error
            with self._queue_changed:
                self._held -= sum(map(_bytes_held, traces))
                traces.clear()
                self._queue_changed.notify_all()

    def _write(self, traces: Sequence[Trace]) -> None:
        name = f"{uuid.uuid4().hex[:16]}.h5"
        residuals = {
            (trace.key_at(site), site, layer): values
            for trace in traces
            if isinstance(trace.source, HeldResiduals)
            for (site, layer), values in trace.source.arrays.items()
            if (trace.key_at(site), site, layer) not in self._stored_residuals
        }
        # Residuals go first, so that a trace on disk always has them.
        if residuals:
            write_residual_shard(self.path / RESIDUALS / name, residuals)
            self._stored_residuals |= residuals.keys()
            with self._lock.shared:
                list_files(self.path, [self.path / RESIDUALS / name])
        if fresh := [trace for trace in traces if trace.status.progress > self._progress.get(trace.id, (-1, 0))]:
            with self._lock.shared:
                move_outdated(self.path, [*REPORT, *tables_of(self.path)])
                if self._is_inner:
                    move_outdated(self.path.parent, REPORT)
            write_trace_shard(self.path / TRACES / name, fresh)
            self._index[name] = [trace.status for trace in fresh]
            self._progress |= {trace.id: trace.status.progress for trace in fresh}
            with self._lock.shared:
                list_files(self.path, [self.path / TRACES / name])


def _bytes_held(trace: Trace) -> int:
    arrays = trace.source.arrays.values() if isinstance(trace.source, HeldResiduals) else ()
    return max(sum(array.nbytes for array in arrays), MOST_WAITING_BYTES // MOST_WAITING)


def _is_foreign(entry: Path) -> bool:
    """Returns whether a folder entry is more than what a kill before the first manifest could have left."""
    return not entry.name.startswith(".") and not (entry.name == ITEMS and (entry.parent / LOCK).exists())
