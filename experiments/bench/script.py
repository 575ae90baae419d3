"""The careful `transformers` script: batched `generate` with hooks, then the cache cropped backwards for each cut.

It reads the shared start of the prompts once, never reads a trace twice, leaves finished traces out of forced answers,
computes logits only where they are used, and copies no keys. The last takes two small repairs to `transformers`, which
an expert makes after profiling a long batch.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange, repeat
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    Cache,
    GenerationConfig,
    PreTrainedModel,
)
from transformers.cache_utils import DynamicLayer
from transformers.masking_utils import sdpa_mask

from secondthoughts.experiments.bench.workload import Setup, Timing
from secondthoughts.interp.engine.hooks import find_blocks
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.models.hardware import keep_freed_memory

GROUPED = "grouped_sdpa"


class ReservedLayer(DynamicLayer):
    """A layer of the cache that grows in place. The stock one is copied whole for every token."""

    def __init__(self, rows: int, length: int) -> None:
        super().__init__()
        self.rows, self.length = rows, length

    def update(self, *states: torch.Tensor, **_: object) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = states[:2]
        start = self.get_seq_length()
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.room = [new.new_zeros(self.rows, new.shape[1], self.length, new.shape[3]) for new in (keys, values)]
        end = start + keys.shape[2]
        for room, new in zip(self.room, (keys, values), strict=True):
            room[: len(new), :, start:end] = new
        return self.keep(len(keys), end)

    def keep(self, rows: int, end: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (room[:rows, :, :end] for room in self.room)
        return self.keys, self.values

    def batch_repeat_interleave(self, repeats: int) -> None:
        end = self.get_seq_length()
        for room in self.room:
            room[1:repeats, :, :end] = room[:1, :, :end]
        self.keep(repeats, end)


def _grouped_sdpa(
    _module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    scaling: float | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    """Query heads that share a key head become further rows. The stock function repeats the keys for a suffix."""
    group = query.shape[1] // key.shape[1]
    query = rearrange(query, "row (kv_head group) token d -> row kv_head (group token) d", group=group)
    mask = repeat(attention_mask, "row 1 token key -> row 1 (group token) key", group=group)
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    return rearrange(mixed, "row kv_head (group token) d -> row token (kv_head group) d", group=group), None


AttentionInterface.register(GROUPED, _grouped_sdpa)
AttentionMaskInterface.register(GROUPED, lambda **sizes: sdpa_mask(**sizes | {"allow_is_causal_skip": False}))


def plain_model(setup: Setup) -> PreTrainedModel:
    keep_freed_memory()  # as ours has it
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a plan for each length of the keys
    hardware = setup.hardware
    model = setup.checkpoint.files.load(dtype=hardware.dtype, device_map=hardware.device)
    with torch.no_grad():  # weights are paged in on first use, and loading is not to be timed
        model(torch.zeros(1, 2, dtype=torch.long, device=model.device))
    return model


def generation_config(setup: Setup, tokens: int) -> GenerationConfig:
    """No token ends a trace, so that lengths are the workload's."""
    sampling = setup.sampling.model_dump(include={"temperature", "top_p", "top_k"})
    return GenerationConfig(
        do_sample=True, max_new_tokens=tokens, eos_token_id=-1, pad_token_id=0, use_cache=True, **sampling
    )


@dataclass
class Generated:
    """A batch after generation, with the cache from which answers are forced."""

    jobs: list[Job]
    """Longest first, so that those still running at a cut are the first rows."""
    tokens: torch.Tensor
    mask: torch.Tensor
    """The mask of the prompts, which are padded between their shared start and their own part."""
    cache: Cache
    residuals: dict[int, torch.Tensor]


def careful_script(setup: Setup) -> Timing:
    model, generating, start = plain_model(setup), 0.0, time.perf_counter()
    for jobs in setup.batches:
        before = time.perf_counter()
        generated = generate(model, setup, jobs)
        generating += time.perf_counter() - before
        force(model, setup, generated)
        del generated  # or two caches would be held
    return Timing.since(start, generating=generating)


@torch.inference_mode()
def generate(model: PreTrainedModel, setup: Setup, jobs: list[Job]) -> Generated:
    jobs, shared = sorted(jobs, key=lambda job: -job.cap), setup.shared
    width = max(len(job.prompt_ids) for job in jobs)
    rows = [shared + [-1] * (width - len(job.prompt_ids)) + job.prompt_ids[len(shared) :] for job in jobs]
    ids, length = torch.tensor(rows, device=model.device), width + jobs[0].cap + len(jobs[0].suffix_ids)
    cache = Cache(layers=[ReservedLayer(len(jobs), length) for _ in find_blocks(model)])
    model.set_attn_implementation(GROUPED)
    if shared:
        model(ids[:1, : len(shared)], past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache.batch_repeat_interleave(len(jobs))
    captured: dict[int, list[torch.Tensor]] = {layer: [] for layer in setup.recording.layers}
    with ExitStack() as hooks:
        for layer, states in captured.items():

            def keep(
                _module: torch.nn.Module, _inputs: object, output: Any, states: list[torch.Tensor] = states
            ) -> None:
                states.append((output[0] if isinstance(output, tuple) else output)[:, -1].clone())

            hooks.enter_context(find_blocks(model)[layer].register_forward_hook(keep))
        # One token more than the longest trace, since the last that is drawn is never read.
        config, mask = generation_config(setup, jobs[0].cap + 1), (ids >= 0).long()
        tokens = model.generate(ids.clamp(min=0), attention_mask=mask, past_key_values=cache, generation_config=config)
    residuals = {layer: torch.stack(states, dim=1).cpu() for layer, states in captured.items()}
    return Generated(jobs, tokens[:, width:].cpu(), mask, cache, residuals)


@torch.inference_mode()
def force(model: PreTrainedModel, setup: Setup, generated: Generated) -> dict[tuple[int, int], torch.Tensor]:
    """Returns the log-probabilities of the options' first tokens, by row and cut."""
    jobs, cache, answers = generated.jobs, generated.cache, {}
    suffix, width = torch.tensor(jobs[0].suffix_ids, device=model.device), generated.mask.shape[1]
    wanted = [[ids[0] for option in job.option_ids for ids in option] for job in jobs]
    firsts = sorted({token for tokens in wanted for token in tokens})
    columns = [np.searchsorted(firsts, tokens) for tokens in wanted]

    def at(cuts: list[int]) -> None:
        """Takes a cut for each of the first rows. The cache is cropped to the latest, and masked back for each."""
        rows, end = len(cuts), max(cuts)
        for layer in cache.layers:
            layer.keep(rows, width + end)
        thought = torch.arange(end, device=model.device) < torch.tensor(cuts, device=model.device)[:, None]
        mask = torch.cat([generated.mask[:rows], thought, suffix.new_ones(rows, len(suffix))], dim=1)
        positions = mask.cumsum(1)[:, -len(suffix) :] - 1
        logits = model(
            suffix.expand(rows, -1),
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            logits_to_keep=1,
            use_cache=True,
        ).logits
        picked = logits[:, -1].float().log_softmax(-1)[:, firsts].cpu()
        answers.update({(row, cut): picked[row, columns[row]] for row, cut in enumerate(cuts)})

    at([job.cap for job in jobs])
    for cut in reversed(setup.cuts(jobs[0])[:-1]):
        at([cut for job in jobs if cut < job.cap])
    return answers
