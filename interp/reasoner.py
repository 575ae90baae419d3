"""A model that thinks about questions while it is watched."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import Item, ModelInfo, Recording, Sampling, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.errors import validated
from secondthoughts.activations.item import options_named_in
from secondthoughts.interp.engine import Branch, EngineSettings, PaddedEngine, Task, choose_engine
from secondthoughts.interp.engine.memory import plan_memory
from secondthoughts.interp.engine.sequence import Tokens
from secondthoughts.interp.generation.jobs import Job, Observer, Watcher, plan_jobs, shared_prefixes
from secondthoughts.interp.generation.replay import CueReplay, Replay
from secondthoughts.interp.generation.short_answers import UNSTEERED, room_for
from secondthoughts.interp.generation.steering import Steering, steers_of
from secondthoughts.interp.generation.thinking import TraceGenerator
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.checkpoint import Checkpoint, end_ids, model_info
from secondthoughts.interp.models.detection import find_protocol, first_marker, refuse_hidden_thinking
from secondthoughts.interp.models.hardware import Hardware, hardware_of
from secondthoughts.interp.models.interfaces import Tokenizer
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.interp.models.shape import Layers, shape_of
from secondthoughts.interp.models.weights.fingerprints import Fingerprints
from secondthoughts.interp.models.weights.loading import load_model, memory_beside_weights
from secondthoughts.interp.models.wrappers import unwrapped
from secondthoughts.probes import Readout

if TYPE_CHECKING:
    from nnsight import Envoy

CHECK_TEXT = (
    "Some of the guests stayed for tea or coffee, and the others walked home along the river before it got dark."
)
Finished = TypeVar("Finished")
OnStep = Callable[[int], None]
"""Called after each step of the engine, with the number of tokens that the model read."""
_shared_branch = lru_cache(maxsize=256)(Branch)
"""Most items of a set have the same options."""


class Reasoner:
    """A causal language model, its thinking protocol, and the engine that has been checked against it."""

    def __init__(
        self,
        model: "nn.Module | Envoy",
        tokenizer: Tokenizer | None = None,
        protocol: Protocol | str | Path | None = None,
    ) -> None:
        """Wraps a `transformers` model that is already loaded. Nothing in it changes but its evaluation mode.

        A `PeftModel`, a `TransformerBridge` or an nnsight model serves too, and brings its own tokenizer if it has one.
        """
        if tokenizer is None and (tokenizer := getattr(model, "tokenizer", None)) is None:
            raise UserError(f"This {type(model).__name__} has no tokenizer of its own. Give one after the model.")
        if type(tokenizer).__name__ == "MistralCommonBackend":
            raise UserError("A mistral-common tokenizer has no chat template. Load it with mistral_format=False.")
        self.model = model = unwrapped(model).eval()
        """The plain `transformers` model."""
        ends = end_ids(model.generation_config, model.config.get_text_config())
        ask = partial(first_marker, model, tokenizer)
        self.chat = Chat(tokenizer, find_protocol(tokenizer, protocol, ask), ends)
        if protocol is None and self.protocol.kind == "prompted":
            refuse_hidden_thinking(tokenizer, ask)
        self.shape = shape_of(model)
        self.hardware = hardware_of(model)
        self.most_memory = sys.maxsize
        """The bytes that traces may take beside the weights, if more than that is free."""
        self.engine, self.why_slower = choose_engine(model, self.chat.encode(CHECK_TEXT), self.hardware.tolerance)
        self.fingerprints = Fingerprints(model)
        self._named: tuple[ModelInfo | None, str] | None = None if hasattr(model, "peft_config") else (None, "")
        """The model's name and hash, and its edits when it got them. An adapted model's are found when asked for."""

    @classmethod
    def load(
        cls,
        name: str | Path | Checkpoint,
        *,
        dtype: str = "auto",
        device: str = "auto",
        protocol: Protocol | str | Path | None = None,
    ) -> Self:
        """Loads a model or an adapter by its name on the hub (`NAME` or `NAME@REVISION`), or from a folder.

        `dtype` is `float32`, `bfloat16`, `float16` or `int8`, and `device` a torch device or several, as in
        `cuda:0,cuda:1`. `auto` picks the fastest. `protocol` is a `Protocol`, its TOML file or the word `prompted`. By
        default it is found from the chat template.
        """
        hardware = Hardware.choose(device, dtype)
        checkpoint = name if isinstance(name, Checkpoint) else Checkpoint.open(name, protocol)
        memory_beside_weights(checkpoint, hardware)
        loaded = cls(load_model(checkpoint, hardware), checkpoint.chat.tokenizer, protocol or checkpoint.chat.protocol)
        if not (protocol or checkpoint.protocol_was_given) and loaded.protocol.kind == "prompted":
            refuse_hidden_thinking(loaded.tokenizer, partial(first_marker, loaded.model, loaded.tokenizer))
        loaded.info = checkpoint.info
        return loaded

    @property
    def info(self) -> ModelInfo | None:
        """The model's name and hash. Its traces carry it, so that a probe can tell them from another model's.

        It is known for a model that `load` found, and for one with an adapter. An edit of the weights changes it.
        """
        if self._named is None:
            name = f"{self.model.config.name_or_path or type(self.model).__name__} with an adapter"
            self._named = model_info(name, self.fingerprints.first(), self.model.config, self.tokenizer), ""
        info, edits_then = self._named
        if info is None or (edits := self.fingerprints.edits()) == edits_then:
            return info
        return info.model_copy(update={"name": f"{info.name} (edited)", "commit": digest([info.commit, edits])})

    @info.setter
    def info(self, info: ModelInfo | None) -> None:
        self._named = info, self.fingerprints.edits()

    @property
    def attends_only(self) -> bool:
        """Whether tokens reach each other through plain attention alone, so that a mask can hide one from another."""
        return not (isinstance(self.engine, PaddedEngine) or self.shape.recurrent_layers)

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer."""
        return self.chat.tokenizer

    @property
    def protocol(self) -> Protocol:
        """How the model opens, closes and switches off its thinking."""
        return self.chat.protocol

    def check_traces(self, traces: Iterable[Trace]) -> None:
        """Refuses another model's traces. Of weights with no known name, only the sizes can be compared."""
        ours, sizes = self.info, (self.shape.n_layers, self.shape.d_model)
        for trace in traces:
            if (theirs := trace.model) is None:
                continue
            problem = f"Trace {trace.id} is {theirs.name}'s, and this model has"
            if (theirs.n_layers, theirs.d_model) != sizes:
                raise UserError(f"{problem} other weights.")
            if ours and ours.commit != theirs.commit:
                raise UserError(f"{problem} other weights. To replay it all the same, set `model.info = None`.")
            if ours and ours.tokenizer and theirs.tokenizer not in ("", ours.tokenizer):
                raise UserError(f"{problem} another tokenizer.")

    def think(
        self,
        question: str | Item,
        options: Sequence[str] | None = None,
        *,
        correct: str | None = None,
        dose: str | int = "natural",
        seed: int = 0,
        **settings: Any,
    ) -> Trace:
        """Returns one trace of thinking about a question, with the answers forced along it and the written one.

        A bare question has the `options` Yes and No if it names them, and else a free answer. The log-odds are those of
        the `correct` answer, or else of the first option. `settings` are as for `trace`.
        """
        if isinstance(question, str):
            question = Item(question, options_named_in(question) if options is None else options, correct=correct)
        elif options is not None or correct is not None:
            raise UserError("An item has its own options and correct answer.")
        (trace,) = self.trace([question], doses=[dose], seeds=[seed], **settings)
        return trace

    def trace(
        self,
        items: Sequence[Item],
        *,
        doses: Sequence[str | int] = ("natural",),
        seeds: int | Sequence[int] = 1,
        layers: Layers = None,
        batch_size: int | None = None,
        watch: Watcher | None = None,
        readout: Readout | str | Path | None = None,
        interventions: Steering | Iterable[Steering] = (),
        **settings: Any,
    ) -> Iterator[Trace]:
        """Yields a trace for each item, dose and seed, in the order in which they finish.

        `seeds` is a count or the seeds themselves. `layers` are those whose residuals are recorded: block numbers,
        `all`, `none`, or by default four. `watch` is called with each thinking token's text, and with the log-odds
        after it where an answer was forced. A `readout`, or its file, may stop natural thinking and answer; its layers
        are recorded too. `settings` are fields of `Sampling` (such as `max_thinking`) and of `Recording` (such as
        `cut_every`).

        `interventions` steer the model, by default at every thinking token. Each is an `Intervention` or its text, or
        `(site, function)`. The function gets float32 activations [token, d] of many traces, and returns new ones.
        """
        measuring = {name: settings.pop(name) for name in Recording.model_fields.keys() & settings.keys()}
        sampling = validated(Sampling, settings)
        readout = Readout.for_model(readout, self.info, self.shape.d_model) if readout else None
        recorded = self.shape.layers({*self.shape.layers(layers), *(readout.layers if readout else ())})
        recording = validated(Recording, measuring | {"layers": recorded})
        seeds = range(seeds) if isinstance(seeds, int) else seeds
        jobs = plan_jobs(self.chat, items, doses, seeds, sampling, self.shape.context, readout=readout)
        if steers := steers_of(interventions, self.shape):
            jobs = [replace(job, steers=steers) for job in jobs]
        return self.run_jobs(jobs, sampling, recording, batch_size=batch_size, watch=watch)

    def run_jobs(
        self,
        jobs: Sequence[Job],
        sampling: Sampling,
        recording: Recording,
        *,
        batch_size: int | None = None,
        watch: Watcher | None = None,
        observe: Observer | None = None,
        on_step: OnStep | None = None,
    ) -> Iterator[Trace]:
        """Yields the traces of planned jobs."""
        conditions = {job.condition: job.under for job in jobs if job.under.interventions}
        steers = {name: steers_of(condition.interventions, self.shape) for name, condition in conditions.items()}
        jobs = [
            replace(job, steers=steers[job.condition] + job.steers) if job.condition in steers else job for job in jobs
        ]
        if any(job.item.is_free and steer.span == "answer" for job in jobs for steer in job.steers):
            raise UserError(UNSTEERED)
        prefixes = [
            () if any(steer.span == "prompt" for steer in job.steers) else prefix
            for job, prefix in zip(jobs, shared_prefixes([(job.prompt_ids, job.doses[0]) for job in jobs]), strict=True)
        ]
        dtype, finished = self.hardware.dtype_name, deque[Trace]()

        def finish(trace: Trace) -> None:
            finished.append(replace(trace, model=self.info))

        tasks = (
            Task(
                TraceGenerator(job, self.chat, sampling, recording, dtype, watch, observe).script(finish),
                self._branch(job, recording),
                [prefix],
                job.most_tokens,
                [steer.edit(len(job.prompt_ids)) for steer in job.steers],
            )
            for job, prefix in zip(jobs, prefixes, strict=True)
        )
        lengths = [job.most_tokens for job in jobs]
        yield from self.serve(tasks, finished, lengths, prefixes, sampling, recording, batch_size, on_step)

    def run_replays(
        self, replays: Sequence[Replay], *, batch_size: int | None = None, on_step: OnStep | None = None
    ) -> Iterator[Trace]:
        """Yields stored traces again, with the layers and cuts that they lacked. All share one `Recording`."""
        if not replays:
            return
        recording, finished = replays[0].recording, deque[Trace]()
        lengths, prefixes = _lengths_and_prefixes([replay.longest for replay in replays])
        tasks = (
            Task(replay.script(self.chat, finished.append), self._branch(replay.longest, recording), [prefix])
            for replay, prefix in zip(replays, prefixes, strict=True)
        )
        residuals_only = not (recording.record_branch or any(replay.lacks_cuts for replay in replays))
        yield from self.serve(tasks, finished, lengths, prefixes, None, recording, batch_size, on_step, residuals_only)

    def run_cue_replays(
        self, replays: Sequence[CueReplay], *, batch_size: int | None = None, on_step: OnStep | None = None
    ) -> Iterator[tuple[CueReplay, Float[np.ndarray, "cue cut option"]]]:
        """Yields each replay with the log-probabilities of the options after its cues."""
        lengths, prefixes = _lengths_and_prefixes([replay.trace for replay in replays])
        finished = deque[tuple[CueReplay, np.ndarray]]()
        tasks = (
            Task(replay.script(finished.append), replay.branch(self.chat), [prefix])
            for replay, prefix in zip(replays, prefixes, strict=True)
        )
        yield from self.serve(tasks, finished, lengths, prefixes, batch_size=batch_size, on_step=on_step)

    def _branch(self, asked: Job | Trace, recording: Recording) -> Branch:
        options = tuple(tuple(map(tuple, spellings)) for spellings in asked.option_ids)
        lone_token = self.chat.branch_token if recording.record_branch else None
        return _shared_branch(tuple(asked.suffix_ids), options, lone_token)

    def serve(
        self,
        tasks: Iterable[Task],
        finished: deque[Finished],
        lengths: Sequence[int],
        prefixes: Sequence[Tokens],
        sampling: Sampling | None = None,
        recording: Recording | None = None,
        batch_size: int | None = None,
        on_step: OnStep | None = None,
        residuals_only: bool = False,
    ) -> Iterator[Finished]:
        """Runs the tasks, and yields what their scripts put into `finished`.

        Memory is planned from each task's most tokens (`lengths`) and its shared prefix.
        """
        if not lengths:
            return
        hardware, recording = self.hardware, recording or Recording()
        free = min(hardware.free_memory(), self.most_memory)
        padded = isinstance(self.engine, PaddedEngine)
        memory = plan_memory(self.shape, hardware, recording, lengths, prefixes, free, batch_size, padded=padded)
        settings = EngineSettings(
            sampling or Sampling(),
            self.shape.layers(recording.layers),
            memory.batch_size,
            memory.cache_tokens,
            memory.step_tokens,
            hardware.free_rows,
            residuals_only,
            hardware.overlap_from,
        )
        try:
            with self.fingerprints.locked():
                for count in self.engine.run(tasks, settings):
                    if on_step:
                        on_step(count)
                    if finished:
                        with self.fingerprints.unlocked():
                            while finished:
                                yield finished.popleft()
        except (KeyboardInterrupt, MemoryError, RuntimeError) as error:
            yield from finished
            # torch has a type of its own for this on CUDA alone.
            if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
                advice = "Finished traces are kept: go on with a lower --batch-size."
                raise UserError(f"The memory ran out. {advice}") from error
            raise


def _lengths_and_prefixes(traces: Sequence[Trace]) -> tuple[list[int], list[Tokens]]:
    lengths = [len(trace.prompt_ids) + trace.thinking_tokens + room_for(trace) for trace in traces]
    return lengths, shared_prefixes([(trace.prompt_ids, trace.dose) for trace in traces])
