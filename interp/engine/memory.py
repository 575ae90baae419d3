"""How much of a job's work fits in memory at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from secondthoughts.activations import Recording, UserError
from secondthoughts.interp.engine import tiles
from secondthoughts.interp.engine.branch import SCORED_ROWS
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, pages_for
from secondthoughts.interp.models.checkpoint import Shape
from secondthoughts.interp.models.hardware import Hardware, gigabytes

USABLE = 0.7
"""The share of the host's free memory that traces may take. The rest is the allocator's slack and other programs'."""
USABLE_ON_CUDA, CUDA_RESERVE = 0.97, 400_000_000
"""A GPU is ours alone. Each keeps some bytes for kernels that are loaded later, for cuBLAS and for graphs."""
STEP_SHARE, FEWEST_STEP_TOKENS = 0.1, 256
"""On a GPU, steps are made smaller until they take no more than this share of its free memory."""


@dataclass(frozen=True)
class MemoryPlan:
    """How many sequences run at once, how many tokens the key/value cache holds, and how large a step may be."""

    batch_size: int
    cache_tokens: int
    step_tokens: int
    peak_bytes: int
    """The most beside the weights: keys and values, a step's tensors, and but for a GPU the unwritten residuals."""


def plan_memory(
    shape: Shape,
    hardware: Hardware,
    recording: Recording,
    lengths: Sequence[int],
    prefixes: Sequence[tuple[int, ...]],
    free: int,
    batch_size: int | None = None,
) -> MemoryPlan:
    """Returns the plan for sequences of at most these `lengths` and with these `prefixes`, within `free` bytes."""
    if batch_size is not None and batch_size < 1:
        raise UserError(f"A batch holds at least 1 trace, and not {batch_size}.")
    batch_size = min(batch_size or hardware.batch_size, len(lengths))
    # A shared prefix and what follows it each end in a partly filled page.
    longest = (pages_for(max(lengths)) + 1) * PAGE_TOKENS
    size, recorded = hardware.dtype.itemsize, len(recording.layers) * shape.d_model
    held_bytes = size * (recorded + (2 * recorded // recording.cut_every if recording.record_branch else 0))
    token_bytes, step_tokens = size * shape.kv_values, hardware.step_tokens

    def step_bytes() -> int:
        return _step_bytes(shape, hardware, recorded, min(step_tokens, 2 * longest * batch_size), batch_size)

    if hardware.device.type == "cuda":
        usable, reserve = USABLE_ON_CUDA, CUDA_RESERVE * len(hardware.devices)
        batch_size = max(min(batch_size, free // (2 * PAGE_TOKENS * token_bytes)), 1)  # admission asks for two pages
        while step_bytes() > STEP_SHARE * free and step_tokens > FEWEST_STEP_TOKENS:
            step_tokens //= 2
        on_host = _fitting(
            Hardware.free_on(torch.device("cpu")), USABLE, 0, max(held_bytes, 1), longest, "the host's memory"
        )
    else:
        usable, reserve, token_bytes, on_host = USABLE, 0, token_bytes + held_bytes, free
    fitting = min(
        _fitting(free, usable, step_bytes() + reserve, token_bytes, longest, "memory beside the weights"), on_host
    )
    # The longest sequences, all in the batch at once, each with the spare page that admission asks for.
    unshared = sorted(pages_for(length - len(prefix)) + 1 for length, prefix in zip(lengths, prefixes, strict=True))
    pages = sum(unshared[-batch_size:]) + sum(pages_for(len(prefix)) for prefix in set(prefixes))
    cache_tokens = min(fitting, pages * PAGE_TOKENS)
    if shape.recurrent:  # padded batches cannot give memory back, and a cut copies their cache twice
        batch_size = max(min(batch_size, fitting // (3 * longest)), 1)
        cache_tokens = 3 * batch_size * longest
    return MemoryPlan(batch_size, cache_tokens, step_tokens, cache_tokens * token_bytes + step_bytes())


def _fitting(free: int, usable: float, fixed_bytes: int, token_bytes: int, longest: int, place: str) -> int:
    """Returns how many tokens fit, and refuses a job whose longest sequence does not."""
    if (fitting := int(usable * free - fixed_bytes) // token_bytes) < longest:
        raise UserError(
            f"A trace of up to {longest} tokens needs {gigabytes((longest * token_bytes + fixed_bytes) / usable)} of "
            f"{place}, and {gigabytes(max(free, 0))} is free. Lower --max-thinking or --batch-size, record fewer "
            "--layers, or use a smaller model."
        )
    return fitting


def _step_bytes(shape: Shape, hardware: Hardware, recorded: int, step_tokens: int, batch_size: int) -> int:
    """Returns the memory of one step's tensors: a block's own, as a multiple of its width, and the logits."""
    rows, size = step_tokens + batch_size, hardware.dtype.itemsize
    if hardware.device.type == "cuda":
        logits = 2 * size * (step_tokens // 2 + batch_size) + 8 * SCORED_ROWS  # some models copy them to scale them
        return rows * size * (32 * shape.d_model + 3 * recorded) + logits * shape.vocab
    by_rows = hardware.device.type == "cpu" and hardware.dtype in rowwise.DTYPES
    tile = (
        0
        if by_rows
        else tiles.MOST_KEYS * (6 * shape.kv_values // shape.n_layers + 12 * tiles.MOST_ROWS * shape.n_heads)
    )
    return rows * shape.d_model * 64 * size + 4 * batch_size * shape.vocab * 8 + tile
