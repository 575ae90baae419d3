"""How fast a device multiplies and reads, measured on weights in the engine's form and too large for a cache."""

import time
from functools import partial

import torch
from torch import nn

from secondthoughts.interp.hardware import Hardware
from secondthoughts.interp.linears import fastest_form

MATRICES, OUTPUTS, INPUTS = 3, 8192, 2048
ROUNDS = 3


def flops(hardware: Hardware, rows: int) -> float:
    return 2 * rows * MATRICES * OUTPUTS * INPUTS / _seconds(hardware, rows)


def bandwidth(hardware: Hardware) -> float:
    """In bytes a second. A product with one row does little but read."""
    return (1 if hardware.int8 else hardware.dtype.itemsize) * MATRICES * OUTPUTS * INPUTS / _seconds(hardware, 1)


@torch.inference_mode()
def _seconds(hardware: Hardware, rows: int) -> float:
    plain, form = nn.Linear(INPUTS, OUTPUTS, bias=False, device="meta"), fastest_form(hardware)
    layers = []
    for _ in range(MATRICES):
        plain.weight = nn.Parameter(torch.ones(OUTPUTS, INPUTS, device=hardware.device, dtype=hardware.dtype))
        layers.append(form(plain) if form else partial(nn.functional.linear, weight=plain.weight))
    inputs, seconds = torch.ones(rows, INPUTS, device=hardware.device, dtype=hardware.dtype), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        torch.stack([layer(inputs)[0, 0] for layer in layers]).cpu()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
