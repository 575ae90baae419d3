"""The device: which to use, in what type, and its memory. Requests to the C allocator do nothing without glibc."""

import ctypes
import mmap
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.interfaces import CausalLM

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 512 * 2**20
"""How much freed memory the process may go on holding."""
CONTEXT_BYTES = 500_000_000
"""What CUDA takes of a card before any tensor is on it."""


@dataclass(frozen=True)
class Hardware:
    """Where a model runs, and in which type."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False
    """Large matrix products are done in 8 bits, and all else in `dtype`."""
    others: tuple[torch.device, ...] = ()
    """Further GPUs, over which the model's blocks are spread."""
    planned_bytes: int | None = None
    """The free memory of a GPU that is only planned for, and is not here."""

    @classmethod
    def planned_gpu(cls, gigabytes: float, dtype: str = "auto") -> Self:
        """Returns a card that is sold with so many GB. Most have a little more, and CUDA takes some."""
        _check_dtype(dtype, torch.device("cuda"))
        free = int(gigabytes * 1e9) - CONTEXT_BYTES
        return cls(torch.device("cuda"), DTYPES.get(dtype, torch.bfloat16), planned_bytes=max(free, 0))

    @classmethod
    def choose(cls, device: str = "auto", dtype: str = "auto") -> Self:
        """Returns what these names stand for. `auto` is the accelerator, if any, and the type that it does fastest."""
        place, *others = map(_device, device.split(","))
        if others and any(gpu.type != "cuda" for gpu in (place, *others)):
            raise UserError(f"A model is spread over CUDA devices only, as in cuda:0,cuda:1, and not over {device}.")
        _check_dtype(dtype, place)
        fastest = torch.bfloat16 if has_fast_bfloat16(place) else torch.float32
        return cls(place, DTYPES.get(dtype, fastest), dtype == "int8", tuple(others))

    @property
    def devices(self) -> tuple[torch.device, ...]:
        return self.device, *self.others

    @property
    def dtype_name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    @property
    def tolerance(self) -> float:
        """The relative difference from a plain forward pass that rounding explains."""
        return 1e-3 if self.dtype_name == "float32" else 0.1

    @property
    def batch_size(self) -> int:
        """The default number of running traces: enough for arithmetic, not the weights' reading, to bound a step."""
        if self.device.type == "cuda":
            return 512
        return 128 if self._multiplies_fast else 64

    @property
    def step_tokens(self) -> int:
        """The most tokens in a step, beyond one for each running trace."""
        return 2048 if self.device.type == "cuda" else 512

    @property
    def free_rows(self) -> int:
        """About how many rows are multiplied in the time that it takes to read the weights."""
        if self.device.type == "cuda":
            return 64
        return 16 if self._multiplies_fast else 4

    @property
    def overlap_from(self) -> int:
        """From so many traces on, the host's work for a step takes longer than to read the weights once more."""
        return 256 if self.device.type == "cuda" else sys.maxsize

    @property
    def _multiplies_fast(self) -> bool:
        return self.dtype == torch.bfloat16 and has_fast_bfloat16(self.device)

    def free_memory(self) -> int:
        """Returns the free bytes. Keys and values lie with their blocks, so the fullest device limits all."""
        if self.planned_bytes is not None:
            return self.planned_bytes
        return len(self.devices) * min(map(self.free_on, self.devices))

    @staticmethod
    def free_on(device: torch.device) -> int:
        if device.type == "cuda":
            reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            return torch.cuda.mem_get_info(device)[0] + reusable
        if device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return min([psutil.virtual_memory().available, *_left_in_cgroups()])


def _check_dtype(dtype: str, place: torch.device) -> None:
    if dtype not in (*DTYPES, "auto", "int8"):
        raise UserError(f"There is no data type {dtype!r}. Choose from auto, {', '.join(DTYPES)}, int8.")
    # Without these instructions, sums of 8-bit products overflow.
    if dtype == "int8" and not (place.type == "cpu" and _has("avx512_vnni", "avx_vnni", "amx_int8")):
        raise UserError("int8 needs a processor with VNNI. On a GPU, load a quantised checkpoint instead.")


def hardware_of(model: CausalLM) -> Hardware:
    """Returns the devices and the type of a loaded model."""
    gpus = dict.fromkeys(parameter.device for parameter in model.parameters() if parameter.is_cuda)
    int8 = any(hasattr(getattr(weight, "packing", None), "rounds_to_int8") for weight in model.parameters())
    return Hardware(model.device, model.dtype, int8, tuple(gpu for gpu in gpus if gpu != model.device))


def _left_in_cgroups() -> Iterator[int]:
    """Yields the bytes left in the process's cgroup and in each above it. A container is killed at any limit."""
    if OWN_CGROUP.exists() and (found := re.search(r"^0::/(.*)", OWN_CGROUP.read_text(), re.MULTILINE)):
        for group in (CGROUPS / part for part in (found[1], *Path(found[1]).parents)):
            if (path := group / "memory.max").exists() and (limit := path.read_text().strip()).isdecimal():
                used = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))["anon"]
                yield int(limit) - int(used)


def _has(*flags: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, flags))


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return _has("amx_bf16", "avx512_bf16")
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"The device {name!r} cannot be used here: {first_line(error)}") from error


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"


def keep_freed_memory() -> None:
    """Makes the allocator keep what a layer frees for the next. Handing it back costs a fault for every page."""
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def release_pages(weight: torch.Tensor) -> None:
    """Gives the pages of a tensor that is never read again back to the system.

    Weights are views of a mapped file, whose pages stay resident for as long as any one of them lives.
    """
    if _LIBC and weight.is_contiguous():
        start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
        length = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
