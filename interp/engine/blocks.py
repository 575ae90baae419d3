"""Finding a model's blocks, and listening to them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import nn

from secondthoughts.activations import UserError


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
