"""What the two compiled kernels share. numba builds each on first use, and then keeps it on disk."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from secondthoughts.activations.digests import digest

LINE_BYTES = 64


def kernel(*constants: int, fastmath: bool = False) -> Callable[[Any], Any]:
    """Returns a decorator that compiles for all threads. `constants` are the built-in ones that come from elsewhere."""

    def compile_(function: Any) -> Any:
        # numba's cache goes by the function's name, and notices changes to the function's own file only.
        function.__qualname__ += "_" + digest([constants, Path(__file__).read_text(encoding="utf-8")])
        compiled = numba.njit(parallel=True, fastmath=fastmath, error_model="numpy")(function)
        with suppress(RuntimeError):  # where no folder can be written, each process compiles for itself
            compiled.enable_caching()
        return compiled

    return compile_


@cache
def has(feature: str) -> bool:
    """Returns whether numba compiles for a processor with this feature, by LLVM's name for it."""
    chosen = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return f"+{feature}" in (get_host_cpu_features() if chosen is None else chosen).split(",")


def share_threads() -> None:
    """Gives numba as many threads as torch has. Where they share OpenMP's pool, numba resizes it on starting."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def call(code: ir.IRBuilder, name: str, result: ir.Type, operands: Sequence[ir.Value]) -> ir.Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return code.call(cgutils.get_or_insert_function(code.module, kind, name), operands)


def prefetch(code: ir.IRBuilder, place: ir.Value) -> None:
    """Emits a prefetch of one line of memory into the second-level cache. Any address is harmless."""
    reading, second_level, data = map(ir.IntType(32), (0, 2, 1))
    line = code.bitcast(place, ir.IntType(8).as_pointer())
    call(code, "llvm.prefetch.p0", ir.VoidType(), [line, reading, second_level, data])


def broadcast(code: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    """Returns a vector with the same number in every lane."""
    empty, word = ir.VectorType(number.type, lanes)(None), ir.IntType(32)
    return code.shuffle_vector(code.insert_element(empty, number, word(0)), empty, ir.VectorType(word, lanes)(None))
