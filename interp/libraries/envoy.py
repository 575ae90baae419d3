"""nnsight: interventions inside its traces, patching between two states, and the user's own functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float
from transformers import DynamicCache

from secondthoughts.activations import Intervention, Trace, UserError
from secondthoughts.activations.intervention import Hook, Kind
from secondthoughts.interp.ablation.activations import ActivationCache
from secondthoughts.interp.ablation.operations import patching
from secondthoughts.interp.engine import Branch, Edit, score
from secondthoughts.interp.engine.hooks import BatchEdits, find_blocks, find_module
from secondthoughts.interp.generation.operations import change_of
from secondthoughts.interp.libraries.layout import ForcedAnswer, Layout, log_odds
from secondthoughts.interp.libraries.library import Library
from secondthoughts.interp.models.wrappers import structural_copy
from secondthoughts.probes import follow
from secondthoughts.probes.changes import bounds

HEADS = "attn.hook_z"
WHOLE = ("hook_attn_out", "hook_mlp_out", "hook_resid_post")


@dataclass(frozen=True)
class Positions:
    """Where a stored trace lies along the token axis. Tokens of the options may follow `answer`, so it is not -1."""

    prompt: slice
    thinking: slice
    answer: int


@dataclass(frozen=True, eq=False)
class Applied:
    """The forced answer under a user's function, and what that function returned."""

    log_odds: float
    option_logprobs: Float[np.ndarray, " option"]
    value: Any
    """What the function returned."""


@dataclass(frozen=True, eq=False)
class Patching:
    """How the forced answer's log-odds move when one site at the answer position takes another state's values.

    Values go from `entertained`, where the answer is held, to `cancelled`, where it has been abandoned.
    """

    effects: Mapping[str, Float[np.ndarray, " layer *head"]]
    """By kind of site. Only `attn.hook_z` has heads."""
    entertained: float
    cancelled: float
    """The log-odds of both states, unpatched. A site that carries the whole change moves them by the difference."""
    cuts: tuple[int, int]


class _TraceAtCut:
    """A trace at a cut, split just before the answer position. All that comes earlier is read once."""

    def __init__(self, trace: Trace, cut: int) -> None:
        self.trace, self.cut = trace, cut
        self.tokens = trace.prompt_ids + trace.token_ids[:cut] + trace.suffix_ids[:-1]
        self.branch = Branch(trace.suffix_ids[-1:], trace.option_ids)

    def patches(self, hook: Hook, values: Float[torch.Tensor, " d"], n_heads: int) -> list[Edit]:
        """Returns an edit for each head at `hook_z`, and else one for the whole site."""
        parts = values.numpy().reshape(n_heads if hook.kind == HEADS else 1, -1)
        edits = []
        for head, part in enumerate(parts):
            patch = Intervention("patch", str(hook), span="answer", heads=[head] if hook.kind == HEADS else [])
            edits.append(Edit(hook, None, change_of(patch, patching(patch, {len(self.tokens) - 1: part}), n_heads)))
        return edits


def cuts_of(trace: Trace, source: Trace | None, entertained: int | None, cancelled: int | None) -> tuple[int, int]:
    """Returns the cuts to patch between: by default the nearest firmly for and against, or two traces' ends."""
    if source is not None:
        defaults = source.thinking_tokens, trace.thinking_tokens
    elif entertained is not None and cancelled is not None:
        return entertained, cancelled
    elif (cut := follow(trace.cuts, trace.log_odds).cut) is None:
        raise UserError(f"Trace {trace.id} has no reversal. Give both cuts, or another trace as the source.")
    else:
        first, last = bounds(trace.cuts, trace.log_odds, cut)
        defaults = first - 1, last
    return defaults[0] if entertained is None else entertained, defaults[1] if cancelled is None else cancelled


