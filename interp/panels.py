"""Products of few rows with bfloat16 weights, in which reading the weights overlaps with the arithmetic.

oneDNN waits for each stretch of weights and then multiplies by it, so a decoding step costs the sum of both times. This
reads oneDNN's own copy of the weights, and fetches the next stretch while it multiplies by the present one.
"""

from typing import Any, no_type_check

import numba
import numpy as np
import torch
from jaxtyping import Float
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from secondthoughts.interp import compiled

MOST_ROWS = 160
"""With more, reading the weights is a small part of a product, and oneDNN is as fast."""
HEIGHT, VECTORS, LANES = 6, 4, 16
"""The sums of 6 rows by 4 vectors fill 24 of the 32 registers."""
PANEL = VECTORS * LANES
"""The weights lie in panels of this many outputs, each as [pair of inputs, output, 2]."""
PAIR_BYTES = 4 * PANEL
STRETCH = 256
"""Pairs of inputs."""


def can_read(blocked: torch.Tensor, weight: Float[torch.Tensor, "d_out d_in"]) -> bool:
    """Whether this processor gains by it, and oneDNN's layout, which is its own to choose, gives the right product."""
    (d_out, d_in), fits = weight.shape, compiled.has("avx512bf16") and not compiled.has("amx-bf16")
    if not fits or d_out % PANEL or d_in % 2 or torch.ops.mkldnn._nbytes(blocked) != weight.nbytes:
        return False
    row = torch.randn(1, d_in, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = torch.nn.functional.linear(row, weight).float()
    return bool((multiply(row, blocked, None) - expected).abs().max() <= 0.02 * expected.abs().max())


def suits(inputs: torch.Tensor, blocked: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """The kernel takes bare addresses, so whatever it could misread is left to torch."""
    plain = all(part is None or (part.is_cpu and part.dtype == torch.bfloat16) for part in (inputs, blocked, bias))
    d_in = blocked.shape[1]
    return plain and not inputs.requires_grad and inputs.shape[-1] == d_in and 0 < inputs.numel() <= MOST_ROWS * d_in


def multiply(
    inputs: Float[torch.Tensor, "*token d_in"], blocked: torch.Tensor, bias: Float[torch.Tensor, " d_out"] | None
) -> Float[torch.Tensor, "*token d_out"]:
    d_out, d_in = blocked.shape
    inputs, outputs = inputs.contiguous(), inputs.new_empty(*inputs.shape[:-1], d_out)
    addresses = inputs.data_ptr(), torch.ops.mkldnn.data_ptr(blocked), 0 if bias is None else bias.data_ptr()
    compiled.share_threads()
    _multiply(*addresses, outputs.data_ptr(), inputs.numel() // d_in, d_in // 2, d_out)
    return outputs


@intrinsic
@no_type_check
def _bits(_context: Any, address: int) -> Any:
    """The bfloat16 numbers at an address, as bit patterns."""
    kind = numba.types.CPointer(numba.uint16)
    return kind(numba.int64), lambda context, code, _, values: code.inttoptr(values[0], context.get_value_type(kind))


@intrinsic
@no_type_check
def _add_block(
    _context: Any, sums: Any, height: Any, inputs: Any, row_bytes: Any, weights: Any, pairs: Any, ahead: Any, pace: Any
) -> Any:
    """sums[:height] += inputs @ weights, all given as addresses. Each pair fetches `pace` bytes of `ahead`."""

    def write(_context: Any, code: ir.IRBuilder, _signature: Any, values: list[ir.Value]) -> None:
        done = code.append_basic_block()
        heights = code.switch(values[1], done)
        for rows in range(1, HEIGHT + 1):
            heights.add_case(rows, case := code.append_basic_block())
            code.position_at_end(case)
            _write_block(code, values[0], rows, *values[2:])
            code.branch(done)
        code.position_at_end(done)

    return numba.void(*[numba.int64] * 8), write


def _write_block(code: ir.IRBuilder, sums: ir.Value, rows: int, *values: ir.Value) -> None:
    inputs, row_bytes, weights, pairs, ahead, pace = values
    word, number = ir.IntType(32), ir.IntType(64)
    floats, words = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(word, LANES)

    def at(kind: ir.Type, start: ir.Value, index: ir.Value, size: ir.Value) -> ir.Value:
        return code.inttoptr(code.add(start, code.mul(index, size)), kind.as_pointer())

    places = [at(floats, sums, number(index), number(4 * LANES)) for index in range(rows * VECTORS)]
    totals = [cgutils.alloca_once_value(code, code.load(place, align=4)) for place in places]
    starts = [code.add(inputs, code.mul(number(row), row_bytes)) for row in range(rows)]
    with cgutils.for_range(code, pairs) as loop:
        for line in (ahead, code.add(ahead, code.lshr(pace, number(1)))):
            compiled.fetch(code, at(word, line, loop.index, pace))
        pair = at(words, weights, loop.index, number(PAIR_BYTES))
        right = [code.load(code.gep(pair, [number(vector)]), align=4) for vector in range(VECTORS)]
        for row, start in enumerate(starts):
            left = compiled.repeat(code, code.load(at(word, start, loop.index, number(4)), align=2), LANES)
            for total, vector in zip(totals[row * VECTORS :], right, strict=False):
                operands = [code.load(total), vector, left]
                code.store(compiled.call(code, "llvm.x86.avx512bf16.dpbf16ps.512", floats, operands), total)
    for total, place in zip(totals, places, strict=True):
        code.store(code.load(total), place, align=4)


@compiled.kernel()
@no_type_check
def _multiply(inputs: int, weights: int, bias: int, outputs: int, rows: int, pairs: int, d_out: int) -> None:
    blocks = -(-rows // HEIGHT)
    pace = min(
        -(-PAIR_BYTES // blocks), 2 * compiled.LINE_BYTES
    )  # each block of rows fetches its share of the next stretch
    for task in numba.prange(d_out // PANEL):
        first, sums = np.int64(task) * PANEL, np.empty((rows, PANEL), np.uint32)
        for row in range(rows):
            for n in range(PANEL):
                sums[row, n] = np.uint32(_bits(bias)[first + n]) << np.uint32(16) if bias else np.uint32(0)
        for start in range(0, pairs, STRETCH):
            length, stretch = min(STRETCH, pairs - start), weights + 4 * first * pairs + PAIR_BYTES * start
            for block in range(blocks):
                row, ahead = block * HEIGHT, stretch + length * (PAIR_BYTES + block * pace)
                own, left = np.int64(sums.ctypes.data) + PAIR_BYTES * row, inputs + 4 * (row * pairs + start)
                _add_block(own, min(HEIGHT, rows - row), left, 4 * pairs, stretch, length, ahead, pace)
        for row in range(rows):
            out = _bits(outputs + 2 * (row * d_out + first))
            for n in range(PANEL):  # to the nearest bfloat16, ties to even
                bits = sums[row, n]
                out[n] = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))) >> np.uint32(16)
