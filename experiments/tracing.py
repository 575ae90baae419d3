"""`trace`: everything is checked, then the model is loaded, then it thinks."""

from collections.abc import Sequence
from dataclasses import replace

from secondthoughts.activations import Run, RunWriter, Trace
from secondthoughts.activations.manifest import MANIFEST
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.run import LENS
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.forecast import Costs, Forecast, check_disk
from secondthoughts.experiments.plan import Plan
from secondthoughts.experiments.progress import Meter
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import say
from secondthoughts.interp import Reasoner
from secondthoughts.interp.checkpoint import Checkpoint
from secondthoughts.interp.hardware import Hardware
from secondthoughts.interp.jobs import Job, repeats_plain
from secondthoughts.interp.lens import read_lens
from secondthoughts.interp.memory import gigabytes

TRACES_FOR_A_MEAN = 8


def trace(study: Study) -> Run:
    """Make the traces that the study's folder lacks."""
    hardware, plan = Hardware.choose(study.device, study.dtype), Plan.of(study)
    checkpoint, items, readout = plan.checkpoint, plan.design.items, plan.readout
    writer = RunWriter(study.folder, plan.manifest, items)
    run = Run.open(study.folder) if (study.folder / MANIFEST).exists() else None
    # A run may record more than was asked for, and its traces are kept alike.
    stored, recording = (run.traces, run.manifest.recording) if run else ([], plan.recording)
    jobs = plan.jobs(stored)
    for reason in plan.design.left_out:
        say(reason)
    if run and not jobs:
        say(f"{study.folder} already holds these traces.")
        return run
    _announce(study, Costs(jobs, recording, stored), checkpoint, hardware, len(stored))
    if readout:
        say(f"The {readout.method} readout watches, as the dose {readout.dose}. {readout.calibration}")
        if others := sum(readout.options_of(item) is None for item in items):
            say(f"It does not know the options of {others} items, which think as usual.")
    model = Reasoner.load(checkpoint, dtype=study.dtype, device=study.device)
    if model.check.why_not_packed:
        say(f"This model takes the slower, padded engine: {model.check.why_not_packed}.")
    with writer:
        # Planned again under the lock, since another process may have added traces meanwhile.
        if len(writer.run.traces) != len(stored):
            jobs = plan.jobs(stored := writer.run.traces)
        option_ids = [trace.option_ids for trace in stored] + [job.option_ids for job in jobs]
        if lens := read_lens(model.model, (ids[0] for options in option_ids for option in options for ids in option)):
            lens.save(study.folder / LENS)
        try:
            # A stop phrase ends the plain condition's own thinking, so that has to be made first.
            made = _think(
                model, Costs([j for j in jobs if not repeats_plain(j.under)], recording, stored), study, writer
            )
            if any(repeats_plain(job.under) for job in jobs):
                _think(model, Costs(plan.jobs([*stored, *made]), recording, stored), study, writer)
        except KeyboardInterrupt:
            say(f"Stopped. {study.folder} keeps every finished trace, and the same command resumes.")
            raise
    write_triggers(run := Run.open(study.folder), checkpoint.chat.spell)
    return run


def _announce(study: Study, costs: Costs, checkpoint: Checkpoint, hardware: Hardware, stored: int) -> None:
    forecast = Forecast.of(costs, checkpoint, hardware, study.batch_size)
    free = check_disk(study.folder, forecast.disk)
    beside = f" to the {stored}" * bool(stored)
    say(f"Adding {_count(costs.jobs)} traces{beside} in {study.folder}. Expect {forecast}.")
    say(f"{checkpoint.name} runs in {hardware.dtype_name} on {hardware.device}.")
    if forecast.most_disk > free:
        say(f"If every trace runs to its cap they need {gigabytes(forecast.most_disk)}, and {gigabytes(free)} is free.")
    if checkpoint.chat.protocol.kind == "prompted":
        say("This is prompted reasoning: the model is asked to think step by step, and has no thinking of its own.")
    if (cap := min(job.cap for job in costs.jobs)) < study.max_thinking:
        say(f"The model's {checkpoint.shape.context} positions cap some traces at {cap} thinking tokens.")


def _count(jobs: Sequence[Job]) -> int:
    return sum(len(job.doses) for job in jobs)


def _think(model: Reasoner, costs: Costs, study: Study, writer: RunWriter) -> list[Trace]:
    """Returns the traces, without their residuals."""
    if not costs.jobs:
        return []
    made, lengths = [], [costs.usual] * TRACES_FOR_A_MEAN
    jobs, batch_size = costs.jobs, study.batch_size or model.hardware.batch_size
    most_steps = max((job.most_thinking + job.tail for job in jobs), default=0)
    with Meter(_count(jobs), costs.total(costs.usual), batch_size, most_steps) as meter:
        for trace in model.run_jobs(jobs, study.sampling, costs.recording, batch_size=batch_size, on_step=meter.step):
            writer.add(trace)
            made.append(replace(trace, source=HeldResiduals()))
            meter.finished += 1
            if trace.dose == "natural":
                lengths.append(trace.thinking_tokens)
                # Short traces finish first, so the mean is taken only once a whole batch has had its turn.
                if len(lengths) % batch_size == 0:
                    meter.expected = costs.total(sum(lengths) // len(lengths))
    return made
