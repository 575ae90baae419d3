"""How fast a device multiplies and reads, measured on weights in the engine's form and too large for a cache."""

import time
from functools import partial

import torch
from torch import nn

from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.weights.linears import Upcast, WeightFormat, fastest_format

MATRICES, OUTPUTS, INPUTS = 3, 8192, 2048
WEIGHTS = MATRICES * OUTPUTS * INPUTS


class MatmulBenchmark:
    """Times matrix products with weights in a checkpoint's format, or by default in the fastest."""

    def __init__(self, hardware: Hardware, form: WeightFormat | None = None) -> None:
        self.hardware = hardware
        form = form or fastest_format(hardware)
        stored = torch.bfloat16 if form is Upcast else hardware.dtype
        self._layers = []
        for _ in range(MATRICES):
            weight = self._ones(OUTPUTS).to(stored)
            multiply = form(weight).multiply if form else partial(nn.functional.linear, weight=weight)
            self._layers.append(partial(multiply, bias=None))

    def flops(self, rows: int) -> float:
        """Returns the floating-point operations a second, for a batch of so many rows."""
        return 2 * rows * WEIGHTS / self._seconds(rows)

    def bandwidth(self) -> float:
        """Returns the bytes of weights read a second, from a product with one row, which does little else."""
        return (1 if self.hardware.int8 else self.hardware.dtype.itemsize) * WEIGHTS / self._seconds(1)

    def _ones(self, rows: int) -> torch.Tensor:
        return torch.ones(rows, INPUTS, device=self.hardware.device, dtype=self.hardware.dtype)

    @torch.inference_mode()
    def _seconds(self, rows: int) -> float:
        inputs = self._ones(rows)
        self._layers[-1](inputs)[0, 0].cpu()  # wakes the threads, and builds the kernel for this shape
        start = time.perf_counter()
        torch.stack([layer(inputs)[0, 0] for layer in self._layers]).cpu()
        return time.perf_counter() - start
