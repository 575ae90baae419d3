"""A model whose weights are loaded on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from secondthoughts.activations import Lens, Manifest, Run, Trace, UserError
from secondthoughts.activations.doses import NATURAL, OFF
from secondthoughts.activations.storage.folder import LENS
from secondthoughts.activations.storage.locks import WHOLE, ItemShard, ShardLock
from secondthoughts.activations.storage.run import read_items
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.experiments.backends import Backend, Emit
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Design, Machine, Study
from secondthoughts.experiments.study.design import USUAL_TAIL
from secondthoughts.experiments.study.forecast import Forecast, PendingJobs, check_disk, hardware_of
from secondthoughts.experiments.study.plan import Plan
from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import gigabytes
from secondthoughts.interp.models.lens import read_lens
from secondthoughts.interp.models.weights.loading import weight_bytes
from secondthoughts.interp.models.weights.quantised import widening

TRACES_FOR_A_MEAN = 8


class LocalModel:
    """A checkpoint on this machine, whose weights are loaded once there is work for them."""

    def __init__(self, checkpoint: Checkpoint, machine: Machine) -> None:
        self.checkpoint, self.machine = checkpoint, machine
        self.loaded: Reasoner | None = None

    def load(self) -> Reasoner:
        self.loaded = self.loaded or Reasoner.load(
            self.checkpoint, dtype=self.machine.dtype, device=self.machine.device
        )
        return self.loaded

    def generate(self, pending: PendingJobs, meter: Meter, emit: Emit) -> None:
        """Runs the jobs, and revises the meter's estimate as it learns how long the model thinks."""
        jobs, model, lengths = pending.jobs, self.load(), [pending.usual_thinking] * TRACES_FOR_A_MEAN
        rows = self.machine.batch_size or hardware_of(self.machine).batch_size
        meter.limit_last_batch(rows, max(job.most_thinking + min(job.tail, USUAL_TAIL) for job in jobs))
        for trace in model.run_jobs(jobs, pending.sampling, pending.recording, batch_size=rows, on_step=meter.step):
            emit(trace)
            if trace.dose == "natural":
                lengths.append(trace.thinking_tokens)
                # Short traces finish first, so the mean is taken only once a whole batch has had its turn.
                if len(lengths) % rows == 0:
                    meter.expected = pending.tokens_at(sum(lengths) // len(lengths))

    def save_lens(self, folder: Path) -> None:
        """Stores the lens for the first token of every spelling of the run's options, unless the run has it.

        Any shard may do it, since each sees all of the items.
        """
        if not self._lens_tokens(folder) - _saved_lens_tokens(folder):
            return
        model = self.load().model  # before the lock, for which other shards would have to wait
        with ShardLock(folder, WHOLE).shared:
            if lens := read_lens(model, self._lens_tokens(folder) | _saved_lens_tokens(folder)):
                lens.save(folder / LENS)

    def _lens_tokens(self, folder: Path) -> set[int]:
        chat = self.checkpoint.chat
        chats = [chat, *map(chat.under, Manifest.read(folder).conditions.values())]
        cues = {under.suffix(dose) for under in chats for dose in (OFF, NATURAL)}
        items = {tuple(item.options): item for item in read_items(folder)}.values()
        options = (option for cue in cues for item in items for option in chat.option_ids_after(item, cue))
        return {ids[0] for option in options for ids in option}


def _saved_lens_tokens(folder: Path) -> set[int]:
    return set(Lens.load(folder / LENS).token_ids.tolist()) if (folder / LENS).exists() else set()


class LocalBackend(Backend[PendingJobs]):
    """Traces with the engine, and so records residuals too."""

    def __init__(self, study: Study, design: Design | None = None, memory: int | None = None) -> None:
        """A sweep's worker gives the `design`, and its share of the node's `memory` in bytes."""
        self._hardware, self._plan, self._memory = hardware_of(study), Plan(study, design), memory
        self._model = LocalModel(self._plan.checkpoint, study)
        self.study, self.design, self.manifest = study, self._plan.design, self._plan.manifest
        self.made = 0
        """The number of traces so far, which another thread may watch."""

    def plan(self, run: Run | None, shard: ItemShard) -> PendingJobs:
        return self._plan.pending(run, shard)

    def forecast(self, pending: PendingJobs) -> list[str]:
        if not pending.jobs:
            return []
        try:
            return [pending.tokens_line(), *Forecast(pending, self._plan.checkpoint, self.study).lines()]
        except UserError as error:  # the study may be meant for another machine
            return [f"It cannot run here. {error} `sweep --dry-run` estimates it for a GPU."]

    @contextmanager
    def session(self, pending: PendingJobs) -> Iterator[None]:
        if pending.jobs and not self._model.loaded:
            self._announce(pending)
            if widened := widening(self._plan.checkpoint, self._hardware):
                say(widened)
            if why := self._model.load().why_slower:
                say(f"This model takes a slower path, since the faster one failed its check: {why}.")
        if self._memory:
            self._model.load().most_memory = self._memory - weight_bytes(self._plan.checkpoint, self._hardware)
        try:
            yield
        except KeyboardInterrupt:
            say(f"Stopped. {self.study.folder} keeps every finished trace, and the same command resumes.")
            raise

    def _announce(self, pending: PendingJobs) -> None:
        study, checkpoint, readout = self.study, self._plan.checkpoint, self._plan.readout
        forecast = Forecast(pending, checkpoint, study)
        free = check_disk(study.folder, forecast.disk)
        say(f"{pending} in {study.folder}. Expect {forecast}.")
        say(f"{checkpoint.name} runs in {forecast.place}.")
        if (most := forecast.most_disk) > free:
            say(f"If every trace runs to its cap they need {gigabytes(most)}, and {gigabytes(free)} is free.")
        if checkpoint.chat.protocol.kind == "prompted":
            say("This is prompted reasoning: the model is asked to think step by step, and has no thinking of its own.")
        if (cap := min(job.cap for job in pending.jobs)) < study.max_thinking:
            say(f"The model's {checkpoint.shape.context} positions cap some traces at {cap} thinking tokens.")
        if readout:
            say(f"The {readout.method} readout watches, as the dose {readout.dose}. {readout.calibration}")
            if others := sum(readout.options_of(item) is None for item in self.design.items):
                say(f"It does not know the options of {others} items, which think as usual.")

    def generate(self, pending: PendingJobs, meter: Meter, emit: Emit) -> None:
        def count(trace: Trace) -> None:
            emit(trace)
            self.made += 1

        self._model.save_lens(self.study.folder)
        self._model.generate(pending, meter, count)

    def finish(self, run: Run, shard: ItemShard) -> None:
        if (run.path / LENS).exists():  # the run may have gained options, even if it lacked no trace
            self._model.save_lens(run.path)
        if shard == WHOLE:
            write_triggers(run, self._plan.checkpoint.chat.spell)
