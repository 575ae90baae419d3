"""The device: which to use, in what type, and how much it holds and does."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch

from secondthoughts.activations import UserError
from secondthoughts.interp.checkpoint import first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", dtype: str = "auto") -> Self:
        """By default the accelerator if there is one, and the type that it does fastest."""
        place = _device(device)
        if dtype == "auto":
            return cls(place, torch.bfloat16 if has_fast_bfloat16(place) else torch.float32)
        if dtype not in DTYPES:
            raise UserError(f"There is no data type {dtype!r}. Choose from auto, {', '.join(DTYPES)}.")
        return cls(place, DTYPES[dtype])

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def batch_size(self) -> int:
        """Enough traces for arithmetic, and not the reading of weights, to bound a step."""
        return 256 if self.device.type == "cuda" else 64

    @property
    def step_tokens(self) -> int:
        return 2048 if self.device.type == "cuda" else 512

    @property
    def free_rows(self) -> int:
        """About how many rows are multiplied in the time that it takes to read the weights."""
        if self.device.type == "cuda":
            return 64
        return 16 if self.dtype == torch.bfloat16 and has_fast_bfloat16(self.device) else 4

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            reusable = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
            return torch.cuda.mem_get_info(self.device)[0] + reusable
        free = psutil.virtual_memory().available
        if CGROUP_LIMIT.is_file() and (limit := CGROUP_LIMIT.read_text().strip()).isdecimal():  # a container's share
            return min(free, int(limit) - psutil.Process().memory_info().rss)
        return free

    @torch.inference_mode()
    def flops(self, rows: int) -> float:
        """The measured rate of matrix products with this many rows, on weights too large for a cache."""
        weights = torch.ones(4, 8192, 2048, device=self.device, dtype=self.dtype)
        inputs, seconds = weights[0, :rows], []
        for _ in range(4):
            start = time.perf_counter()
            sum(torch.nn.functional.linear(inputs, weight)[0, 0] for weight in weights).item()  # type: ignore[union-attr]
            seconds.append(time.perf_counter() - start)
        return 2 * rows * weights.numel() / min(seconds)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(flag) for flag in ("amx_bf16", "avx512_bf16"))
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"The device {name!r} cannot be used here: {first_line(error)}") from error
