"""The ways to do the benchmark's job, each of which returns its timing. The careful script is in `script`."""

import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
from transformers import ContinuousBatchingConfig

from secondthoughts.activations import Intervention, Recording, RunWriter, UserError
from secondthoughts.experiments.bench.script import generation_config, plain_model
from secondthoughts.experiments.bench.stand_in import never_ending
from secondthoughts.experiments.bench.workload import Setup, Timing
from secondthoughts.experiments.study.plan import manifest_of
from secondthoughts.interp.generation.steering import Steer, steers_of

SAMPLE_TOKENS = 2048
LLAMA_CPP = "llama-batched-bench"
PAGE = 64
"""`generate_batch` shares whole pages only, and its default of 256 would share nothing of most system prompts."""


def engine(setup: Setup, dtype: str | None = None, steers: tuple[Steer, ...] = (), **changes: object) -> Timing:
    """Times this engine as `trace` runs it, writing to disk included. The `changes` are to the recording."""
    workload, recording = setup.workload, setup.recording.model_copy(update=changes)
    model = setup.reasoner(dtype)
    jobs = [replace(job, cap=workload.tokens) for job in setup.jobs] if setup.ends_by_itself else setup.jobs
    jobs = [replace(job, steers=steers) for job in jobs]
    if not setup.ends_by_itself:
        never_ending(model)
    manifest, items = manifest_of(setup.checkpoint, setup.sampling, recording), [job.item for job in jobs]
    counts: list[int] = []
    lengths = {}
    with tempfile.TemporaryDirectory(dir=".") as folder:  # on the disk that runs go to
        start = time.perf_counter()
        with RunWriter(folder, manifest, items) as writer:
            made = model.run_jobs(jobs, setup.sampling, recording, batch_size=setup.batch_size, on_step=counts.append)
            for trace in made:
                writer.add(trace)
                lengths[trace.item.id, trace.seed] = trace.thinking_tokens
        return Timing.since(start, tokens_read=sum(counts), lengths=[lengths[job.item.id, job.seed] for job in jobs])


def bare(setup: Setup) -> Timing:
    """Times the engine with no layer recorded, and answers forced only at the two ends, which every trace has."""
    return engine(replace(setup, recording=Recording.ends_only(setup.sampling)))


def all_layers(setup: Setup) -> Timing:
    return engine(setup, layers=setup.checkpoint.shape.layers("all"))


def steered(setup: Setup) -> Timing:
    """Times the engine while a random direction of length 1 is added to the middle layer, at every thinking token."""
    shape = setup.checkpoint.shape
    vector = np.random.default_rng(0).normal(size=shape.d_model) / np.sqrt(shape.d_model)
    added = Intervention("add", f"blocks.{shape.n_layers // 2}.hook_resid_post", direction=vector)
    return engine(setup, steers=steers_of(added, shape))


def pass_per_cut(setup: Setup) -> Timing:
    """Times the usual way with a hooked library: a batched forward pass of everything, for each cut.

    One batch of the mean length is timed, and scaled. The table adds the script's generation.
    """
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


def generate_batch(setup: Setup) -> Timing:
    """Times the continuous batching of `transformers`, at equal lengths and with no residuals or forced answers."""
    model, prompts, tokens = plain_model(setup), [job.prompt_ids for job in setup.jobs], setup.workload.tokens
    pages = min(len(prompts), setup.batch_size) * ((max(map(len, prompts)) + tokens) // PAGE + 2)
    batching = ContinuousBatchingConfig(
        page_size=PAGE,
        num_blocks=pages,
        max_batch_tokens=setup.hardware.step_tokens,
        max_requests_per_batch=setup.batch_size,
    )
    start = time.perf_counter()
    outputs = model.generate_batch(prompts, generation_config(setup, tokens), batching)
    if [len(output.generated_tokens) for output in outputs.values()] != [tokens] * len(prompts):
        raise UserError("generate_batch did not finish every request, so it has no time.")
    return Timing.since(start)


def llama_cpp(setup: Setup) -> Timing:
    """Runs llama.cpp's benchmark, which samples nothing and takes one prompt for all, and scales it to the job."""
    if not shutil.which(LLAMA_CPP):
        raise UserError(f"{LLAMA_CPP} is not on the PATH.")
    jobs, shared, tokens = setup.jobs, len(setup.shared), setup.workload.tokens
    batches, prompt = setup.batches, sum(len(job.prompt_ids) for job in jobs) // len(jobs)
    sizes = {"-npp": prompt, "-ntg": tokens, "-npl": len(batches[0]), "-c": prompt + len(batches[0]) * tokens + 256}
    flags = [str(part) for flag in (sizes | {"-t": torch.get_num_threads()}).items() for part in flag]
    command = [LLAMA_CPP, "-m", str(setup.workload.gguf), *flags, "-pps", "-kvu", "--output-format", "jsonl"]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode or not (lines := [line for line in done.stdout.splitlines() if line.startswith("{")]):
        raise UserError(f"{LLAMA_CPP} failed: {done.stderr.strip()[-200:]}")
    result, prefill = json.loads(lines[-1]), shared + sum(len(job.prompt_ids) - shared for job in jobs)
    seconds = result["t_pp"] * prefill / prompt + result["t_tg"] * len(jobs) / len(batches[0])
    return Timing.since(start, seconds=seconds, scaled=f"{prompt:,} of {prefill:,} prompt tokens and one batch timed")
