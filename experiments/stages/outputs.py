"""The files of `probe`, `locate` and `readout`, and how a new set takes the place of an old one.

A stage computes everything first, so that a kill in that time leaves the old files as they were. It then removes all of
them, writes the new ones, and saves its result last. At no moment does the folder hold files of two fits.
"""

from secondthoughts.activations import Run
from secondthoughts.activations.storage.outputs import REPORT, move_outdated
from secondthoughts.experiments.stages.results import drop_result, stage_file
from secondthoughts.probes.readout.rule import METHODS

PROBE_FILES = ("probe.h5", *(f"probe-{name}.h5" for name in ("final", "cancelled", "options", "paraphrase")))
READOUT_FILES = ("readout.h5", *(f"readout-{method}.h5" for method in METHODS))


def clear_locate(run: Run) -> None:
    """Remove what `locate` wrote."""
    _retire(run, "locate")
    _remove(run, "cancellations.csv")


def clear_probe(run: Run, *, fitted: bool) -> None:
    """Remove what `probe` wrote and what was made from it. Saved probes go only if new ones have been `fitted`."""
    _retire(run, "probe")
    clear_locate(run)
    stage_file(run, "tracks.h5").unlink(missing_ok=True)
    _remove(run, "curves.csv", *(PROBE_FILES if fitted else ()))


def clear_readout(run: Run, *, fitted: bool) -> None:
    """Remove what `readout` wrote. Saved readouts go only if new ones have been `fitted`."""
    _retire(run, "readout")
    _remove(run, "readout.csv", *(READOUT_FILES if fitted else ()))


def _retire(run: Run, stage: str) -> None:
    """Take away a stage's result, and before it the report that shows it."""
    move_outdated(run.path, REPORT)
    drop_result(run, stage)


def _remove(run: Run, *names: str) -> None:
    for name in names:
        (run.path / name).unlink(missing_ok=True)
