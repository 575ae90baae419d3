"""TransformerLens: interventions at its hook points, direct attribution and the logit lens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import nn

from secondthoughts.activations import Lens, Trace, UserError
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.engine import Branch, score
from secondthoughts.interp.engine.hooks import BatchEdits, find_blocks, find_module
from secondthoughts.interp.libraries.layout import ForcedAnswer, Layout, log_odds
from secondthoughts.interp.libraries.library import Library
from secondthoughts.interp.models.lens import read_lens
from secondthoughts.interp.models.weights.packed import PackedWeight
from secondthoughts.interp.models.wrappers import structural_copy

PARTS = ("attn.hook_z", "attn.hook_out", "hook_attn_out", "hook_mlp_out")
UNEXPLAINED = 0.05
"""The share of the last residual that rounding may leave beyond the sum of its parts."""


@dataclass(frozen=True, eq=False)
class Attribution:
    """What each part adds to the log-odds directly, with no later layer in between. They sum to `log_odds`."""

    heads: Float[np.ndarray, "layer head"]
    mlps: Float[np.ndarray, " layer"]
    embedding: float
    rest: float
    """Biases, soft caps, rounding, and what is read after the answer position: later tokens, and the options' ends."""
    log_odds: float

    @property
    def layers(self) -> Float[np.ndarray, " layer"]:
        """What each layer adds: its heads and its MLP together."""
        return self.heads.sum(axis=1) + self.mlps


@dataclass(frozen=True, eq=False)
class Writers:
    """What each head and MLP writes along a direction, as a mean over each of some spans of thinking tokens."""

    heads: Float[np.ndarray, "span layer head"]
    mlps: Float[np.ndarray, "span layer"]


def direction(
    lens: Lens, slopes: Mapping[int, float], residual: Float[np.ndarray, " d_model"]
) -> Float[np.ndarray, " d_model"]:
    """Returns the gradient of the log-odds by the last residual, at a fixed norm. `slopes` is that by the logits."""
    vector = np.array([slopes[token] for token in lens.token_ids]) @ lens.weight
    if lens.centred:
        vector, residual = vector - vector.mean(), residual - residual.mean()
    return vector / np.sqrt(np.square(residual).mean() + lens.epsilon)


def head_outputs(
    projection: nn.Module,
    z: Float[torch.Tensor, "head d_head"],
    projected: Float[torch.Tensor, " d_model"],
    added: Float[torch.Tensor, " d_model"],
) -> Float[torch.Tensor, "head d_model"]:
    """Returns what each head adds to the residual. The projection is called, as its weights may be in any format."""
    alone = torch.eye(len(z) + 1, len(z)).to(z)  # the last row keeps no head, which leaves the bias
    outputs = projection(rearrange(alone[:, :, None] * z, "row head d -> 1 row (head d)"))[0].float()
    # A norm or a multiplier on the way to the residual scales each coordinate, and that scale stays too.
    gain = torch.where(projected == 0, 1, added.float() / projected.float())
    return (outputs[:-1] - outputs[-1]) * gain