class Nnsight(Library):
    """Works on stored traces through an nnsight model, which is `wrapped`."""

    NAME = PACKAGE = "nnsight"
    _wrappers = WeakKeyDictionary()

    def _wrap(self) -> Any:
        from nnsight import NNsight

        # It adds a call to every module for good, which each step of the engine would pay for.
        return NNsight(structural_copy(self.model.model))

    def _forward(self, inputs: dict[str, Any], edits: BatchEdits) -> Float[torch.Tensor, "1 row vocab"]:
        blocks = find_blocks(self.wrapped._module)
        envoys = {envoy._module: envoy for envoy in self.wrapped.modules()} if edits.hooks else {}
        # nnsight serves values only in the order in which they are computed.
        hooks = sorted(edits.hooks, key=lambda hook: (hook.layer, get_args(Kind).index(hook.kind)))
        sites = [(hook, *find_module(blocks, hook)) for hook in hooks]

        def change() -> None:
            for hook, module, at_input in sites:
                envoy = envoys[module]
                if at_input:
                    envoy.input = edits.apply(hook, envoy.input)
                elif isinstance(output := envoy.output, tuple):
                    envoy.output = (edits.apply(hook, output[0]), *output[1:])
                else:
                    envoy.output = edits.apply(hook, output)

        return self._traced(inputs, change)

    def _traced(self, inputs: dict[str, Any], function: Callable[[], None]) -> Float[torch.Tensor, "1 row vocab"]:
        kept = []
        with self.wrapped.trace(**inputs):
            function()
            kept.append(self.wrapped.output.logits)
        if not kept:
            raise UserError("The forward pass was stopped before the answer.")
        return kept[0]

    @torch.no_grad()
    def apply(self, trace: Trace, function: Callable[[Any, Positions], Any], cut: int | None = None) -> Applied:
        """Calls `function(model, positions)` in an nnsight trace of the answer forced at a cut, by default the last.

        Where the options' spellings cannot share a pass, it is called in each, and its first value is kept.
        """
        cut = trace.thinking_tokens if cut is None else cut
        self._check_trace(trace, cut)
        prompt, tokens = len(trace.prompt_ids), trace.prompt_ids + trace.token_ids[:cut]
        branch, values = Branch(trace.suffix_ids, trace.option_ids), []
        positions = Positions(slice(0, prompt), slice(prompt, len(tokens)), len(tokens) + branch.answer)

        def forward(inputs: dict[str, Any], _: BatchEdits) -> torch.Tensor:
            return self._traced(inputs, lambda: values.append(function(self.wrapped, positions)))

        (logprobs,) = score([branch], next(self._logits(tokens, branch, [ForcedAnswer(len(tokens))], forward=forward)))
        return Applied(float(trace.item.log_odds(logprobs)), logprobs, values[0])

    @torch.no_grad()
    def patch(
        self,
        trace: Trace,
        entertained: int | None = None,
        cancelled: int | None = None,
        *,
        source: Trace | None = None,
        kinds: Sequence[str] = WHOLE,
    ) -> Patching:
        """Returns how far patching each site in turn, at the answer position, moves the log-odds.

        Values go from the cut `entertained` of `source`, or of this trace, to this trace's cut `cancelled`. By default
        those are the cuts around the answer's reversal or, with a `source`, the ends of both traces.
        """
        donor, target = self._both_states(trace, source, entertained, cancelled)
        values, odds = self._values(donor, kinds)
        patches = [(hook, target.patches(hook, row, self.model.shape.n_heads)) for hook, row in values.items()]
        before, *after = map(float, self._log_odds(target, [[], *([edit] for _, edits in patches for edit in edits)]))
        moves = iter(after)
        effects = {hook: [next(moves) - before for _ in edits] for hook, edits in patches}
        return Patching(_by_kind(effects), odds, before, (donor.cut, target.cut))

    def attribution_patch(
        self,
        trace: Trace,
        entertained: int | None = None,
        cancelled: int | None = None,
        *,
        source: Trace | None = None,
        kinds: Sequence[str] = (HEADS, *WHOLE),
    ) -> Patching:
        """Returns the first-order estimate of `patch`, from one backward pass. It ranks sites for `patch` to test."""
        donor, target = self._both_states(trace, source, entertained, cancelled)
        values, odds = self._values(donor, kinds)
        # Each is the strength of a patch, at 0.
        counts = {hook: self.model.shape.n_heads if hook.kind == HEADS else 1 for hook in values}
        strengths = {hook: torch.zeros(count, requires_grad=True) for hook, count in counts.items()}

        def blend(hook: Hook, current: torch.Tensor, _: Sequence[int]) -> torch.Tensor:
            strength = strengths[hook].repeat_interleave(current.shape[1] // counts[hook]).to(current.device)
            return current + strength * (values[hook].to(current) - current.detach())

        with torch.enable_grad():
            (before,) = self._log_odds(target, [[Edit(hook, None, partial(blend, hook)) for hook in values]])
            slopes = torch.autograd.grad(before, list(strengths.values()))
        effects = {hook: slope.tolist() for hook, slope in zip(values, slopes, strict=True)}
        return Patching(_by_kind(effects), odds, before.item(), (donor.cut, target.cut))

    def _both_states(self, trace: Trace, source: Trace | None, *cuts: int | None) -> list[_TraceAtCut]:
        pairs = list(zip((source or trace, trace), cuts_of(trace, source, *cuts), strict=True))
        for pair in pairs:
            self._check_trace(*pair)
        return [_TraceAtCut(*pair) for pair in pairs]

    @torch.no_grad()
    def _values(self, state: _TraceAtCut, kinds: Sequence[str]) -> tuple[dict[Hook, torch.Tensor], float]:
        """Returns the activations at the answer position, and the log-odds there."""
        kinds, layers = [kinds] if isinstance(kinds, str) else kinds, range(self.model.shape.n_layers)
        if not kinds:
            raise UserError(f"Name at least one kind of site: {', '.join(get_args(Kind))}.")
        cache = ActivationCache(Hook.parse(f"blocks.{layer}.{kind}") for kind in kinds for layer in layers)
        (odds,) = self._log_odds(state, [cache.edits])
        return cache.at(len(state.tokens) - 1), float(odds)

    def _log_odds(self, state: _TraceAtCut, edits: Sequence[Sequence[Edit]]) -> list[Float[torch.Tensor, ""]]:
        """Returns the log-odds under each list of edits. Earlier tokens are cached, so gradients need no more room."""
        network, branch, cache = self.model.model, state.branch, None
        if self.model.attends_only:  # a recurrent state is changed in place
            cache = DynamicCache(config=network.config)
            inputs = Layout(state.tokens, branch).inputs(network.device, network.dtype)
            with torch.no_grad():
                self._forward(inputs | {"past_key_values": cache, "use_cache": True}, BatchEdits())
        answers = [ForcedAnswer(len(state.tokens), {branch.answer: variant}) for variant in edits]
        return [
            log_odds(state.trace, branch, rows) for rows in self._logits(state.tokens, branch, answers, cache=cache)
        ]


def _by_kind(effects: dict[Hook, list[float]]) -> dict[str, np.ndarray]:
    layers: dict[str, list[float | list[float]]] = {}
    for hook, by_head in effects.items():
        layers.setdefault(hook.kind, []).append(by_head if hook.kind == HEADS else by_head[0])
    return {kind: np.array(rows) for kind, rows in layers.items()}
