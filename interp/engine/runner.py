"""Taking one packed batch through the model."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int

from secondthoughts.interp.engine import sampling
from secondthoughts.interp.engine.attention import Attention, paged_attention
from secondthoughts.interp.engine.branch import Branch, pick
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.engine.hooks import capturing, editing, find_blocks, stacked
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.recurrence import RecurrentStates
from secondthoughts.interp.engine.scheduler import Step
from secondthoughts.interp.engine.sequence import EngineSettings
from secondthoughts.interp.engine.tiles import TiledAttention
from secondthoughts.interp.engine.transfers import upload
from secondthoughts.interp.models.interfaces import CausalLM

Outputs = tuple[Float[torch.Tensor, "recorded layer d_model"], Float[torch.Tensor, "row vocab"]]
"""The residuals of a step's recorded rows, and the logits of those that need them, on the model's device."""


class Runner:
    """Serves the steps of one job on any device. It keeps the model's own forward pass, but for its attention."""

    def __init__(self, model: CausalLM, cache: KVCache, settings: EngineSettings) -> None:
        self.model, self.cache, self.settings = model, cache, settings
        self.blocks, self.device = find_blocks(model), model.device
        self.states = RecurrentStates(model, settings.batch_size)

    def forward(self, step: Step) -> Outputs:
        layout = step.batch.layout()
        by_rows, by_tiles = rowwise.RowwiseAttention(layout), TiledAttention(layout)
        tokens, positions = (torch.as_tensor(part).to(self.device, torch.long) for part in layout[:2])
        return self._pass(
            step, tokens, positions, lambda layer: (by_rows if rowwise.suits(layer.queries) else by_tiles)(layer)
        )

    def draw(self, logits: Float[torch.Tensor, "row vocab"], draws: Sequence[float]) -> Int[torch.Tensor, " row"]:
        return sampling.draw(logits, draws, self.settings.sampling)

    def pick(
        self, branches: Sequence[Branch], logits: Float[torch.Tensor, "row vocab"]
    ) -> Float[torch.Tensor, " pick"]:
        return pick(branches, logits)

    def _pass(self, step: Step, tokens: torch.Tensor, positions: torch.Tensor, attention: Attention) -> Outputs:
        recorded, logits = upload(step.recorded_rows, self.device, torch.long), torch.empty(0, 0)
        with (
            editing(self.blocks, step.edits),
            capturing(self.blocks, self.settings.layers, recorded, stop_after=self.settings.residuals_only) as captured,
            paged_attention(self.model, self.cache, attention),
            self.states.serving(step.batch.pieces),
        ):
            logits = self._logits(step, tokens, positions)
        return stacked(captured, len(recorded)), logits

    def _logits(self, step: Step, tokens: torch.Tensor, positions: torch.Tensor) -> Float[torch.Tensor, "row vocab"]:
        return self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            # Without a mask, transformers would wait for the device to find out whether the batch is packed.
            attention_mask=torch.ones_like(tokens, dtype=torch.bool)[None],
            logits_to_keep=self._index(step.logit_rows),
            use_cache=False,
        ).logits[0]

    def _index(self, rows: list[int]) -> Any:
        """Returns the rows as they can index the last block's output, on whichever device that is."""
        return rows
