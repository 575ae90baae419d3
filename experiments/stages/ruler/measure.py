"""`ruler`: does a forced answer depend on how it is forced, and does the model go on to give it?"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Unpack

import numpy as np

from secondthoughts.activations import Recording, Run, Sampling, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.backends.local import LocalModel
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.stages.cells import closed_as_usual
from secondthoughts.experiments.stages.ruler.compute import ORDERS, Continuation, Cued, Measurements
from secondthoughts.experiments.study import ModelOptions
from secondthoughts.experiments.tracing import locked
from secondthoughts.experiments.tracing.reopening import reopen
from secondthoughts.interp.generation.jobs import Job, plan_jobs
from secondthoughts.interp.generation.replay import CueReplay
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes.readout.signals import final_answer

CUED_CUTS = 6
RESAMPLED_AT = (0.25, 0.5, 0.75)
"""Shares of a trace's length."""


class Resampling(NamedTuple):
    """One continuation: the id of a trace, the cut from which the model thinks on, and the number of the sample."""

    trace: str
    cut: int
    sample: int

    @property
    def stream(self) -> str:
        """The name of its random stream, which its job has for a condition. The sample is the job's seed."""
        return f"{self.trace} from {self.cut}"


def ruler(run: Run, traces: int = 32, continuations: int = 2, **options: Unpack[ModelOptions]) -> Measurements:
    """Measures so many natural traces, with so many continuations from each of three cuts. It resumes, and can grow."""
    with locked(run) as writer:
        return _measure(writer.run, traces, continuations, reopen(writer.run, options))


def _measure(run: Run, traces: int, continuations: int, model: LocalModel) -> Measurements:
    natural = [t for t in closed_as_usual(run, run.traces) if t.dose == "natural" and t.thinking_tokens and t.has_curve]
    if natural and not (natural := [trace for trace in natural if not trace.item.is_free]):
        raise UserError(f"The ruler rewords options, and {run.path} has free answers. `resample` checks those.")
    if not (chosen := sorted(natural, key=lambda trace: digest(trace.id))[:traces]):
        raise UserError(f"{run.path} has no thinking of the dose `natural`, on which the ruler is checked.")
    measured, sampling = Measurements.load(run), run.manifest.sampling
    replays = [_cue_replay(trace) for trace in chosen if trace.id not in measured.cued]
    done = {Resampling(row.trace, row.cut, row.sample) for row in measured.continuations}
    jobs = {
        resampling: _job(trace, resampling, sampling, model.checkpoint)
        for trace in chosen
        for cut, sample in product(_nearest(trace, RESAMPLED_AT), range(continuations))
        if cut < trace.thinking_tokens and (resampling := Resampling(trace.id, cut, sample)) not in done
    }
    if not (replays or jobs):
        say(f"{run.path} already has these measurements.")
        return measured
    reasoner, rows = model.load(), model.machine.batch_size
    by_stream = {(resampling.stream, resampling.sample): resampling for resampling in jobs}
    tokens = (len(replays) + len(jobs)) * sum(trace.thinking_tokens for trace in chosen) // len(chosen)
    with Meter(len(replays) + len(jobs), tokens) as meter:
        for replay, logprobs in meter.count(reasoner.run_cue_replays(replays, batch_size=rows, on_step=meter.step)):
            by_cue = dict(zip(_cues(replay.trace), logprobs.tolist(), strict=True))
            measured.cued[replay.trace.id] = Cued(cuts=list(replay.cuts), logprobs=by_cue)
            measured.save(run)
        ends_only = Recording.ends_only(sampling)
        continued = reasoner.run_jobs(list(jobs.values()), sampling, ends_only, batch_size=rows, on_step=meter.step)
        for trace in meter.count(continued):
            resampling = by_stream[trace.condition, trace.seed]
            measured.continuations.append(Continuation(**resampling._asdict(), answer=final_answer(trace)))
            measured.save(run)
    return measured


def _cues(trace: Trace) -> dict[str, str]:
    options = trace.item.options
    return {
        "a second suffix": "My final answer is",
        ORDERS[0]: f"Answer ({' or '.join(options)}):",
        ORDERS[1]: f"Answer ({' or '.join(reversed(options))}):",
    }


def _nearest(trace: Trace, shares: Sequence[float]) -> list[int]:
    return sorted({int(trace.cuts[np.abs(trace.cuts - share * trace.thinking_tokens).argmin()]) for share in shares})


def _cue_replay(trace: Trace) -> CueReplay:
    return CueReplay(trace, _nearest(trace, np.linspace(0, 1, CUED_CUTS).tolist()), list(_cues(trace).values()))


def _job(trace: Trace, resampling: Resampling, sampling: Sampling, checkpoint: Checkpoint) -> Job:
    """Returns a job that takes the trace up to the cut for a stored budget, and thinks on from there."""
    context, kept = checkpoint.shape.context, trace.cuts <= resampling.cut
    (job,) = plan_jobs(checkpoint.chat, [trace.item], ["natural"], [resampling.sample], sampling, context)
    start = replace(trace.at_cuts(trace.cuts[kept].tolist(), trace.option_logprobs[kept]), ending="budget")
    return replace(job.scored_like(trace), prompt_ids=trace.prompt_ids, known=start, condition=resampling.stream)
