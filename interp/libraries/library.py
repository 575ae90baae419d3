"""What both libraries do alike: serving the engine's scripts with forward passes of their own."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float

from secondthoughts.activations import Arm, Recording, Run, RunWriter, Sampling, Trace, UserError
from secondthoughts.activations.intervention import Arms, Hook, as_arms
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.interp.ablation.ablator import Ablator
from secondthoughts.interp.ablation.activations import Taps
from secondthoughts.interp.ablation.trials import Outcome, Trial
from secondthoughts.interp.engine import Branch, Edit, PackedEngine, Read, Reply, Script
from secondthoughts.interp.engine.branch import score
from secondthoughts.interp.engine.hooks import Marks, to_host
from secondthoughts.interp.generation.recording import first_recorded, hold
from secondthoughts.interp.generation.replay import plan_replays
from secondthoughts.interp.libraries.layout import Fork, Layout, plan
from secondthoughts.interp.models.checkpoint import Layers
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.interp.models.wrappers import check_logits, refusing
from secondthoughts.interp.reasoner import CHECK_TEXT, Reasoner

Forward = Callable[[dict[str, Any], Marks], torch.Tensor]
"""From a pass's inputs and what is changed in it, to the logits that are kept, as [1, row, vocab]."""


class Library(ABC):
    """A model as a hooking library sees it, on the weights that are already loaded."""

    NAME: ClassVar[str]
    _wrappers: ClassVar[WeakKeyDictionary[Reasoner, tuple[str, Any]]]
    """Wrapping a large model and checking it takes seconds, so it is done once for each state of its weights."""

    def __init__(self, model: Any, tokenizer: Any = None, protocol: Protocol | str | Path | None = None) -> None:
        """`model` is a `Reasoner`, or else what one is made from, such as a model that this library has wrapped."""
        self.model = model if isinstance(model, Reasoner) else Reasoner(model, tokenizer, protocol)
        self._given = model if self._is_own(model) else None
        self.wrapped: Any = None
        """The library's own model. Unless the user gave it, it is made anew once the weights have been edited."""
        self._follow_edits()
        if self._given is not None:
            self._check()

    def _follow_edits(self) -> None:
        """A wrapper shares the model's tensors, and would miss one that is assigned afterwards."""
        if self._given is not None:
            self.wrapped = self._given
            return
        edits = self.model.fingerprints.edits()
        edits_then, self.wrapped = self._wrappers.get(self.model, (None, None))
        if edits_then != edits:
            with refusing(f"{self.NAME} cannot run {type(self.model.model).__name__}"):
                self.wrapped = self._wrap()
                self._check()
            self._wrappers[self.model] = edits, self.wrapped

    @abstractmethod
    def _is_own(self, model: Any) -> bool: ...

    @abstractmethod
    def _wrap(self) -> Any: ...

    @abstractmethod
    def _forward(self, inputs: dict[str, Any], marks: Marks) -> Float[torch.Tensor, "1 row vocab"]: ...

    @torch.no_grad()
    def _check(self) -> None:
        ids = self.model.chat.encode(CHECK_TEXT)[:16]
        _, logits = self._logits(ids[:-2], Branch(ids[-2:], [[ids[:1]]]), [Fork(9), Fork(len(ids) - 2)])
        check_logits(self.model.model, ids, logits[0], self.NAME)

    def replay(
        self,
        trace: Trace,
        arms: Arms = (),
        *,
        fit_on: Sequence[Trace] = (),
        sources: Sequence[Trace] = (),
        layers: Layers = "none",
    ) -> list[Outcome]:
        """As `Ablator.run` in the mode replay. With no arms, the one outcome is that of leaving the model alone."""
        trials = [Trial(trace, arm) for arm in as_arms(arms) or [Arm()]]
        if any(trial.arm.mode == "fresh" or trial.masks for trial in trials):
            raise UserError(f"{self.NAME} neither thinks afresh nor blocks attention here. `Ablator` does both.")
        self._check_trace(trace)
        recording, outcomes = Recording(layers=self.model.shape.layers(layers)), list[Outcome]()
        for trial, edits in zip(trials, Ablator(self.model, fit_on, sources).edits(trials), strict=True):
            script = trial.script(self.model, Sampling(), recording, outcomes.append)
            self._serve(script, trial.branch, recording.layers, edits)
        return outcomes

    def residuals(self, trace: Trace, layers: Layers = None) -> Trace:
        """The same trace, holding these layers of its thinking."""
        self._check_trace(trace)
        recording, prompt = Recording(layers=self.model.shape.layers(layers)), len(trace.prompt_ids)
        read = Read(record_from=first_recorded(recording, prompt))
        branch = Branch(trace.suffix_ids, trace.option_ids)
        reply = self._reply(trace.prompt_ids + trace.token_ids, read, branch, recording.layers)
        return replace(trace, source=hold(reply.residuals, recording, prompt, trace.thinking_tokens))

    def record(self, run: Run, layers: Layers = None) -> Run:
        """Add these layers to a run, at every site that it records. Calling it again resumes."""
        self.model.check_traces(run.traces)
        self._follow_edits()
        recording = run.manifest.recording.model_copy(update={"layers": self.model.shape.layers(layers)})
        peek = self.model.chat.branch_token if recording.record_branch else None
        with RunWriter(run.path, run.manifest, []) as writer:
            for replay in plan_replays(writer.run.traces, recording):
                branch = Branch(replay.longest.suffix_ids, replay.longest.option_ids, peek)
                self._serve(replay.script(writer.add), branch, recording.layers)
            writer.declare(recording)
        write_triggers(run := Run.open(run.path), self.model.chat.spell)
        return run

    def _check_trace(self, trace: Trace, cut: int = 0) -> None:
        if not 0 <= cut <= trace.thinking_tokens:
            raise UserError(f"There is no cut {cut}: trace {trace.id} has cuts 0 to {trace.thinking_tokens}.")
        self.model.check_trace(trace)
        self._follow_edits()

    def _serve(self, script: Script, branch: Branch, layers: Sequence[int], edits: Sequence[Edit] = ()) -> None:
        tokens, read = list[int](), next(script)
        with suppress(StopIteration):
            while True:
                tokens += read.tokens
                read = script.send(self._reply(tokens, read, branch, layers, edits))

    @torch.no_grad()
    def _reply(
        self, tokens: list[int], read: Read, branch: Branch, layers: Sequence[int], edits: Sequence[Edit] = ()
    ) -> Reply:
        hooks, dtype, reply = [Hook(layer, "hook_resid_post") for layer in layers], self.model.model.dtype, Reply()
        span = range(len(tokens) if read.record_from is None else read.record_from, len(tokens))
        along, at = Taps(hooks, span, dtype), {node: Taps(hooks, None, dtype) for node in branch.recorded}
        by_node = {node: taps.edits for node, taps in at.items()}
        by_node[branch.answer] = [*edits, *by_node.get(branch.answer, ())]
        edits, forks = [*edits, *along.edits], [Fork(end, by_node) for end in read.branches]
        for logits in self._logits(tokens, branch, forks, edits):
            reply.option_logprobs += score([branch], logits)
        if hooks and span and len(tokens) not in read.branches:
            layout = Layout(tokens, branch)
            self._forward(layout.inputs(self.model.model.device, dtype), layout.marks(edits))
        if span:
            reply.residuals.append(to_host(along.rows(span), len(span)))
        for end in read.branches if at else ():
            reply.branch_residuals.append(np.concatenate([to_host(taps.rows([end - 1]), 1) for taps in at.values()]))
        return reply

    def _logits(
        self,
        tokens: Sequence[int],
        branch: Branch,
        forks: Sequence[Fork],
        edits: Sequence[Edit] = (),
        *,
        cache: Any = None,
        forward: Forward | None = None,
    ) -> Iterator[Float[torch.Tensor, "node vocab"]]:
        """For each fork, those of the branch's scored nodes. A cache holds all the tokens, and is left as it is."""
        network, cached = self.model.model, 0 if cache is None else len(tokens)
        for group, layouts in plan(tokens, branch, forks, cached, masks=self._takes_masks(len(tokens) + len(branch))):
            rows: dict[tuple[Fork, int], torch.Tensor] = {}
            for layout in layouts:
                inputs = layout.inputs(network.device, network.dtype)
                if cached:
                    inputs |= {"past_key_values": copy.deepcopy(cache), "use_cache": True}
                logits = (forward or self._forward)(inputs, layout.marks(edits))
                rows.update(zip(layout.scored, logits[0], strict=False))
            yield from (torch.stack([rows[fork, node] for node in branch.scored]) for fork in group)

    def _takes_masks(self, length: int) -> bool:
        """A mask of our own replaces that of a sliding window, and recurrent layers and flash attention ignore it."""
        config = self.model.model.config.get_text_config()
        fits = length <= min(getattr(config, "sliding_window", None) or length, self.model.shape.context)
        plain = isinstance(self.model.engine, PackedEngine) and config._attn_implementation in ("eager", "sdpa")
        return fits and plain
