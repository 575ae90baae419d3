"""Where a model runs: here (`local`), on a server (`served`) or behind an API (`closed`). Each is a `Backend`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, Self, TypeVar

from secondthoughts.activations import Manifest, Run, Trace
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.study import Design, Study

Emit = Callable[[Trace], None]
"""Stores a finished trace. It may be called from any thread."""


class Pending(Protocol):
    """What a run lacks, in the jobs or requests of one back end."""

    @property
    def traces(self) -> int: ...

    @property
    def tokens(self) -> int:
        """About how many tokens a meter will count for them."""

    def ready(self) -> Self:
        """Returns the part that can be made now. The rest builds on it, and is planned again afterwards."""


Work = TypeVar("Work", bound=Pending)


class Backend(Protocol[Work]):
    """A study's model, as `tracing` drives it. Making one checks the study, but loads, sends and writes nothing."""

    study: Study
    design: Design
    manifest: Manifest

    def plan(self, run: Run | None, shard: ItemShard) -> Work:
        """Returns what the run lacks of a shard's items."""

    def forecast(self, pending: Work) -> list[str]:
        """Returns a dry run's lines on what that would cost."""

    def session(self, pending: Work) -> AbstractContextManager[None]:
        """Says what it will cost or refuses it, and has the model ready inside the `with` block."""

    def generate(self, pending: Work, meter: Meter, emit: Emit) -> None:
        """Makes the traces, within a session."""

    def finish(self, run: Run, shard: ItemShard) -> None:
        """Adds the files that go beside the traces, whether or not any trace was made. Most back ends have none."""
        return
