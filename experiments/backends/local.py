"""`trace`: everything is checked, then the model is loaded, then it thinks."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from secondthoughts.activations import Manifest, Run, RunWriter, Trace, UserError
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.activations.run import LENS, read_items
from secondthoughts.activations.storage.locks import WHOLE, Claim, ItemShard
from secondthoughts.activations.storage.manifest import MANIFEST
from secondthoughts.activations.triggers import write_triggers
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.design import USUAL_TAIL
from secondthoughts.experiments.study.forecast import Costs, Forecast, check_disk
from secondthoughts.experiments.study.plan import Plan, latest
from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.hardware import Hardware, gigabytes
from secondthoughts.interp.models.lens import read_lens
from secondthoughts.interp.models.weights.loading import weight_bytes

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
    costs = tracer.costs(plan.writer(dry_run=True))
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


def save_lens(model: Reasoner, folder: Path) -> None:
    """For the first token of every way to spell an option. Any shard may do it, since each sees all of the items."""
    with Claim(folder, WHOLE).turn:
        wanted, saved = _lens_tokens(model.chat, folder), _saved_lens_tokens(folder)
        if wanted - saved and (lens := read_lens(model.model, wanted | saved)):
            lens.save(folder / LENS)


def _saved_lens_tokens(folder: Path) -> set[int]:
    return set(Lens.load(folder / LENS).token_ids.tolist()) if (folder / LENS).exists() else set()


def _lens_tokens(chat: Chat, folder: Path) -> set[int]:
    chats = [chat, *map(chat.under, Manifest.read(folder).conditions.values())]
    cues = {under.suffix(dose) for under in chats for dose in ("off", "natural")}
    items = {tuple(item.options): item for item in read_items(folder)}.values()
    return {ids[0] for cue in cues for item in items for option in chat.option_ids_after(item, cue) for ids in option}


class Tracer:
    """Loads its model once, and only if there is work for it."""

    def __init__(self, study: Study, plan: Plan | None = None, memory: int = 0) -> None:
        """`memory` is a worker's share of its node's, in bytes. Without one, all that is free may be used."""
        self.study, self.hardware, self.plan = study, Hardware.choose(study.device, study.dtype), plan or Plan.of(study)
        self._memory = memory
        self._planned_on: set[str] = set()
        """The run's shards when its jobs were last planned."""
        self.made = 0
        """Traces so far, which another thread may watch."""

    @cached_property
    def model(self) -> Reasoner:
        model = Reasoner.load(self.plan.checkpoint, dtype=self.study.dtype, device=self.study.device)
        if self._memory:
            model.most_memory = self._memory - weight_bytes(self.plan.checkpoint, self.hardware)
        if model.why_not_packed:
            say(f"This model takes the slower, padded engine: {model.why_not_packed}.")
        return model

    def costs(self, writer: RunWriter) -> Costs:
        """Of what is left to do. A run may record more than was asked for, and its traces are kept alike."""
        run = writer.stored()
        self._planned_on = set(run.index if run else ())
        stored, recording = (run.traces, run.manifest.recording) if run else ([], self.plan.recording)
        return Costs(self.plan.jobs(stored, writer.shard), recording, stored)

    def trace(self, shard: ItemShard = WHOLE) -> Run:
        """Returns the run, with the traces of this shard."""
        plan, folder = self.plan, self.study.folder
        writer = plan.writer(shard)
        if not (costs := self.costs(writer)).jobs and (folder / MANIFEST).exists():
            writer.register()
            if (saved := _saved_lens_tokens(folder)) and _lens_tokens(plan.checkpoint.chat, folder) - saved:
                save_lens(self.model, folder)
            say(f"{folder} already holds these traces.")
            return writer.stored() or Run.open(folder)
        if costs.jobs and "model" not in vars(self):
            self._announce(costs)
        model = self.model
        with writer:
            stored, jobs, recording = writer.run.traces, costs.jobs, costs.recording
            # Planned again under the lock, since another process may have added traces meanwhile.
            if writer.run.index.keys() != self._planned_on:
                jobs = plan.jobs(stored, shard)
            save_lens(model, folder)
            try:
                made = self._think(Costs([job for job in jobs if not job.waits], recording, stored), writer)
                if any(job.waits for job in jobs):
                    self._think(Costs(plan.jobs(latest([*stored, *made]), shard), recording, stored), writer)
            except KeyboardInterrupt:
                say(f"Stopped. {folder} keeps every finished trace, and the same command resumes.")
                raise
        return writer.stored() or writer.run

    def _announce(self, costs: Costs) -> None:
        study, checkpoint, readout = self.study, self.plan.checkpoint, self.plan.readout
        forecast = Forecast.of(costs, checkpoint, self.hardware, study.batch_size)
        free = check_disk(study.folder, forecast.disk)
        say(f"{costs.work} in {study.folder}. Expect {forecast}.")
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
        most_steps = max(job.most_thinking + min(job.tail, USUAL_TAIL) for job in jobs)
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
