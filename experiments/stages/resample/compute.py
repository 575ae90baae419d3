"""The entry to `resample`. It is apart from `sampling.py`, so that the report can import this stage without torch."""

from collections.abc import Sequence
from typing import Unpack

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.experiments.stages.cells import closed_as_usual, fullest
from secondthoughts.experiments.stages.label.courses import reading_courses
from secondthoughts.experiments.stages.resample.result import ResampleResult
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.probes import follow

USUAL_TRACES = 10


def resample(
    run: Run,
    traces: int | Sequence[str] = USUAL_TRACES,
    *,
    budget: int | None = None,
    dry_run: bool = False,
    **options: Unpack[ModelOptions],
) -> ResampleResult | Skipped:
    """Thinks on from every sentence boundary of some traces, many times, and writes `resample.csv`.

    `traces` is their number or their ids. `budget` is about how many tokens to generate in all, by default enough for
    8 rollouts a boundary. The same call again resumes, and a higher budget reuses what is stored. The `options` are
    `dtype`, `device`, `batch_size`, and `model` if that has moved.
    """
    if run.manifest.sampling.temperature == 0:
        raise UserError(f"{run.path} was traced at temperature 0, so every rollout would repeat its stored trace.")
    from secondthoughts.experiments.stages.resample.sampling import run_resampling

    return run_resampling(run, lambda now: chosen_traces(now, traces), budget, dry_run, options)


def chosen_traces(run: Run, wanted: int | Sequence[str]) -> list[Trace]:
    """Returns the named traces or else so many, with those first that cancel their reading, and then their answer."""
    usable = {t.id: t for t in closed_as_usual(run, run.unsteered) if t.has_curve and t.sentences}
    if not isinstance(wanted, int):
        names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
        if unknown := [name for name in names if name not in usable]:
            raise UserError(f"{run.path} has no trace {unknown[0]!r} to resample ({did_you_mean(unknown[0], usable)}).")
        return [usable[name] for name in names]
    traces = [trace for trace in fullest(run) if trace.id in usable and trace.finished]
    if not traces:
        raise UserError(f"{run.path} has no finished thinking to resample. Trace it with the dose `natural`.")
    cancelled = {id_ for id_, course in reading_courses(run, traces).items() if course.is_cancelled}

    def order(trace: Trace) -> tuple[bool, bool, str]:
        return trace.id not in cancelled, follow(trace.cuts, trace.log_odds).cut is None, digest(trace.id)

    return sorted(traces, key=order)[:wanted]
