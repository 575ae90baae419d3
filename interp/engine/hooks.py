"""Forward hooks that record or change a model's activations at some tokens, for one forward pass at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.activations.intervention import Hook
from secondthoughts.interp.models.interfaces import CausalLM

Change = Callable[[Float[torch.Tensor, "row d"], Sequence[int]], Float[torch.Tensor, "row d"]]
"""Maps the float32 activations at a site (heads side by side) and each row's position to the new activations."""
Forwards = Mapping[nn.Module, Callable[..., object]]


@dataclass(frozen=True, eq=False)
class Edit:
    """A change of the activations at one site, for some tokens of a sequence."""

    hook: Hook
    positions: range | None
    """Counted from the start of the prompt. None is the last token of each forced answer's suffix, for which `change`
    is given the position of the last token before the cut."""
    change: Change


@dataclass(frozen=True, eq=False)
class AttentionMask:
    """Hides earlier tokens, in every layer, from those at `positions` and from answers forced right after these."""

    hidden: range
    positions: range | None
    """None stands for the forced answers alone."""

    def covers(self, position: int, *, answer: bool) -> bool:
        """Returns whether it applies to the token at `position` or, with `answer`, to an answer forced after it."""
        masked = answer if self.positions is None else position in self.positions
        return masked and (position + 1 if answer else position) >= self.hidden.stop


class BatchEdits:
    """Which rows of a flattened batch get which changes. Rows that get the same change are changed in one call."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, Hook, Change], list[tuple[int, int]]] = defaultdict(list)
        """Pairs of row and position. A key starts with the edit's place in its sequence's list, which orders them."""

    def add_tokens(self, edits: Sequence[Edit], first_row: int, positions: range) -> None:
        """Adds a sequence's edits for consecutive rows, which hold its tokens at these positions."""
        for order, edit in enumerate(edits):
            if edit.positions is not None:
                for at in range(max(positions.start, edit.positions.start), min(positions.stop, edit.positions.stop)):
                    self._rows[order, edit.hook, edit.change].append((first_row + at - positions.start, at))

    def add_answer(self, edits: Sequence[Edit], row: int, end: int) -> None:
        """Adds a sequence's edits for the row that holds the answer position of a cut after `end` tokens."""
        for order, edit in enumerate(edits):
            if edit.positions is None:
                self._rows[order, edit.hook, edit.change].append((row, end - 1))

    @property
    def hooks(self) -> set[Hook]:
        return {hook for _, hook, _ in self._rows}

    def apply(self, hook: Hook, values: Float[torch.Tensor, "*token d"]) -> Float[torch.Tensor, "*token d"]:
        """Returns a copy of the batch's activations at one site, with the changes made."""
        changed = values.reshape(-1, values.shape[-1]).clone()
        for order, _, change in sorted((key for key in self._rows if key[1] == hook), key=lambda key: key[0]):
            rows, positions = map(list, zip(*self._rows[order, hook, change], strict=True))
            changed[rows] = change(changed[rows].float(), positions).to(changed.dtype)
        return changed.view(values.shape)


@contextmanager
def editing(blocks: nn.ModuleList, edits: BatchEdits) -> Iterator[None]:
    """Applies the edits to the forward passes in the `with` block. Hooks that are added later see the new values."""

    def before(hook: Hook, _module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if args:
            return (edits.apply(hook, args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": edits.apply(hook, kwargs["hidden_states"])}

    def after(hook: Hook, _module: nn.Module, _args: Any, output: Any) -> Any:
        return (edits.apply(hook, output[0]), *output[1:]) if isinstance(output, tuple) else edits.apply(hook, output)

    with ExitStack() as handles:
        for hook in edits.hooks:
            module, at_input = find_module(blocks, hook)
            if at_input:
                handles.enter_context(module.register_forward_pre_hook(partial(before, hook), with_kwargs=True))
            else:
                handles.enter_context(module.register_forward_hook(partial(after, hook)))
        yield


@contextmanager
def replacing(forwards: Forwards) -> Iterator[None]:
    """Gives modules other forward methods inside the `with` block. Their hooks stay."""
    patched = {module: vars(module)["forward"] for module in forwards if "forward" in vars(module)}
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]
        for module, forward in patched.items():
            vars(module)["forward"] = forward


class _StopForward(Exception):
    """Ends a forward pass whose later blocks nobody needs."""


@contextmanager
def capturing(
    blocks: nn.ModuleList,
    layers: Sequence[int],
    where: Int[torch.Tensor, " token"] | Bool[torch.Tensor, " position"],
    *,
    stop_after: bool = False,
) -> Iterator[list[torch.Tensor]]:
    """Yields a list that collects the outputs of `layers`, in rising order, at some rows of the flattened batch.

    With `stop_after`, the last of these layers ends the `with` block.
    """
    captured: list[torch.Tensor] = []

    def capture(layer: int, _module: nn.Module, _inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        captured.append(hidden.flatten(0, 1)[where.to(hidden.device)])
        if stop_after and layer == layers[-1]:
            raise _StopForward

    with ExitStack() as handles, suppress(_StopForward):
        for layer in layers:
            handles.enter_context(blocks[layer].register_forward_hook(partial(capture, layer)))
        yield captured


def stacked(captured: Sequence[torch.Tensor], tokens: int) -> Float[torch.Tensor, "token layer d_model"]:
    """Returns what `capturing` collected as one tensor."""
    return (
        torch.stack([layer.to(captured[0].device) for layer in captured], 1) if captured else torch.empty(tokens, 0, 0)
    )


def as_array(residuals: Float[torch.Tensor, "token layer d_model"]) -> np.ndarray:
    """Returns residuals that are on the host as float32, or as bfloat16 bit patterns."""
    return residuals.view(torch.uint16).numpy() if residuals.dtype == torch.bfloat16 else residuals.float().numpy()


def to_host(captured: Sequence[torch.Tensor], tokens: int) -> np.ndarray:
    """Returns what `capturing` collected as one array [token, layer, d_model]."""
    return as_array(stacked(captured, tokens).cpu())


def find_blocks(model: CausalLM) -> nn.ModuleList:
    """Returns the model's list of transformer blocks, whatever its architecture calls it."""
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise UserError(f"{type(model).__name__} has no list of {count} blocks, so its residuals cannot be recorded.")


def find_module(blocks: nn.ModuleList, hook: Hook) -> tuple[nn.Module, bool]:
    """Returns the module of a site, and whether the site is its input and not its output."""
    if hook.layer >= len(blocks):
        raise UserError(f"There is no site {hook}: this model has blocks 0 to {len(blocks) - 1}.")
    block = blocks[hook.layer]
    if hook.kind in ("hook_resid_pre", "hook_resid_post"):
        return block, hook.kind == "hook_resid_pre"
    attention, mlp = _child(block, "self_attn", "attn", "attention"), _child(block, "mlp", "feed_forward")
    heads = attention and _child(attention, "o_proj", "c_proj", "out_proj", "dense")
    # Where a part's output is normed before it joins the residual, the site is what joins.
    if after_mlp := _child(block, "post_feedforward_layernorm"):
        attention, mlp = attention and _child(block, "post_attention_layernorm"), after_mlp
    if not (module := {"attn.hook_z": heads, "hook_attn_out": attention, "hook_mlp_out": mlp}[hook.kind]):
        raise UserError(f"There is no site {hook}: that {type(block).__name__} has no such part under a known name.")
    return module, hook.kind == "attn.hook_z"


def _child(module: nn.Module, *names: str) -> nn.Module | None:
    return next((child for name, child in module.named_children() if name in names), None)
