"""Products of a few rows with each of many pages, on a processor.

They are the attention of decoding, and should cost no more than reading the pages. torch first copies each page into a
layout of its own, which takes as long again. These loops are compiled on first use, and cached.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, no_type_check

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from numba.extending import overload

STRIDE = 4
"""The loops take four rows and four steps of depth at a time, so that a number is loaded once for four uses."""
MOST_ROWS = 12
"""With more, arithmetic is the bound, and torch does that faster."""


def suits(rows: int, keys: Float[torch.Tensor, "page kv_head slot d_key"]) -> bool:
    known = keys.is_cpu and keys.dtype in (torch.float32, torch.bfloat16)
    return known and rows <= MOST_ROWS and keys.shape[-1] % STRIDE == 0


def product(
    rows: Float[torch.Tensor, "block head row depth"],
    pool: Float[torch.Tensor, "page head depth width"],
    pages: Int[torch.Tensor, " block"],
    depths: Int[torch.Tensor, " block"],
) -> Float[torch.Tensor, "block head row width"]:
    """`rows @ pool[pages]` in float32. A block's rows are 0 from its depth on, so no more of its page is read."""
    count, threads = rows.shape[2], torch.get_num_threads()
    rows = torch.nn.functional.pad(rows, (0, 0, 0, -count % STRIDE)) if count % STRIDE else rows
    out = torch.empty(*rows.shape[:3], pool.shape[3], dtype=torch.float32)
    bits = pool.view(torch.uint16) if pool.dtype == torch.bfloat16 else pool
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # numba shares torch's pool of threads, and resizes it on starting
        torch.set_num_threads(threads)
    arrays = rows.float().contiguous(), bits.flatten(2), pages, depths, out.flatten(2)
    _loops(pool.shape[3])(*(array.numpy() for array in arrays))
    return out[:, :, :count]


def _widen(number: Any) -> Any:
    """A float32, from itself or from the bit pattern of a bfloat16. Only compiled code calls it."""


@overload(_widen, strict=False)
def _widening(number: Any) -> Any:
    if isinstance(number, numba.types.Float):
        return lambda number: number
    return lambda number: np.uint32(np.uint32(number) << np.uint32(16)).view(np.float32)


@cache
def _loops(width: int) -> Callable[..., None]:
    """The compiler unrolls and vectorises them well only if it knows the width."""

    @numba.njit(parallel=True, fastmath={"contract", "reassoc"}, cache=True)
    @no_type_check
    def loops(rows: np.ndarray, pool: np.ndarray, pages: np.ndarray, depths: np.ndarray, out: np.ndarray) -> None:
        for task in numba.prange(len(pages) * pool.shape[1]):
            block, head = task // pool.shape[1], task % pool.shape[1]
            for place in range(out.shape[2]):
                out[block, head, place] = 0
            for row in range(0, rows.shape[2], STRIDE):
                left, sums = rows[block, head, row:], out[block, head, row * width :]
                for k in range(0, depths[block], STRIDE):
                    a0, a1, a2, a3 = left[0, k], left[0, k + 1], left[0, k + 2], left[0, k + 3]
                    b0, b1, b2, b3 = left[1, k], left[1, k + 1], left[1, k + 2], left[1, k + 3]
                    c0, c1, c2, c3 = left[2, k], left[2, k + 1], left[2, k + 2], left[2, k + 3]
                    d0, d1, d2, d3 = left[3, k], left[3, k + 1], left[3, k + 2], left[3, k + 3]
                    right = pool[pages[block], head, k * width :]
                    for n in range(width):
                        x0, x1 = _widen(right[n]), _widen(right[width + n])
                        x2, x3 = _widen(right[2 * width + n]), _widen(right[3 * width + n])
                        sums[n] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                        sums[width + n] += b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                        sums[2 * width + n] += c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                        sums[3 * width + n] += d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3

    return loops
