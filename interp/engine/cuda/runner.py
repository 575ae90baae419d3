"""Taking a packed batch through a model on CUDA, without waiting for the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from secondthoughts.interp.engine.batch import padded_rows
from secondthoughts.interp.engine.cuda import sampling
from secondthoughts.interp.engine.cuda.attention import KernelAttention
from secondthoughts.interp.engine.cuda.norms import fused_norms
from secondthoughts.interp.engine.hooks import replacing
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.layout import Layout
from secondthoughts.interp.engine.runner import Outputs, Runner
from secondthoughts.interp.engine.scheduler import Step
from secondthoughts.interp.engine.sequence import EngineSettings
from secondthoughts.interp.engine.transfers import upload
from secondthoughts.interp.models.interfaces import CausalLM


class KernelRunner(Runner):
    """Launches each step's kernels one by one."""

    def __init__(self, model: CausalLM, cache: KVCache, settings: EngineSettings) -> None:
        super().__init__(model, cache, settings)
        self.norms = fused_norms(model)
        self.is_spread = any(parameter.device != self.device for parameter in model.parameters())
        torch.cuda.empty_cache()  # an earlier job's pools have other sizes, and would crowd out this one's

    def forward(self, step: Step) -> Outputs:
        step.batch.pad(padded_rows(step.batch.rows))
        return self._forward(step, step.batch.layout())

    def _forward(self, step: Step, layout: Layout) -> Outputs:
        tokens, positions, *rest = (upload(np.asarray(part), self.device) for part in layout)
        with replacing(self.norms):
            return self._pass(step, tokens, positions, KernelAttention(Layout(tokens, positions, *rest)))

    def draw(self, logits: Float[torch.Tensor, "row vocab"], draws: Sequence[float]) -> Int[torch.Tensor, " row"]:
        return sampling.draw(logits, draws, self.settings.sampling)

    def _index(self, rows: list[int]) -> Any:
        return rows if self.is_spread else upload(rows, self.device, torch.long)
