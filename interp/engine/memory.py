"""How much of a job's work fits in memory at once."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from secondthoughts.activations import Recording, UserError
from secondthoughts.interp.engine import tiles
from secondthoughts.interp.engine.branch import SCORED_ROWS
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, pages_for
from secondthoughts.interp.engine.recurrence import MOST_PIECES, SPARE_SLOTS
from secondthoughts.interp.models.hardware import Hardware, gigabytes
from secondthoughts.interp.models.shape import Shape

USABLE = 0.7
"""The share of the host's free memory that traces may take. The rest is the allocator's slack and other programs'."""
USABLE_ON_CUDA, CUDA_RESERVE = 0.97, 400_000_000
"""A GPU is ours alone. Each keeps some bytes for kernels that are loaded later, for cuBLAS and for graphs."""
STEP_SHARE, FEWEST_STEP_TOKENS = 0.1, 256
"""On a GPU, steps are made smaller until they take no more than this share of its free memory."""
STATES_SHARE = 0.5
"""The most that recurrent states may take of the free memory."""


@dataclass(frozen=True)
class MemoryPlan:
    """How many sequences run at once, how many tokens the key/value cache holds, and how large a step may be."""

    batch_size: int
    cache_tokens: int
    step_tokens: int
    peak_bytes: int
    """The most beside the weights: keys, values, states, a step's tensors, and but for a GPU unwritten residuals."""

    def traces_at_once(self, length: int) -> int:
        """Returns about how many run at once, if each takes so many tokens and the spare page of its admission."""
        return max(min(self.batch_size, self.cache_tokens // (length + PAGE_TOKENS)), 1)


def plan_memory(
    shape: Shape,
    hardware: Hardware,
    recording: Recording,
    lengths: Sequence[int],
    prefixes: Sequence[tuple[int, ...]],
    free: int,
    batch_size: int | None = None,
    *,
    padded: bool = False,
) -> MemoryPlan:
    """Returns the plan for sequences of at most these `lengths` and with these `prefixes`, within `free` bytes."""
    if batch_size is not None and batch_size < 1:
        raise UserError(f"A batch holds at least 1 trace, and not {batch_size}.")
    # A shared prefix and what follows it each end in a partly filled page.
    longest = (pages_for(max(lengths)) + 1) * PAGE_TOKENS
    size, recorded = hardware.dtype.itemsize, len(recording.layers) * shape.d_model
    held_bytes = size * (recorded + (2 * recorded // recording.cut_every if recording.record_branch else 0))
    token_bytes, step_tokens = max(size * shape.kv_values, 1), hardware.step_tokens
    at_once = min(batch_size or hardware.batch_size, len(lengths))
    if shape.state_bytes:
        at_once = max(min(at_once, int(STATES_SHARE * free / shape.state_bytes) - SPARE_SLOTS), 1)

    def step_bytes() -> int:
        return _step_bytes(shape, hardware, recorded, min(step_tokens, 2 * longest * at_once), at_once)

    if hardware.device.type == "cuda":
        usable, reserve = USABLE_ON_CUDA, CUDA_RESERVE * len(hardware.devices)
        at_once = max(min(at_once, free // (2 * PAGE_TOKENS * token_bytes)), 1)  # admission asks for two pages
        while step_bytes() > STEP_SHARE * free and step_tokens > FEWEST_STEP_TOKENS:
            step_tokens //= 2
        host = Hardware.free_on(torch.device("cpu")) if hardware.planned_bytes is None else sys.maxsize
        on_host = _fitting(host, USABLE, 0, max(held_bytes, 1), longest, "the host's memory")
    else:
        usable, reserve, token_bytes, on_host = USABLE, 0, token_bytes + held_bytes, sys.maxsize
    fixed_bytes = step_bytes() + (at_once + SPARE_SLOTS) * shape.state_bytes
    fitting = min(
        on_host, _fitting(free, usable, fixed_bytes + reserve, token_bytes, longest, "memory beside the weights")
    )
    if padded:  # its batches cannot give memory back, and a cut copies their cache twice
        each = 3 * longest + 2 * shape.state_bytes // token_bytes
        at_once = max(min(at_once, fitting // each), 1)
        cache_tokens = at_once * each
    else:  # the longest sequences, all in the batch at once, each with the spare page that admission asks for
        own = sorted(pages_for(length - len(prefix)) + 1 for length, prefix in zip(lengths, prefixes, strict=True))
        pages = sum(own[-at_once:]) + sum(pages_for(len(prefix)) for prefix in set(prefixes))
        cache_tokens = min(fitting, pages * PAGE_TOKENS)
    return MemoryPlan(at_once, cache_tokens, step_tokens, cache_tokens * token_bytes + fixed_bytes)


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
    # A mixer copies the states of a call several times, and keeps those at the forks of branches.
    states = (6 * min(rows, MOST_PIECES) + rows // 4) * shape.state_bytes // max(shape.recurrent_layers, 1)
    if hardware.device.type == "cuda":
        logits = 2 * size * (step_tokens // 2 + batch_size) + 8 * SCORED_ROWS  # some models copy them to scale them
        return rows * size * (32 * shape.d_model + 3 * recorded) + logits * shape.vocab + states
    by_rows = hardware.device.type == "cpu" and hardware.dtype in rowwise.DTYPES
    key_bytes = 6 * shape.kv_values // max(shape.n_layers - shape.recurrent_layers, 1)
    tile = 0 if by_rows else tiles.MOST_KEYS * (key_bytes + 12 * tiles.MOST_ROWS * shape.n_heads)
    return rows * shape.d_model * 64 * size + 4 * batch_size * shape.vocab * 8 + tile + states
