"""The usual way with a hooked library: after batched generation, a batched forward pass of everything for each cut."""

import time

import torch

from secondthoughts.experiments.bench.script import plain_model
from secondthoughts.experiments.bench.workload import Setup, Timing

SAMPLE_TOKENS = 2048


def pass_per_cut(setup: Setup) -> Timing:
    """The passes alone, timed on one batch of the mean length and scaled. The table adds the script's generation."""
    from nnsight import NNsight

    lengths = [len(job.prompt_ids) + cut + len(job.suffix_ids) for job in setup.jobs for cut in setup.cuts(job)]
    width = sum(lengths) // len(lengths)
    rows = min(max(SAMPLE_TOKENS // width, 1), len(setup.jobs))
    model = plain_model(setup)
    wrapped, ids = NNsight(model), torch.randint(setup.checkpoint.shape.vocab, (rows, width), device=model.device)
    with torch.no_grad():
        for batch in (ids[:1, :8], ids):  # the first warms up
            start = time.perf_counter()
            with wrapped.trace(batch, logits_to_keep=1, use_cache=False):
                logits = wrapped.output.logits.save()
            logits.float().log_softmax(-1).cpu()
            seconds = time.perf_counter() - start
    scaled = f"{ids.numel():,} of {sum(lengths):,} tokens timed"
    return Timing.since(start, seconds=seconds * sum(lengths) / ids.numel(), scaled=scaled, tokens_read=sum(lengths))