class _OpaqueLinear(nn.Module):
    """A linear layer whose `weight` is a stand-in. A bridge reads each that it finds, which would unpack it."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.linear, self.bias = [linear], linear.bias  # in a list, where a search of the modules does not find it
        self.weight = torch.empty(0, 0, dtype=dtype, device="meta")

    def forward(self, inputs: Float[torch.Tensor, "*token d_in"]) -> Float[torch.Tensor, "*token d_out"]:
        return self.linear[0](inputs)


class TransformerLens(Library):
    """Works on stored traces through a `TransformerBridge`, which is `wrapped`."""

    NAME, PACKAGE = "TransformerLens", "transformer_lens"
    _wrappers = WeakKeyDictionary()

    def _wrap(self) -> Any:
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        # A bridge rewrites the model that it is given, after which the engine would be wrong.
        network = self.model.model

        def hide_packed(part: nn.Module) -> nn.Module | None:
            if isinstance(part, nn.Linear) and isinstance(part.weight, PackedWeight):
                return _OpaqueLinear(part, network.dtype)
            return None

        copy = structural_copy(network, hide_packed)
        copy.set_attn_implementation("eager")
        return build_bridge_from_module(copy, type(copy).__name__, hf_config=copy.config)

    def _forward(self, inputs: dict[str, Any], edits: BatchEdits) -> Float[torch.Tensor, "1 row vocab"]:
        def change(site: Hook, values: torch.Tensor) -> torch.Tensor:
            return edits.apply(site, values.flatten(2)).view(values.shape)  # it holds heads apart

        return self._hooked(inputs, {self._name(site): partial(change, site) for site in edits.hooks})

    def _name(self, site: Hook) -> str:
        """Returns a site's hook point. The engine meets an output before any residual multiplier, and so must this."""
        raw = {"hook_attn_out": "attn.hook_out", "hook_mlp_out": "mlp.hook_out"}
        multiplied = getattr(self.wrapped.cfg, "residual_multiplier", None) not in (None, 1)
        return f"blocks.{site.layer}.{raw.get(site.kind, site.kind)}" if multiplied else str(site)

    def _hooked(
        self, inputs: dict[str, Any], functions: dict[str, Callable[[torch.Tensor], torch.Tensor | None]]
    ) -> Float[torch.Tensor, "1 row vocab"]:
        uncalled = set(functions)

        def call(name: str, values: torch.Tensor, hook: Any) -> torch.Tensor | None:
            uncalled.discard(name)
            return functions[name](values)

        if not (absent := uncalled - self.wrapped.hook_dict.keys()):
            with self.wrapped.hooks(fwd_hooks=[(name, partial(call, name)) for name in functions]):
                logits = self.wrapped(inputs.pop("input_ids"), **inputs)
        if absent or uncalled:
            raise UserError(f"TransformerLens has no {min(absent or uncalled)} in {type(self.model.model).__name__}.")
        return logits

    @torch.no_grad()
    def attribute(self, trace: Trace, cut: int) -> Attribution:
        """Returns what each head and MLP adds directly to the log-odds of the answer forced at a cut.

        It counts what is written at the last token of the suffix. The direction is that of the spellings' first tokens,
        each weighted by its share of its side's probability.
        """
        self._check_trace(trace, cut)
        network, shape, lens = self.model.model, self.model.shape, self._lens(trace)
        ends = "blocks.0.hook_resid_pre", f"blocks.{shape.n_layers - 1}.hook_resid_post"
        names = [*ends, *(f"blocks.{layer}.{part}" for layer in range(shape.n_layers) for part in PARTS)]
        tokens, branch = trace.prompt_ids + trace.token_ids[:cut], Branch(trace.suffix_ids, trace.option_ids)
        seen: dict[str, torch.Tensor] = {}

        def keep(name: str, values: torch.Tensor) -> None:
            seen[name] = values[0, len(tokens) + branch.answer].clone()

        def forward(inputs: dict[str, Any], _: BatchEdits) -> torch.Tensor:
            return self._hooked(inputs, {name: partial(keep, name) for name in names})

        (logits,) = self._logits(tokens, branch, [ForcedAnswer(len(tokens))], forward=forward)
        heads, attention, mlps = self._parts(seen, shape.n_layers)
        first, last = (_host(seen[name]) for name in ends)
        if np.linalg.norm(last - first - (attention + mlps).sum(axis=0)) > UNEXPLAINED * np.linalg.norm(last):
            raise UserError(f"The residual of {type(network).__name__} is not a sum of what its heads and MLPs write.")
        with torch.enable_grad():
            free = logits.float().requires_grad_()
            slopes = torch.autograd.grad(log_odds(trace, branch, free), free)[0][0]
        vector = direction(lens, {token: float(slopes[token]) for token in lens.token_ids}, last)
        parts = heads @ vector, mlps @ vector, float(first @ vector)
        total = float(trace.item.log_odds(score([branch], logits.detach())[0]))
        return Attribution(*parts, total - float(sum(map(np.sum, parts))), total)

    @torch.no_grad()
    def writers(
        self, trace: Trace, vector: Float[np.ndarray, " d_model"], layer: int, spans: Sequence[range]
    ) -> Writers:
        """Returns what the heads and MLPs up to a layer write along a direction, in units of its length.

        Each span is a range of thinking tokens. Where a norm follows the heads, their shares are approximate.
        """
        self._check_trace(trace, end := max(span.stop for span in spans))
        prompt, names = len(trace.prompt_ids), [f"blocks.{at}.{part}" for at in range(layer + 1) for part in PARTS]
        tokens, means = trace.prompt_ids + trace.token_ids[:end], [dict[str, torch.Tensor]() for _ in spans]

        def keep(name: str, values: torch.Tensor) -> None:
            for span, seen in zip(spans, means, strict=True):
                seen[name] = values[0, prompt + span.start : prompt + span.stop].mean(dim=0)

        network, layout = self.model.model, Layout(tokens, Branch(trace.suffix_ids, trace.option_ids))
        self._hooked(layout.inputs(network.device, network.dtype), {name: partial(keep, name) for name in names})
        heads, _, mlps = zip(*(self._parts(seen, layer + 1) for seen in means), strict=True)
        return Writers(*(np.array(parts) @ vector / (vector @ vector) for parts in (heads, mlps)))

    def _parts(self, seen: Mapping[str, torch.Tensor], layers: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns what each head, each attention layer and each MLP adds to the residual, in the first so many."""
        heads, attention, mlps = [], [], []
        for layer in range(layers):
            z, projected, added, mlp = (seen[f"blocks.{layer}.{part}"] for part in PARTS)
            projection, _ = find_module(find_blocks(self.model.model), Hook(layer, "attn.hook_z"))
            heads.append(_host(head_outputs(projection, z.reshape(self.model.shape.n_heads, -1), projected, added)))
            attention.append(_host(added))
            mlps.append(_host(mlp))
        return np.array(heads), np.array(attention), np.array(mlps)

    def logit_lens(self, trace: Trace) -> Float[np.ndarray, "layer token"]:
        """Returns the log-odds of the options' first tokens at each layer. Column t is after t thinking tokens."""
        lens, held = self._lens(trace), self.residuals(trace, "all")
        firsts = [np.isin(lens.token_ids, [ids[0] for ids in spellings]) for spellings in trace.option_ids]
        logits = np.stack([lens.logits(held.residuals(layer)) for layer in held.layers])
        return trace.item.log_odds(
            np.stack([np.logaddexp.reduce(logits[..., columns], axis=-1) for columns in firsts], -1)
        )

    def _lens(self, trace: Trace) -> Lens:
        network, config = self.model.model, self.model.model.config.get_text_config()
        if not (lens := read_lens(network, [ids[0] for spellings in trace.option_ids for ids in spellings])):
            raise UserError(f"{type(network).__name__} has no final norm that feeds its output matrix.")
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return replace(lens, weight=scale * lens.weight, bias=scale * lens.bias)


def _host(values: torch.Tensor) -> np.ndarray:
    return values.float().cpu().numpy().astype(np.float64)
