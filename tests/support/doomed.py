"""What a process does until it is killed."""

from secondthoughts.activations import RunWriter
from secondthoughts.activations.storage import writer
from secondthoughts.experiments import tracing
from secondthoughts.experiments.backends.local import LocalBackend


def trace(study, writing):
    """It writes all the time, so that many kills fall into a write. `writing` hears when it is about to begin."""
    enter = RunWriter.__enter__
    RunWriter.__enter__ = lambda self: writing.send(True) or enter(self)
    writer.SECONDS_BETWEEN_SHARDS = 0.001
    LocalBackend._announce = lambda *_: None  # a forecast takes longer than these traces
    tracing.trace(study)
