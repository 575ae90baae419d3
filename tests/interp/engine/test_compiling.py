"""The CUDA kernels compile for Ampere and Hopper, which takes no GPU. Run as a program, this file does that."""

import os
import subprocess
import sys

import pytest
import torch

SHARED_BYTES = 99 * 1024
"""What a block may have on consumer cards, and on the A10 and L4."""


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_and_fit_in_shared_memory(capability, tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, __file__, str(capability)]
    shared = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
    assert len(shared) == 5 and 0 < max(map(int, shared)) <= SHARED_BYTES


def compile_all(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from secondthoughts.interp.engine.cuda import attention, sampling
    from secondthoughts.interp.engine.layout import Operands

    def build(kernel, types, constants, **options):
        signature = {name: "constexpr" if name in constants else types.get(name, "*i32") for name in kernel.arg_names}
        aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(signature.values()) if kind[0] == "*"}
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        print(triton.compile(source, GPUTarget("cuda", capability, 32), options).metadata.shared)

    types = dict.fromkeys(["queries", "new_keys", "new_values", "keys", "values", "sinks", "out", "logits"], "*bf16")
    types |= dict.fromkeys(["scaling", "softcap", "sharpness", "top_k", "top_p"], "fp32")
    types |= {"window": "i32", "log_sums": "*fp32", "uniforms": "*fp32", "tokens": "*i64"}
    # Qwen3, gpt-oss and Gemma 2.
    for group, d, absent in [(4, 128, ["sinks", "window", "softcap"]), (8, 64, ["softcap"]), (2, 256, ["sinks"])]:
        queries, new, pool = (
            torch.empty(*shape, d, dtype=torch.bfloat16) for shape in ((1, 8, group), (1, 8), (1, 8, 128))
        )
        sizes = attention.sizes_of(Operands(queries, new, new, pool, pool, 1.0))
        build(attention.attend, types, sizes | dict.fromkeys(absent), **attention.LAUNCH)
    build(attention.store, types, {"KV_HEADS": 8, "D_KEY": 128, "D_VALUE": 128, "PAGE": 128})
    build(sampling.draw_token, types, {"VOCAB": 151_936, "BLOCK": sampling.BLOCK}, num_warps=16)


if __name__ == "__main__":
    compile_all(int(sys.argv[1]))
