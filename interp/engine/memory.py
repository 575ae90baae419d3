"""How much of a job's work fits in memory at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from secondthoughts.activations import Recording, UserError
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.kv_cache import PAGE_TOKENS, pages_for
from secondthoughts.interp.models.checkpoint import Shape
from secondthoughts.interp.models.hardware import Hardware, gigabytes

USABLE = 0.7
"""The share of free memory that traces may take. The rest is for the allocator's slack and for other programs."""


@dataclass(frozen=True)
class MemoryPlan:
    """How many sequences run at once, and how many tokens the key/value cache holds."""

    batch_size: int
    cache_tokens: int
    peak_bytes: int
    """The most beside the weights: keys and values, residuals not yet on disk, and one step's unshared tensors."""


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
    size = hardware.dtype.itemsize
    recorded = len(recording.layers) * shape.d_model
    branches = 2 * recorded // recording.cut_every if recording.record_branch else 0
    token_bytes = size * (shape.kv_values + recorded + branches)
    rows = min(hardware.step_tokens + batch_size, 2 * longest * batch_size)
    # Tiles hold a partial result for every page that a row sees.
    partial = 0 if hardware.device.type == "cpu" and hardware.dtype in rowwise.DTYPES else pages_for(longest)
    step_bytes = rows * shape.d_model * (64 * size + 8 * partial) + 4 * batch_size * shape.vocab * 8
    fitting = int(USABLE * free - step_bytes) // token_bytes
    if fitting < longest:
        raise UserError(
            f"A trace of {max(lengths)} tokens needs {gigabytes((longest * token_bytes + step_bytes) / USABLE)} of "
            f"memory beside the weights, and {gigabytes(max(free, 0))} is free. Lower --max-thinking or "
            "--batch-size, record fewer --layers, or use a smaller model."
        )
    # The longest sequences, all in the batch at once, each with the spare page that admission asks for.
    unshared = sorted(pages_for(length - len(prefix)) + 1 for length, prefix in zip(lengths, prefixes, strict=True))
    pages = sum(unshared[-batch_size:]) + sum(pages_for(len(prefix)) for prefix in set(prefixes))
    cache_tokens = min(fitting, pages * PAGE_TOKENS)
    if shape.recurrent:  # padded batches cannot give memory back, and a cut copies their cache twice
        batch_size = max(min(batch_size, fitting // (3 * longest)), 1)
        cache_tokens = 3 * batch_size * longest
    return MemoryPlan(batch_size, cache_tokens, cache_tokens * token_bytes + step_bytes)
