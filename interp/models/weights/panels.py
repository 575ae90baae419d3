"""Products with bfloat16 weights, in which reading the weights overlaps with the arithmetic.

oneDNN waits for each stretch of weights and then multiplies by it, so a decoding step costs the sum of both times. This
fetches the next stretch while it multiplies by the present one. bfloat16 inputs are multiplied with oneDNN's own copy
of the weights. For float32 inputs the weights are widened in registers, which any processor can do.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, no_type_check

import numba
import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from secondthoughts.interp import compiled

MOST_ROWS = 160
"""With more, reading the weights is a small part of a product in bfloat16, and oneDNN is as fast."""
HEIGHT, VECTORS, LANES = (6, 4, 16) if compiled.has("avx512f") else (6, 2, 8)
"""The sums of 6 rows by so many vectors fill three quarters of the registers."""
PANEL = VECTORS * LANES
"""The weights lie in panels of this many outputs, each as [pair of inputs, output, 2]."""
PAIR_BYTES = 4 * PANEL
STRETCH = 256
"""Pairs of inputs."""


def fits(weight: Float[torch.Tensor, "d_out d_in"]) -> bool:
    return weight.shape[0] % PANEL == weight.shape[1] % 2 == 0


def pack(weight: Float[torch.Tensor, "d_out d_in"]) -> Float[torch.Tensor, "d_out d_in"]:
    """Returns the same numbers, laid out in panels."""
    return rearrange(weight, "(panel n) (pair two) -> panel pair n two", n=PANEL, two=2).contiguous().view(weight.shape)


def unpack(packed: Float[torch.Tensor, "d_out d_in"]) -> Float[torch.Tensor, "d_out d_in"]:
    return rearrange(packed.view(len(packed) // PANEL, -1, PANEL, 2), "panel pair n two -> (panel n) (pair two)")


def can_read(blocked: torch.Tensor, weight: Float[torch.Tensor, "d_out d_in"]) -> bool:
    """Returns whether this processor gains by the kernel, and oneDNN's undocumented layout gives the right product."""
    gains = compiled.has("avx512bf16") and not compiled.has("amx-bf16")
    if not (gains and fits(weight)) or torch.ops.mkldnn._nbytes(blocked) != weight.nbytes:
        return False
    row = torch.randn(1, weight.shape[1], generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = torch.nn.functional.linear(row, weight).float()
    return bool((multiply(row, blocked, None) - expected).abs().max() <= 0.02 * expected.abs().max())


def suits(inputs: torch.Tensor, blocked: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Returns whether the kernel can take these operands. It reads bare addresses, so all doubt is left to torch."""
    dtype, most_rows = (torch.bfloat16, MOST_ROWS) if blocked.is_mkldnn else (torch.float32, math.inf)
    plain = all(part is None or (part.is_cpu and part.dtype == dtype) for part in (inputs, bias))
    d_in = blocked.shape[1]
    return plain and not inputs.requires_grad and inputs.shape[-1] == d_in and 0 < inputs.numel() <= most_rows * d_in


def multiply(
    inputs: Float[torch.Tensor, "*token d_in"], blocked: torch.Tensor, bias: Float[torch.Tensor, " d_out"] | None
) -> Float[torch.Tensor, "*token d_out"]:
    d_out, d_in = blocked.shape
    inputs, outputs = inputs.contiguous(), inputs.new_empty(*inputs.shape[:-1], d_out)
    weights = torch.ops.mkldnn.data_ptr(blocked) if blocked.is_mkldnn else blocked.data_ptr()
    addresses = inputs.data_ptr(), weights, 0 if bias is None else bias.data_ptr(), outputs.data_ptr()
    compiled.share_threads()
    _multiply(*addresses, inputs.numel() // d_in, d_in // 2, d_out, inputs.element_size())
    return outputs


@intrinsic
@no_type_check
def _bits(_context: Any, address: int, width: Any) -> Any:
    """Returns the numbers at an address, as bit patterns of this type."""
    kind = numba.types.CPointer(width.instance_type)
    signature = kind(numba.int64, width)
    return signature, lambda context, code, _, values: code.inttoptr(values[0], context.get_value_type(kind))


@intrinsic
@no_type_check
def _add_block(
    _context: Any, sums: Any, kind: Any, inputs: Any, row_bytes: Any, weights: Any, pairs: Any, ahead: Any, pace: Any
) -> Any:
    """Does sums[:height] += inputs @ weights, all given as addresses. Each pair fetches `pace` bytes of `ahead`.

    `kind` is the height, negated for bfloat16 inputs.
    """

    def write(_context: Any, code: ir.IRBuilder, _signature: Any, values: list[ir.Value]) -> None:
        done = code.append_basic_block()
        heights = code.switch(values[1], done)
        for rows, narrow in product(range(1, HEIGHT + 1), {False, compiled.has("avx512bf16")}):
            heights.add_case(-rows if narrow else rows, case := code.append_basic_block())
            code.position_at_end(case)
            _write_block(code, values[0], rows, narrow, *values[2:])
            code.branch(done)
        code.position_at_end(done)

    return numba.void(*[numba.int64] * 8), write


def _write_block(code: ir.IRBuilder, sums: ir.Value, rows: int, narrow: bool, *values: ir.Value) -> None:
    inputs, row_bytes, weights, pairs, ahead, pace = values
    word, number = ir.IntType(32), ir.IntType(64)
    floats, words = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(word, LANES)

    def at(kind: ir.Type, start: ir.Value, index: ir.Value, size: ir.Value) -> ir.Value:
        return code.inttoptr(code.add(start, code.mul(index, size)), kind.as_pointer())

    places = [at(floats, sums, number(index), number(4 * LANES)) for index in range(rows * VECTORS)]
    totals = [cgutils.alloca_once_value(code, code.load(place, align=4)) for place in places]
    starts = [code.add(inputs, code.mul(number(row), row_bytes)) for row in range(rows)]

    def add_products(right: list[ir.Value], kind: ir.Type, index: ir.Value, add: Callable[..., ir.Value]) -> None:
        for row, start in enumerate(starts):
            left = compiled.broadcast(code, code.load(at(kind, start, index, number(4)), align=2), LANES)
            for total, vector in zip(totals[row * VECTORS :], right, strict=False):
                code.store(add(code, code.load(total), vector, left), total)

    with cgutils.for_range(code, pairs) as loop:
        for line in (ahead, code.add(ahead, code.lshr(pace, number(1)))):
            compiled.prefetch(code, at(word, line, loop.index, pace))
        pair = at(words, weights, loop.index, number(PAIR_BYTES))
        right = [code.load(code.gep(pair, [number(vector)]), align=4) for vector in range(VECTORS)]
        if narrow:
            add_products(right, word, loop.index, _dot_pairs)
        else:  # a bfloat16 is the upper half of its float32
            first = code.add(loop.index, loop.index)
            add_products([code.bitcast(code.shl(v, words(16)), floats) for v in right], floats.element, first, _fuse)
            uppers = [code.bitcast(code.and_(v, words(-(2**16))), floats) for v in right]
            add_products(uppers, floats.element, code.add(first, number(1)), _fuse)
    for total, place in zip(totals, places, strict=True):
        code.store(code.load(total), place, align=4)


def _dot_pairs(code: ir.IRBuilder, total: ir.Value, right: ir.Value, left: ir.Value) -> ir.Value:
    return compiled.call(code, "llvm.x86.avx512bf16.dpbf16ps.512", total.type, [total, right, left])


def _fuse(code: ir.IRBuilder, total: ir.Value, right: ir.Value, left: ir.Value) -> ir.Value:
    return compiled.call(code, f"llvm.fmuladd.v{LANES}f32", total.type, [right, left, total])


@compiled.kernel(LANES)
@no_type_check
def _multiply(inputs: int, weights: int, bias: int, outputs: int, rows: int, pairs: int, d_out: int, size: int) -> None:
    """Does outputs = inputs @ weights.T + bias, by address. `size` is the bytes of an input, bias or output."""
    blocks, narrow = -(-rows // HEIGHT), size == 2
    # Each block of rows fetches its share of the next stretch.
    pace = min(-(-PAIR_BYTES // blocks), 2 * compiled.LINE_BYTES)
    for task in numba.prange(d_out // PANEL):
        first, sums = np.int64(task) * PANEL, np.empty((rows, PANEL), np.uint32)
        for row in range(rows):
            for n in range(PANEL):
                if bias and narrow:
                    sums[row, n] = np.uint32(_bits(bias, np.uint16)[first + n]) << np.uint32(16)
                else:
                    sums[row, n] = _bits(bias, np.uint32)[first + n] if bias else np.uint32(0)
        for start in range(0, pairs, STRETCH):
            length, stretch = min(STRETCH, pairs - start), weights + 4 * first * pairs + PAIR_BYTES * start
            for block in range(blocks):
                row, ahead = block * HEIGHT, stretch + length * (PAIR_BYTES + block * pace)
                acc, left = np.int64(sums.ctypes.data) + PAIR_BYTES * row, inputs + 2 * size * (row * pairs + start)
                kind = min(HEIGHT, rows - row) * (-1 if narrow else 1)
                _add_block(acc, kind, left, 2 * size * pairs, stretch, length, ahead, pace)
        for row in range(rows):
            out = outputs + size * (row * d_out + first)
            halves, wholes = _bits(out, np.uint16), _bits(out, np.uint32)  # numba drops a store to a nameless pointer
            for n in range(PANEL):
                bits = sums[row, n]
                if narrow:  # to the nearest bfloat16, ties to even
                    bits = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1)))
                    halves[n] = bits >> np.uint32(16)
                else:
                    wholes[n] = bits
