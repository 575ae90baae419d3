"""The lock of a run, for a command that adds something other than traces to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from secondthoughts.activations import Manifest, Run, RunWriter


@contextmanager
def locked(run: Run) -> Iterator[Run]:
    """Holds the run's lock, and gives the run: opened again, if its folder has changed since it was opened."""
    with RunWriter(run.path, Manifest.read(run.path), []) as writer:
        now = writer.run
        unchanged = (now.manifest, now.items, now.index.keys()) == (run.manifest, run.items, run.index.keys())
        yield run if unchanged else now
