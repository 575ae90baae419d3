"""Finding a model's blocks, and listening to them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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


class _DeepEnough(Exception):
    """Ends a forward pass whose later blocks nobody needs."""


def find_blocks(model: Any) -> nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise UserError(f"{type(model).__name__} has no list of {count} blocks, so its residuals cannot be recorded.")


@contextmanager
def listening(
    blocks: nn.ModuleList,
    layers: Sequence[int],
    where: Int[torch.Tensor, " token"] | Bool[torch.Tensor, " position"],
    *,
    stop_after: bool = False,
) -> Iterator[list[torch.Tensor]]:
    """Collect the outputs of `layers`, in rising order, at some positions of the flattened batch.

    With `stop_after`, the last of these layers ends the `with` block.
    """
    heard: list[torch.Tensor] = []

    def listen(layer: int, _module: nn.Module, _inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        heard.append(hidden.flatten(0, 1)[where.to(hidden.device)])
        if stop_after and layer == layers[-1]:
            raise _DeepEnough

    with ExitStack() as hooks, suppress(_DeepEnough):
        for layer in layers:
            hooks.enter_context(blocks[layer].register_forward_hook(partial(listen, layer)))
        yield heard


def to_host(heard: Sequence[torch.Tensor], tokens: int) -> np.ndarray:
    """What `listening` collected as one array [token, layer, d_model]: float32, or bfloat16 bit patterns."""
    if not heard:
        return np.empty((tokens, 0, 0), np.float32)
    stacked = torch.stack([layer.to(heard[0].device) for layer in heard], dim=1).cpu()
    return stacked.view(torch.uint16).numpy() if stacked.dtype == torch.bfloat16 else stacked.float().numpy()


Change = Callable[[Float[torch.Tensor, "row d"], Sequence[int]], Float[torch.Tensor, "row d"]]
"""From float32 values at a site, with heads side by side, and each row's position, to the values in their place."""


@dataclass(frozen=True, eq=False)
class Edit:
    hook: Hook
    positions: range | None
    """Counted from the start of the prompt. None is the last token of each forced answer's suffix, for which `change`
    is given the position of the last token before the cut."""
    change: Change


@dataclass(frozen=True, eq=False)
class AttentionMask:
    """In every layer, some tokens cannot attend to earlier ones. Nor can an answer that is forced right after them."""

    hidden: range
    positions: range | None
    """None is the forced answers alone."""

    def covers(self, position: int, *, answer: bool) -> bool:
        """For an answer, `position` is that of the last token before the cut."""
        blind = answer if self.positions is None else position in self.positions
        return blind and position + answer >= self.hidden.stop


class Marks:
    """Which rows of a flattened batch get which changes. Rows that get the same one are changed in one call."""

    def __init__(self) -> None:
        self._marks: dict[tuple[int, Hook, Change], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))

    def tokens(self, edits: Sequence[Edit], first_row: int, positions: range) -> None:
        """Mark consecutive rows, which hold the tokens at these positions."""
        for order, edit in enumerate(edits):
            if edit.positions is not None:
                own = range(max(positions.start, edit.positions.start), min(positions.stop, edit.positions.stop))
                self._mark(order, edit, [first_row + position - positions.start for position in own], own)

    def answer(self, edits: Sequence[Edit], row: int, end: int) -> None:
        """Mark the answer position of a cut after `end` tokens."""
        for order, edit in enumerate(edits):
            if edit.positions is None:
                self._mark(order, edit, [row], [end - 1])

    def _mark(self, order: int, edit: Edit, rows: Sequence[int], positions: Sequence[int]) -> None:
        if rows:
            for column, values in zip(self._marks[order, edit.hook, edit.change], (rows, positions), strict=True):
                column.extend(values)

    @property
    def hooks(self) -> set[Hook]:
        return {hook for _, hook, _ in self._marks}

    def apply(self, hook: Hook, values: Float[torch.Tensor, "*token d"]) -> Float[torch.Tensor, "*token d"]:
        changed = values.reshape(-1, values.shape[-1]).clone()
        for key in sorted((key for key in self._marks if key[1] == hook), key=lambda key: key[0]):
            rows, positions = self._marks[key]
            changed[rows] = key[2](changed[rows].float(), positions).to(changed.dtype)
        return changed.view(values.shape)


@contextmanager
def editing(blocks: nn.ModuleList, marks: Marks) -> Iterator[None]:
    """Hooks that are registered inside the block see the changed values."""

    def before(hook: Hook, _module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if args:
            return (marks.apply(hook, args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": marks.apply(hook, kwargs["hidden_states"])}

    def after(hook: Hook, _module: nn.Module, _args: Any, output: Any) -> Any:
        return (marks.apply(hook, output[0]), *output[1:]) if isinstance(output, tuple) else marks.apply(hook, output)

    with ExitStack() as handles:
        for hook in marks.hooks:
            module, at_input = locate(blocks, hook)
            if at_input:
                handles.enter_context(module.register_forward_pre_hook(partial(before, hook), with_kwargs=True))
            else:
                handles.enter_context(module.register_forward_hook(partial(after, hook)))
        yield


def locate(blocks: nn.ModuleList, hook: Hook) -> tuple[nn.Module, bool]:
    """The module of a site, and whether the site is its input and not its output."""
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
