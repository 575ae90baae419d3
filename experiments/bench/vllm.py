"""vLLM as a contender: generation alone, or with the residuals that vllm-lens records. Neither forces answers."""

import importlib
import os
import tempfile
import time

from secondthoughts.activations import UserError
from secondthoughts.experiments.bench.workload import Setup, Timing

MEMORY_SHARE = 0.85
"""Less than vLLM's default, since the process that measures the card's rates is on it too."""


def generate(setup: Setup, *, lens: bool = False) -> Timing:
    """Times vLLM on the job's prompts and lengths. Its weights are random, which takes no time off a dense model."""
    if not lens:
        os.environ["VLLM_PLUGINS"] = ""  # vllm-lens would switch its graphs off
    vllm, jobs = importlib.import_module("vllm"), setup.jobs
    extra = {"output_residual_stream": list(setup.recording.layers)} if lens else None
    sampling = setup.sampling.model_dump(include={"temperature", "top_p", "top_k"})

    def settings(tokens: int) -> object:
        return vllm.SamplingParams(max_tokens=tokens, ignore_eos=True, detokenize=False, extra_args=extra, **sampling)

    with tempfile.TemporaryDirectory() as folder:
        setup.checkpoint.config.save_pretrained(folder)
        engine = vllm.LLM(
            folder,
            load_format="dummy",
            skip_tokenizer_init=True,
            dtype=setup.hardware.dtype_name,
            max_model_len=max(len(job.prompt_ids) + job.cap for job in jobs) + 1,
            max_num_seqs=setup.batch_size,
            gpu_memory_utilization=MEMORY_SHARE,
        )
        engine.generate([{"prompt_token_ids": [0]}], settings(2), use_tqdm=False)  # warms up
        prompts, start = [{"prompt_token_ids": job.prompt_ids} for job in jobs], time.perf_counter()
        outputs = engine.generate(prompts, [settings(job.cap) for job in jobs], use_tqdm=False)
        timing = Timing.since(start)
    if [len(output.outputs[0].token_ids) for output in outputs] != [job.cap for job in jobs]:
        raise UserError("vLLM did not finish every request, so it has no time.")
    if lens and not all(getattr(output, "activations", None) for output in outputs):
        raise UserError("vllm-lens recorded no residuals, so it has no time.")
    return timing
