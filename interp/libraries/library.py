"""What both libraries do alike: serving the engine's scripts with forward passes of their own."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float
from torch import nn
from transformers import Cache

from secondthoughts.activations import Arm, Recording, Run, RunWriter, Sampling, Trace, UserError
from secondthoughts.activations.intervention import Arms, Hook, as_arms
from secondthoughts.activations.storage.triggers import write_triggers
from secondthoughts.interp.ablation.ablator import Ablator
from secondthoughts.interp.ablation.activations import ActivationCache
from secondthoughts.interp.ablation.spans import refuse_steered
from secondthoughts.interp.ablation.trials import Outcome, Trial
from secondthoughts.interp.engine import Branch, Edit, Read, Reply, Script, score
from secondthoughts.interp.engine.hooks import BatchEdits, to_host
from secondthoughts.interp.generation.recording import first_recorded, sort_residuals
from secondthoughts.interp.generation.replay import plan_replays
from secondthoughts.interp.libraries.layout import ForcedAnswer, Layout, plan_passes
from secondthoughts.interp.models.interfaces import Tokenizer
from secondthoughts.interp.models.protocol import Protocol
from secondthoughts.interp.models.shape import Layers
from secondthoughts.interp.models.wrappers import check_logits, is_wrapped_by, refusing
from secondthoughts.interp.reasoner import CHECK_TEXT, Reasoner

if TYPE_CHECKING:
    from nnsight import Envoy

Forward = Callable[[dict[str, Any], BatchEdits], torch.Tensor]
"""Maps a pass's inputs and edits to the logits that are kept, as [1, row, vocab]."""


