"""Generation alone, at equal lengths: no residuals and no forced answers."""

import json
import shutil
import subprocess
import time

import torch
from transformers import ContinuousBatchingConfig

from secondthoughts.activations import UserError
from secondthoughts.experiments.bench.script import generation_config, plain_model
from secondthoughts.experiments.bench.workload import Setup, Timing

LLAMA_CPP = "llama-batched-bench"
PAGE = 64
"""It shares whole pages only, and its default of 256 would share nothing of most system prompts."""


def generate_batch(setup: Setup) -> Timing:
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
    """Its own benchmark, which samples nothing and takes one prompt for all. The rest is added at its rate."""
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
