"""Who may write to a run: one process, or one for each shard of its items."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import filelock

from secondthoughts.activations.errors import RunBusy, UserError

LOCK = ".lock"
Anything = TypeVar("Anything")


@dataclass(frozen=True)
class ItemShard:
    """Every `count`-th item of a study, from number `first` on."""

    first: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `I/N`. Job arrays count from 0 or from 1, so N/N is 0/N."""
        if not (found := re.fullmatch(r"(\d+)/([1-9]\d*)", text.strip())) or int(found[1]) > int(found[2]):
            raise UserError(f"A shard is written I/N, with I from 0 to N - 1 or from 1 to N, and {text!r} is not.")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def select(self, items: Sequence[Anything]) -> Sequence[Anything]:
        """Returns the items of this shard."""
        return items[self.first :: self.count]


WHOLE = ItemShard()


class ShardLock:
    """The right to write a shard's traces. The operating system takes it back from a process that dies."""

    def __init__(self, folder: Path, shard: ItemShard) -> None:
        self._folder, self._ending = folder, f"-of-{shard.count}"
        self._lock = filelock.FileLock(folder / f"{LOCK}-{shard.first}{self._ending}", blocking=False)
        self.shared = filelock.FileLock(folder / LOCK)
        """The lock that is held for a moment by whoever changes a file that all shards share."""

    def acquire(self) -> None:
        """Takes the lock, or raises `RunBusy` if another process writes any of the same items."""
        with self.shared:
            try:
                # Shards of another count overlap this one.
                for path in self._folder.glob(f"{LOCK}-*"):
                    if not path.name.endswith(self._ending):
                        with filelock.FileLock(path, blocking=False):
                            pass
                self._lock.acquire()
            except filelock.Timeout:
                raise RunBusy(f"Another process is writing to {self._folder}. Let it finish, or stop it.") from None

    def release(self) -> None:
        self._lock.release()