class Library(ABC):
    """A model as a hooking library sees it, on the weights that are already loaded."""

    NAME: ClassVar[str]
    PACKAGE: ClassVar[str]
    _wrappers: ClassVar[WeakKeyDictionary[Reasoner, tuple[str, Any]]]
    """Wrapping a large model and checking it takes seconds, so it is done once for each state of its weights."""

    def __init__(
        self,
        model: "Reasoner | nn.Module | Envoy",
        tokenizer: Tokenizer | None = None,
        protocol: Protocol | str | Path | None = None,
    ) -> None:
        """Takes a `Reasoner`, or else what one is made from, such as a model that this library has wrapped."""
        self.model = model if isinstance(model, Reasoner) else Reasoner(model, tokenizer, protocol)
        self._given = model if is_wrapped_by(self.PACKAGE, model) else None
        self.wrapped: Any = None
        """The library's own model. Unless the user gave it, it is made anew once the weights have been edited."""
        self._follow_edits()
        if self._given is not None:
            self._check()

    def _follow_edits(self) -> None:
        """Wraps the model again if its weights were edited, as a wrapper would miss a newly assigned tensor."""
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
    def _wrap(self) -> Any: ...

    @abstractmethod
    def _forward(self, inputs: dict[str, Any], edits: BatchEdits) -> Float[torch.Tensor, "1 row vocab"]: ...

    @torch.no_grad()
    def _check(self) -> None:
        ids = self.model.chat.encode(CHECK_TEXT)[:16]
        _, logits = self._logits(ids[:-2], Branch(ids[-2:], [[ids[:1]]]), [ForcedAnswer(9), ForcedAnswer(len(ids) - 2)])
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
        """Returns each arm's outcome, as `Ablator.run` does in the mode replay, but computed by this library.

        With no arms, the one outcome is that of leaving the model alone.
        """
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
        """Returns the same trace, holding the residuals of its thinking at these layers."""
        self._check_trace(trace)
        recording, prompt = Recording(layers=self.model.shape.layers(layers)), len(trace.prompt_ids)
        read = Read(record_from=first_recorded(recording, prompt))
        branch = Branch(trace.suffix_ids, trace.option_ids)
        reply = self._reply(trace.prompt_ids + trace.token_ids, read, branch, recording.layers)
        return replace(trace, source=sort_residuals(reply.residuals, recording, prompt, trace.thinking_tokens))

    def record(self, run: Run, layers: Layers = None) -> Run:
        """Adds these layers to a run, at every site that it records, and returns the run. Another call resumes."""
        self.model.check_traces(run.traces)
        self._follow_edits()
        recording = run.manifest.recording.model_copy(update={"layers": self.model.shape.layers(layers)})
        lone_token = self.model.chat.branch_token if recording.record_branch else None
        with RunWriter(run.path, run.manifest, []) as writer:
            for replay in plan_replays(writer.run.traces, recording):
                branch = Branch(replay.longest.suffix_ids, replay.longest.option_ids, lone_token)
                self._serve(replay.script(self.model.chat, writer.add), branch, recording.layers)
            writer.declare(recording)
        write_triggers(run := Run.open(run.path), self.model.chat.spell)
        return run

    def _check_trace(self, trace: Trace, cut: int = 0) -> None:
        if not 0 <= cut <= trace.thinking_tokens:
            raise UserError(f"There is no cut {cut}: trace {trace.id} has cuts 0 to {trace.thinking_tokens}.")
        refuse_steered(trace)
        self.model.check_traces([trace])
        self._follow_edits()

    def _serve(self, script: Script, branch: Branch, layers: Sequence[int], edits: Sequence[Edit] = ()) -> None:
        tokens, read = list[int](), next(script)
        with suppress(StopIteration):
            while True:
                if read.draw is not None:
                    raise UserError(f"{self.NAME} writes no short answers here. `Ablator` and `record` do.")
                tokens += read.tokens
                read = script.send(self._reply(tokens, read, branch, layers, edits))

    @torch.no_grad()
    def _reply(
        self, tokens: list[int], read: Read, branch: Branch, layers: Sequence[int], edits: Sequence[Edit] = ()
    ) -> Reply:
        hooks, dtype, reply = [Hook(layer, "hook_resid_post") for layer in layers], self.model.model.dtype, Reply()
        span = range(len(tokens) if read.record_from is None else read.record_from, len(tokens))
        along = ActivationCache(hooks, span, dtype)
        at = {node: ActivationCache(hooks, None, dtype) for node in branch.recorded}
        by_node = {node: cache.edits for node, cache in at.items()}
        by_node[branch.answer] = [*edits, *by_node.get(branch.answer, ())]
        edits, answers = [*edits, *along.edits], [ForcedAnswer(end, by_node) for end in read.branches]
        for logits in self._logits(tokens, branch, answers, edits):
            reply.option_logprobs += score([branch], logits)
        if hooks and span and len(tokens) not in read.branches:
            layout = Layout(tokens, branch)
            self._forward(layout.inputs(self.model.model.device, dtype), layout.batch_edits(edits))
        if span:
            reply.residuals.append(to_host(along.rows(span), len(span)))
        for end in read.branches if at else ():
            reply.branch_residuals.append(np.concatenate([to_host(cache.rows([end - 1]), 1) for cache in at.values()]))
        return reply

    def _logits(
        self,
        tokens: Sequence[int],
        branch: Branch,
        answers: Sequence[ForcedAnswer],
        edits: Sequence[Edit] = (),
        *,
        cache: Cache | None = None,
        forward: Forward | None = None,
    ) -> Iterator[Float[torch.Tensor, "node vocab"]]:
        """Yields the logits of each answer's scored nodes. A cache holds all the tokens, and is left as it is."""
        network, cached = self.model.model, 0 if cache is None else len(tokens)
        masks = self._takes_masks(len(tokens) + len(branch))
        for group, layouts in plan_passes(tokens, branch, answers, cached, masks=masks):
            rows: dict[tuple[ForcedAnswer, int], torch.Tensor] = {}
            for layout in layouts:
                inputs = layout.inputs(network.device, network.dtype)
                if cached:
                    inputs |= {"past_key_values": copy.deepcopy(cache), "use_cache": True}
                logits = (forward or self._forward)(inputs, layout.batch_edits(edits))
                rows.update(zip(layout.scored, logits[0], strict=False))
            yield from (torch.stack([rows[answer, node] for node in branch.scored]) for answer in group)

    def _takes_masks(self, length: int) -> bool:
        """Returns whether a 4D mask is safe. It replaces a sliding window's, and some kinds of layer ignore it."""
        config = self.model.model.config.get_text_config()
        fits = length <= min(getattr(config, "sliding_window", None) or length, self.model.shape.context)
        plain = self.model.attends_only and config._attn_implementation in ("eager", "sdpa")
        return fits and plain
