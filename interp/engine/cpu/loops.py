"""Attention for each row alone, as compiled loops."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, no_type_check

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from secondthoughts.interp import compiled
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS
from secondthoughts.interp.engine.layout import IN_BATCH

HEADS = 4
"""A product takes four query heads at a time, so that each key and value is loaded once for four uses."""
_COLUMNS = 64 if compiled.has("avx512f") else 16
"""As many as leave the sums of four heads in half of the registers."""
_TAYLOR = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7))
_INDEX = ir.IntType(64)
_inlined = numba.njit(inline="always")


@_inlined
@no_type_check
def _exp(x: float) -> float:
    """Returns exp(x) for x <= 0, to float32's precision. The library's is not vectorised, and far slower."""
    power = max(x * np.float32(1 / math.log(2)), np.float32(-126))
    whole = np.rint(power)
    f, (t0, t1, t2, t3, t4, t5, t6) = power - whole, _TAYLOR
    two_to_whole = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    return two_to_whole * (t0 + f * (t1 + f * (t2 + f * (t3 + f * (t4 + f * (t5 + f * t6))))))


@intrinsic(prefer_literal=True)
@no_type_check
def _add_product(_context: Any, out: Any, left: Any, page: Any, ahead: Any, bounds: Any, width: Any) -> Any:
    """Does out[:, :columns] += left[:, start:stop] @ page[start:stop], for `bounds` of (start, stop, columns).

    `page` is flat, and `width` wide. Further columns may be filled too. As much as is read of it is fetched of `ahead`.
    """

    def write(context: Any, code: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> None:
        arrays = [context.make_array(signature.args[n])(context, code, values[n]) for n in range(4)]
        start, stop, columns = cgutils.unpack_tuple(code, values[4])
        rows, whole = code.extract_value(arrays[0].shape, 0), width.literal_value
        with cgutils.for_range_slice(code, _INDEX(0), rows, _INDEX(HEADS)) as (head, _):
            for first in range(0, whole, _COLUMNS):
                with code.if_then(code.icmp_signed("<", _INDEX(first), columns)):
                    _write_block(code, arrays, head, start, stop, first, whole)

    return numba.void(out, left, page, ahead, numba.types.UniTuple(numba.int64, 3), width), write


def _write_block(
    code: ir.IRBuilder, arrays: list[Any], head: ir.Value, start: ir.Value, stop: ir.Value, first: int, width: int
) -> None:
    """Emits the part of a product that lies in a few heads and columns, with its sums in registers."""
    (out, left, page, ahead), lanes = arrays, min(_COLUMNS, width - first)
    heads, depth = [code.add(head, _INDEX(n)) for n in range(HEADS)], code.extract_value(left.shape, 1)

    def at(array: Any, row: ir.Value, length: ir.Value, column: ir.Value) -> ir.Value:
        return code.gep(array.data, [code.add(code.mul(row, length), column)])

    def vector_at(array: Any, row: ir.Value) -> ir.Value:
        kind = ir.VectorType(array.data.type.pointee, lanes)
        return code.bitcast(at(array, row, _INDEX(width), _INDEX(first)), kind.as_pointer())

    places = [vector_at(out, head) for head in heads]
    totals = [cgutils.alloca_once_value(code, code.load(place, align=4)) for place in places]
    with cgutils.for_range_slice(code, start, stop, _INDEX(1)) as (k, _):
        for line in range(0, lanes, compiled.LINE_BYTES // 2):
            compiled.prefetch(code, at(ahead, k, _INDEX(lanes), code.add(code.mul(stop, _INDEX(first)), _INDEX(line))))
        right = _widened(code, code.load(vector_at(page, k), align=2))
        for head, total in zip(heads, totals, strict=True):
            factor = compiled.broadcast(code, code.load(at(left, head, depth, k)), lanes)
            product = code.fmul(factor, right, flags=["contract"])
            code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
    for total, place in zip(totals, places, strict=True):
        code.store(code.load(total), place, align=4)


def _widened(code: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Returns float32 numbers, from themselves or from the bit patterns of bfloat16."""
    floats, words = (ir.VectorType(kind, vector.type.count) for kind in (ir.FloatType(), ir.IntType(32)))
    return vector if vector.type == floats else code.bitcast(code.shl(code.zext(vector, words), words(16)), floats)


@_inlined
@no_type_check
def _weigh(scores: np.ndarray, peak: float, scaling: float, softcap: float) -> tuple[float, float]:
    """Turns scores into weights, relative to the highest so far. Returns that highest score, and the weights' sum."""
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
    """Returns the kernel for one head size. A product's sums stay in registers only if their width is a constant."""

    @compiled.kernel(d_value, PAGE_TOKENS, fastmath=True)
    @no_type_check
    def attend(
        queries: np.ndarray,  # [row, kv_head, group, d_key]
        keys: np.ndarray,  # [page, kv_head, d_key * slot]
        values: np.ndarray,  # [page, kv_head, slot * d_value]
        new_keys: np.ndarray,  # [row, kv_head, d_key]
        new_values: np.ndarray,  # [row, kv_head, d_value]
        spans: np.ndarray,  # [span, 3]: a page and its first and last slot, or IN_BATCH and a row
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
            query, mixed = queries[row, head], out[row, head]
            scores = np.empty((group, PAGE_TOKENS), np.float32)
            peaks, totals = np.empty(group, np.float32), np.empty(group, np.float32)
            for g in range(group):
                peaks[g], totals[g] = sinks[head, g], 1
            for span in range(firsts[row], firsts[row + 1]):
                page, start, stop = spans[span, 0], spans[span, 1], spans[span, 2] + 1
                for g in range(group):
                    for n in range(PAGE_TOKENS):
                        scores[g, n] = 0
                if page == IN_BATCH:
                    for g in range(group):
                        for k in range(d_key):
                            scores[g, 0] += query[g, k] * new_keys[start, head, k]
                else:
                    _add_product(scores, query, keys[page, head], values[page, head], (0, d_key, stop), PAGE_TOKENS)
                for g in range(group):
                    seen = scores[g, :1] if page == IN_BATCH else scores[g, start:stop]
                    peak, total = _weigh(seen, peaks[g], scaling, softcap)
                    shrink = _exp(peaks[g] - peak)
                    peaks[g], totals[g] = peak, totals[g] * shrink + total
                    for n in range(d_value):
                        mixed[g, n] *= shrink
                if page == IN_BATCH:
                    for g in range(group):
                        for n in range(d_value):
                            mixed[g, n] += scores[g, 0] * new_values[start, head, n]
                else:
                    following = keys[max(spans[min(span + 1, len(spans) - 1), 0], 0), head]
                    _add_product(mixed, scores, values[page, head], following, (start, stop, d_value), d_value)
            for g in range(group):
                for n in range(d_value):
                    mixed[g, n] /= totals[g]

    return attend
