"""Attention for each row alone, as loops that numba compiles on first use and then keeps on disk."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, no_type_check

import numba
import numpy as np
from numba.extending import overload

from secondthoughts.interp.engine.store import PAGE_TOKENS

STRIDE = 4
"""A product takes four queries and four steps of depth at a time, so that each number is loaded once for four uses."""
OWN = -1
"""In the place of a page: the span is one row of the batch itself."""
_TAYLOR = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7))
_inlined = numba.njit(inline="always")


def _widen(number: Any) -> Any:
    """A float32, from itself or from the bit pattern of a bfloat16. Only compiled code calls it."""


@overload(_widen, strict=False)
def _widening(number: Any) -> Any:
    if isinstance(number, numba.types.Float):
        return lambda number: number
    return lambda number: np.uint32(np.uint32(number) << np.uint32(16)).view(np.float32)


@_inlined
@no_type_check
def _exp(x: float) -> float:
    """For x up to 0, to float32's precision. The library's is not vectorised, and would cost as much as a product."""
    power = max(x * np.float32(1 / math.log(2)), np.float32(-126))
    whole = np.rint(power)
    f, (t0, t1, t2, t3, t4, t5, t6) = power - whole, _TAYLOR
    two_to_whole = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    return two_to_whole * (t0 + f * (t1 + f * (t2 + f * (t3 + f * (t4 + f * (t5 + f * t6))))))


@_inlined
@no_type_check
def _add_product(out: np.ndarray, left: np.ndarray, page: np.ndarray, start: int, stop: int, width: int) -> None:
    """out += left[:, start:stop] @ page[start:stop], widened to whole strides. `page` is flat, and `width` wide."""
    for row in range(0, len(left), STRIDE):
        a, b, c, d, sums = left[row], left[row + 1], left[row + 2], left[row + 3], out[row:].reshape(-1)
        for k in range(start - start % STRIDE, stop, STRIDE):
            a0, a1, a2, a3, b0, b1, b2, b3 = a[k], a[k + 1], a[k + 2], a[k + 3], b[k], b[k + 1], b[k + 2], b[k + 3]
            c0, c1, c2, c3, d0, d1, d2, d3 = c[k], c[k + 1], c[k + 2], c[k + 3], d[k], d[k + 1], d[k + 2], d[k + 3]
            right = page[k * width :]
            for n in range(width):
                x0, x1 = _widen(right[n]), _widen(right[width + n])
                x2, x3 = _widen(right[2 * width + n]), _widen(right[3 * width + n])
                sums[n] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                sums[width + n] += b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                sums[2 * width + n] += c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                sums[3 * width + n] += d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3


@_inlined
@no_type_check
def _weigh(scores: np.ndarray, peak: float, scaling: float, softcap: float) -> tuple[float, float]:
    """Turn scores into weights, relative to the highest so far. Returns that highest score, and the weights' sum."""
    if softcap:
        for n in range(len(scores)):
            scores[n] = np.tanh(scores[n] * scaling / softcap)
        scaling = softcap
    total = np.float32(0)
    for n in range(len(scores)):
        peak = max(peak, scores[n] * scaling)
    for n in range(len(scores)):
        scores[n] = _exp(scores[n] * scaling - peak)
        total += scores[n]
    return peak, total


@cache
def loops(d_value: int) -> Callable[..., None]:
    """The compiler unrolls and vectorises a product well only if it knows the width."""

    @numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
    @no_type_check
    def attend(
        queries: np.ndarray,  # [row, kv_head, group, d_key]
        keys: np.ndarray,  # [page, kv_head, d_key * slot]
        values: np.ndarray,  # [page, kv_head, slot * d_value]
        own_keys: np.ndarray,  # [row, kv_head, d_key]
        own_values: np.ndarray,  # [row, kv_head, d_value]
        spans: np.ndarray,  # [span, 3]: a page and its first and last slot, or OWN and a row
        firsts: np.ndarray,  # [row + 1]: where each row's spans begin
        sinks: np.ndarray,  # [kv_head, group]
        scaling: float,
        softcap: float,
        out: np.ndarray,  # [row, kv_head, group, d_value], all 0
    ) -> None:
        rows, heads, group, d_key = queries.shape
        # Heads first, so that threads get like shares of long and short traces, and shared pages stay in the cache.
        for task in numba.prange(heads * rows):
            head, row = np.int64(task) // rows, np.int64(task) % rows
            asking, mixed = queries[row, head], out[row, head]
            scores = np.empty((group, PAGE_TOKENS), np.float32)
            peaks, totals = np.empty(group, np.float32), np.empty(group, np.float32)
            for g in range(group):
                peaks[g], totals[g] = sinks[head, g], 1
            for span in range(firsts[row], firsts[row + 1]):
                page, start, stop = spans[span, 0], spans[span, 1], spans[span, 2] + 1
                for g in range(group):
                    for n in range(PAGE_TOKENS):
                        scores[g, n] = 0
                if page == OWN:
                    for g in range(group):
                        for k in range(d_key):
                            scores[g, 0] += asking[g, k] * own_keys[start, head, k]
                else:
                    _add_product(scores, asking, keys[page, head], 0, d_key, PAGE_TOKENS)
                for g in range(group):
                    seen = scores[g, :1] if page == OWN else scores[g, start:stop]
                    peak, total = _weigh(seen, peaks[g], scaling, softcap)
                    shrink = _exp(peaks[g] - peak)
                    peaks[g], totals[g] = peak, totals[g] * shrink + total
                    for n in range(d_value):
                        mixed[g, n] *= shrink
                if page == OWN:
                    for g in range(group):
                        for n in range(d_value):
                            mixed[g, n] += scores[g, 0] * own_values[start, head, n]
                else:
                    for g in range(group):  # whole strides take in a few slots that are not seen
                        for n in range(start - start % STRIDE, start):
                            scores[g, n] = 0
                        for n in range(stop, stop + -stop % STRIDE):
                            scores[g, n] = 0
                    _add_product(mixed, scores, values[page, head], start, stop, d_value)
            for g in range(group):
                for n in range(d_value):
                    mixed[g, n] /= totals[g]

    return attend
