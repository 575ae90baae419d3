"""How fast a device multiplies and reads, measured on weights in the engine's form and too large for a cache."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from secondthoughts.interp.models.hardware import Hardware
from secondthoughts.interp.models.weights.linears import Upcast, WeightFormat, fastest_format

MATRICES, OUTPUTS = 3, 8192
CUDA_ROUNDS = 10
"""A GPU gets wider matrices, several times over, or the launches would take longer than the products."""


class MatmulBenchmark:
    """Times matrix products with weights in a checkpoint's format, or by default in the fastest."""

    def __init__(self, hardware: Hardware, form: WeightFormat | None = None) -> None:
        self.hardware = hardware
        self._inputs, rounds = (8192, CUDA_ROUNDS) if hardware.device.type == "cuda" else (2048, 1)
        form = form or fastest_format(hardware)
        stored = torch.bfloat16 if form is Upcast else hardware.dtype
        layers = []
        for _ in range(MATRICES):
            weight = self._values(OUTPUTS).to(stored)
            multiply = form(weight).multiply if form else partial(nn.functional.linear, weight=weight)
            layers.append(partial(multiply, bias=None))
        self._layers = layers * rounds
        self._weights = len(self._layers) * OUTPUTS * self._inputs

    def flops(self, rows: int) -> float:
        """Returns the floating-point operations a second, for a batch of so many rows."""
        return 2 * rows * self._weights / self._seconds(rows)

    def bandwidth(self) -> float:
        """Returns the bytes of weights read a second, from a product with one row, which does little else."""
        return (1 if self.hardware.int8 else self.hardware.dtype.itemsize) * self._weights / self._seconds(1)

    def _values(self, rows: int) -> torch.Tensor:
        """A GPU multiplies equal numbers faster than real ones, since they draw less power."""
        values = torch.ones(rows, self._inputs, device=self.hardware.device, dtype=self.hardware.dtype)
        return values if values.is_cpu else values.normal_(generator=torch.Generator(values.device))

    @torch.inference_mode()
    def _seconds(self, rows: int) -> float:
        inputs = self._values(rows)

        def multiply(layers: Sequence[Callable[[torch.Tensor], torch.Tensor]]) -> None:
            for layer in layers:
                output = layer(inputs)
            output[0, 0].cpu()

        multiply(self._layers[-1:])  # wakes the threads, and builds the kernel for this shape
        start = time.perf_counter()
        multiply(self._layers)
        return time.perf_counter() - start
