"""`bench-step`: all that the host does for a decoding step on CUDA, but for launching the model's forward pass.

That is planning, the layout's arrays, keeping residuals, scoring answers, decoding text and running the scripts.
The model has Qwen3-8B's depth and width. Its forward pass and its sampling are left out, so any machine will do.
"""

import time
from collections import deque
from collections.abc import Sequence
from statistics import mean, median

import numpy as np
import torch

from secondthoughts.activations import Recording, Sampling
from secondthoughts.experiments.bench import stand_in
from secondthoughts.experiments.items import load_items
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import Branch, EngineSettings, PackedEngine
from secondthoughts.interp.engine.batch import padded_rows
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.runner import Outputs, Runner
from secondthoughts.interp.engine.scheduler import Step
from secondthoughts.interp.generation.jobs import plan_jobs
from secondthoughts.interp.models.interfaces import CausalLM

LIGHT = {
    "vocab_size": 8192,
    "intermediate_size": 16,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 16,
}
"""Sizes that only the device's work depends on."""
FIRST_WORD, WORDS = 256, 2000
"""Thinking keeps to a few thousand tokens, and these are the first after the single bytes."""


def bench_step(traces: int, tokens: int, layers: str | None = None) -> str:
    """Returns the time and the shapes of the steps in which all traces decode, forced answers included."""
    model = Reasoner.load(stand_in.open_checkpoint(**LIGHT), device="cpu", dtype="bfloat16")
    stand_in.never_ending(model)
    steps: list[tuple[int, int]] = []

    class HostOnly(Runner):
        def __init__(self, network: CausalLM, cache: KVCache, settings: EngineSettings) -> None:
            super().__init__(network, cache, settings)
            self._residuals = torch.zeros(len(settings.layers), model.shape.d_model, dtype=torch.bfloat16).repeat(
                settings.batch_size + settings.step_tokens + 1, 1, 1
            )

        def forward(self, step: Step) -> Outputs:
            step.batch.pad(padded_rows(step.batch.rows))
            steps.append((len(step.batch.layout().tokens), len(step.sample_rows)))
            logits = torch.zeros(1, model.shape.vocab, dtype=torch.bfloat16).expand(len(step.logit_rows), -1)
            return self._residuals[: len(step.recorded_rows)], logits

        def draw(self, logits: torch.Tensor, draws: Sequence[float]) -> torch.Tensor:
            return torch.from_numpy(np.array(draws) * WORDS).long() + FIRST_WORD

        def pick(self, branches: Sequence[Branch], logits: torch.Tensor) -> torch.Tensor:
            return torch.zeros(sum(len(each.pick_rows) for each in branches))

    model.engine = PackedEngine(model.model, HostOnly)
    sampling, items = Sampling(max_thinking=tokens, max_answer=0), load_items("builtin", limit=traces)
    jobs = plan_jobs(model.chat, items, ["natural"], range(-(-traces // len(items))), sampling, model.shape.context)
    recording, ends = Recording(layers=model.shape.layers(layers)), list[float]()
    for _ in range(2):  # as in a long job, the second time reuses memory and the tokens' texts
        steps[:], ends[:] = [], [time.perf_counter()]
        made = model.run_jobs(
            jobs[:traces], sampling, recording, batch_size=traces, on_step=lambda _: ends.append(time.perf_counter())
        )
        deque(made, maxlen=0)
    full = [(rows, 1e3 * span) for (rows, drawn), span in zip(steps, np.diff(ends), strict=True) if drawn == traces]
    if not full:
        return f"In no step did all {traces} traces decode. Raise --tokens."
    shapes, milliseconds = zip(*full, strict=True)
    return (
        f"{len(full)} steps of {traces} traces took the host {mean(milliseconds):.1f} ms on average, with a median of "
        f"{median(milliseconds):.1f}. They have {len(set(shapes))} shapes: {min(shapes)} to {max(shapes)} rows."
    )
