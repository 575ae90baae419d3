"""Two requests to the GNU C library about memory. On other systems they do nothing."""

import ctypes
import mmap
import platform

import torch

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 512 * 2**20
"""How much freed memory the process may go on holding."""


def keep_freed_memory() -> None:
    """A layer frees what the next allocates. Handing that back to the system would cost a fault for every page."""
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def let_go(weight: torch.Tensor) -> None:
    """Give back the pages of a tensor that is never read again.

    Weights are views of a mapped file, whose pages stay resident for as long as any one of them lives.
    """
    if _LIBC and weight.is_contiguous():
        start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
        length = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
