"""`trace`: everything is checked, then the model is loaded, then it thinks."""

from dataclasses import replace
from functools import cached_property

from secondthoughts.activations import Run, RunWriter, Trace, UserError
from secondthoughts.activations.locks import WHOLE, ItemShard
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.run import LENS
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.forecast import Costs, Forecast, check_disk
from secondthoughts.experiments.plan import Plan
from secondthoughts.experiments.progress import Meter
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.terminal import say
from secondthoughts.interp import Reasoner
from secondthoughts.interp.hardware import Hardware
from secondthoughts.interp.jobs import repeats_plain
from secondthoughts.interp.lens import read_lens
from secondthoughts.interp.memory import gigabytes
from secondthoughts.interp.weights import weight_bytes

TRACES_FOR_A_MEAN = 8


def trace(study: Study, shard: ItemShard = WHOLE) -> Run:
    """Make the traces that the study's folder lacks, of all its items or of a shard of them."""
    tracer = Tracer(study)
    for reason in tracer.plan.design.left_out:
        say(reason)
    run = tracer.trace(shard)
    if shard == WHOLE:
        write_triggers(run, tracer.plan.checkpoint.chat.spell)
    return run


def dry_run(study: Study) -> str:
    tracer = Tracer(study)
    plan = tracer.plan
    costs = tracer.costs(RunWriter(study.folder, plan.manifest, plan.design.items, dry_run=True))
    lines = [
        f"{plan.checkpoint.name} has {len(plan.design.items):,} items to answer, in {study.folder}.",
        *plan.design.left_out,
        f"Traces  {costs.traces:,} to make, of {plan.design.traces:,}",
    ]
    if costs.jobs:
        try:
            forecast = Forecast.of(costs, plan.checkpoint, tracer.hardware, study.batch_size)
        except UserError as error:  # the study may be meant for another machine
            return "\n".join([*lines, f"It cannot run here. {error} `sweep --dry-run` estimates it for a GPU."])
        lines += forecast.lines(f"{tracer.hardware.dtype_name} on {tracer.hardware.device}")
    return "\n".join(lines)


def save_lens(model: Reasoner, run: Run) -> None:
    """For the first token of every way to spell an option."""
    chat = model.chat
    chats = [chat, *map(chat.under, run.manifest.conditions.values())]
    cues = {one.suffix(dose) for one in chats for dose in ("off", "natural")}
    options = {tuple(item.options) for item in run.items}
    spellings = (ids for cue in cues for own in options for one in chat.option_ids_after(own, cue) for ids in one)
    if lens := read_lens(model.model, (ids[0] for ids in spellings)):
        lens.save(run.path / LENS)


class Tracer:
    """Loads its model once, and only if there is work for it."""

    def __init__(self, study: Study, plan: Plan | None = None, memory: int = 0) -> None:
        """`memory` is a worker's share of its node's, in bytes. Without one, all that is free may be used."""
        self.study, self.hardware, self.plan = study, Hardware.choose(study.device, study.dtype), plan or Plan.of(study)
        self._memory = memory
        self.made = 0
        """Traces so far, which another thread may watch."""

    @cached_property
    def model(self) -> Reasoner:
        model = Reasoner.load(self.plan.checkpoint, dtype=self.study.dtype, device=self.study.device)
        if self._memory:
            model.most_memory = self._memory - weight_bytes(self.plan.checkpoint, self.hardware)
        if model.check.why_not_packed:
            say(f"This model takes the slower, padded engine: {model.check.why_not_packed}.")
        return model

    def costs(self, writer: RunWriter) -> Costs:
        """Of what is left to do. A run may record more than was asked for, and its traces are kept alike."""
        run = writer.stored()
        stored, recording = (run.traces, run.manifest.recording) if run else ([], self.plan.recording)
        return Costs(self.plan.jobs(stored, writer.shard), recording, stored)

    def trace(self, shard: ItemShard = WHOLE) -> Run:
        """Returns the run, with the traces of this shard."""
        plan, folder = self.plan, self.study.folder
        writer = RunWriter(folder, plan.manifest, plan.design.items, shard)
        if not (costs := self.costs(writer)).jobs and (run := writer.stored()):
            writer.note_lineage()
            say(f"{folder} already holds these traces.")
            return run
        if costs.jobs and "model" not in vars(self):
            self._announce(costs)
        model = self.model
        with writer:
            stored, jobs, recording = writer.run.traces, costs.jobs, costs.recording
            # Planned again under the lock, since another process may have added traces meanwhile.
            if len(stored) != costs.stored:
                jobs = plan.jobs(stored, shard)
            if shard.first == 0:
                save_lens(model, writer.run)
            try:
                # A stop phrase ends the plain condition's own thinking, so that has to be made first.
                made = self._think(Costs([j for j in jobs if not repeats_plain(j.under)], recording, stored), writer)
                if any(repeats_plain(job.under) for job in jobs):
                    self._think(Costs(plan.jobs([*stored, *made], shard), recording, stored), writer)
            except KeyboardInterrupt:
                say(f"Stopped. {folder} keeps every finished trace, and the same command resumes.")
                raise
        return writer.stored() or writer.run

    def _announce(self, costs: Costs) -> None:
        study, checkpoint, readout = self.study, self.plan.checkpoint, self.plan.readout
        forecast = Forecast.of(costs, checkpoint, self.hardware, study.batch_size)
        free = check_disk(study.folder, forecast.disk)
        beside = f" to the {costs.stored}" * bool(costs.stored)
        say(f"Adding {costs.traces} traces{beside} in {study.folder}. Expect {forecast}.")
        say(f"{checkpoint.name} runs in {self.hardware.dtype_name} on {self.hardware.device}.")
        if (most := forecast.most_disk) > free:
            say(f"If every trace runs to its cap they need {gigabytes(most)}, and {gigabytes(free)} is free.")
        if checkpoint.chat.protocol.kind == "prompted":
            say("This is prompted reasoning: the model is asked to think step by step, and has no thinking of its own.")
        if (cap := min(job.cap for job in costs.jobs)) < study.max_thinking:
            say(f"The model's {checkpoint.shape.context} positions cap some traces at {cap} thinking tokens.")
        if readout:
            say(f"The {readout.method} readout watches, as the dose {readout.dose}. {readout.calibration}")
            if others := sum(readout.options_of(item) is None for item in self.plan.design.items):
                say(f"It does not know the options of {others} items, which think as usual.")

    def _think(self, costs: Costs, writer: RunWriter) -> list[Trace]:
        """Returns the traces, without their residuals."""
        if not costs.jobs:
            return []
        made, lengths = [], [costs.usual] * TRACES_FOR_A_MEAN
        jobs, batch_size = costs.jobs, self.study.batch_size or self.hardware.batch_size
        most_steps = max(job.most_thinking + job.tail for job in jobs)
        with Meter(costs.traces, costs.total(costs.usual), batch_size, most_steps) as meter:
            for trace in self.model.run_jobs(
                jobs, self.study.sampling, costs.recording, batch_size=batch_size, on_step=meter.step
            ):
                writer.add(trace)
                made.append(replace(trace, source=HeldResiduals()))
                meter.finished += 1
                self.made += 1
                if trace.dose == "natural":
                    lengths.append(trace.thinking_tokens)
                    # Short traces finish first, so the mean is taken only once a whole batch has had its turn.
                    if len(lengths) % batch_size == 0:
                        meter.expected = costs.total(sum(lengths) // len(lengths))
        return made
