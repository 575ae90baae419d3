"""`ruler`: does a forced answer depend on how it is forced, and does the model go on to give it?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from secondthoughts.activations import Recording, Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.stages.cells import closed_as_usual
from secondthoughts.experiments.stages.ruler.compute import ORDERS, Continuation, Cued, Measurements
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing.locking import locked
from secondthoughts.experiments.tracing.recording import reopen
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.jobs import Job, plan_jobs
from secondthoughts.interp.generation.replay import CueReplay
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.probes.readout.signals import final_answer

CUED_CUTS = 6
RESAMPLED_AT = (0.25, 0.5, 0.75)
"""Shares of a trace's length."""


def ruler(run: Run, traces: int = 32, continuations: int = 2, **settings: Any) -> Measurements:
    """Measures so many natural traces, with so many continuations from each of three cuts. It resumes, and can grow.

    `settings` are those of a `Study` that concern the model's place and the machine.
    """
    with locked(run) as current:
        return _measure(current, traces, continuations, *reopen(current, settings))


def _measure(run: Run, traces: int, continuations: int, study: Study, checkpoint: Checkpoint) -> Measurements:
    natural = [t for t in closed_as_usual(run, run.traces) if t.dose == "natural" and t.thinking_tokens and t.has_curve]
    if not (chosen := sorted(natural, key=lambda trace: digest(trace.id))[:traces]):
        raise UserError(f"{run.path} has no thinking of the dose `natural`, on which the ruler is checked.")
    measured = Measurements.load(run)
    forcings = [_forcing(trace) for trace in chosen if trace.id not in measured.cued]
    done = {(one.trace, one.cut, one.sample) for one in measured.continuations}
    jobs = {
        (trace.id, cut, sample): _resampling(trace, cut, sample, run, checkpoint)
        for trace in chosen
        for cut in _nearest(trace, RESAMPLED_AT)
        for sample in range(continuations)
        if (trace.id, cut, sample) not in done and cut < trace.thinking_tokens
    }
    if not (forcings or jobs):
        say(f"{run.path} already has these measurements.")
        return measured
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    keys = {(job.item.id, job.condition, job.seed): key for key, job in jobs.items()}
    tokens = (len(forcings) + len(jobs)) * sum(trace.thinking_tokens for trace in chosen) // len(chosen)
    with Meter(len(forcings) + len(jobs), tokens) as meter:
        how: dict[str, Any] = {"batch_size": study.batch_size, "on_step": meter.step}
        for forcing, logprobs in model.run_cue_replays(forcings, **how):
            by_cue = dict(zip(_cues(forcing.trace), logprobs.tolist(), strict=True))
            measured.cued[forcing.trace.id] = Cued(cuts=list(forcing.cuts), logprobs=by_cue)
            measured.save(run)
            meter.finished += 1
        ends_only = Recording.ends_only(run.manifest.sampling)
        for new in model.run_jobs(list(jobs.values()), run.manifest.sampling, ends_only, **how):
            id_, cut, sample = keys[new.item.id, new.condition, new.seed]
            measured.continuations.append(Continuation(trace=id_, cut=cut, sample=sample, answer=final_answer(new)))
            measured.save(run)
            meter.finished += 1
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


def _forcing(trace: Trace) -> CueReplay:
    return CueReplay(trace, _nearest(trace, np.linspace(0, 1, CUED_CUTS).tolist()), list(_cues(trace).values()))


def _resampling(trace: Trace, cut: int, sample: int, run: Run, checkpoint: Checkpoint) -> Job:
    """A job that takes the trace up to the cut for a stored budget, and thinks on with a random stream of its own."""
    sampling, context, kept = run.manifest.sampling, checkpoint.shape.context, trace.cuts <= cut
    (job,) = plan_jobs(checkpoint.chat, [trace.item], ["natural"], [sample], sampling, context)
    start = replace(
        trace,
        token_ids=trace.token_ids[:cut],
        tokens=trace.tokens[:cut],
        cuts=trace.cuts[kept],
        option_logprobs=trace.option_logprobs[kept],
        ending="budget",
    )
    return replace(job.scored_like(trace), prompt_ids=trace.prompt_ids, known=start, condition=f"{trace.id} from {cut}")
