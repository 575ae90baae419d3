"""Steps that are replayed as CUDA graphs: one launch in the place of a thousand.

A graph holds the model's own decoder for one number of rows. The output matrix stays outside it, since the rows that
need logits change from step to step.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from secondthoughts.interp.engine.attention import paged_attention
from secondthoughts.interp.engine.batch import padded_rows
from secondthoughts.interp.engine.cuda.attention import KernelAttention
from secondthoughts.interp.engine.cuda.runner import KernelRunner
from secondthoughts.interp.engine.hooks import capturing, replacing, stacked
from secondthoughts.interp.engine.kv_cache import KVCache
from secondthoughts.interp.engine.layout import Layout
from secondthoughts.interp.engine.runner import Outputs
from secondthoughts.interp.engine.scheduler import Step
from secondthoughts.interp.engine.sequence import EngineSettings
from secondthoughts.interp.engine.transfers import upload
from secondthoughts.interp.models.interfaces import CausalLM

SEGMENTS_PER_ROW = 4
ROOM_TO_CAPTURE = 1_500_000_000


class GraphRunner(KernelRunner):
    """Captures a graph for each size of step that comes a second time.

    A graph runs no Python. So steps with edits are launched one kernel at a time, and so are all the steps of a model
    that has hooks or recurrent layers, lies on several GPUs, or waits for the GPU in the middle of its forward pass.
    """

    def __init__(self, model: CausalLM, cache: KVCache, settings: EngineSettings) -> None:
        super().__init__(model, cache, settings)
        self.decoder = model.base_model
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Any]] = {}
        """For a number of rows, the graph and the decoder's output."""
        self._warm: set[int] = set()
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.device)
        """The default stream cannot capture."""
        modules, everywhere = list(self.decoder.modules()), nn.modules.module
        self._hooks = [hooks for module in modules for hooks in (module._forward_hooks, module._forward_pre_hooks)]
        self._hooks += everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks
        is_patched = any("forward" in vars(module) for module in modules)
        self._can_capture = not (self.is_spread or is_patched or self.states.mixers or settings.residuals_only)

        rows = padded_rows(settings.step_tokens + settings.batch_size + 1)
        table = partial(torch.zeros, dtype=torch.int32, device=self.device)
        shapes = [*[(rows,)] * 6, (rows, 4), (SEGMENTS_PER_ROW * rows, 4), (cache.capacity,)]
        self._inputs = Layout._make(map(table, shapes))
        width = model.config.get_text_config().hidden_size
        self._outputs = torch.empty(len(settings.layers) + 1, rows, width, dtype=model.dtype, device=self.device)
        """The recorded layers' residuals and the decoder's output. All graphs share them, as they do their inputs."""

    def _forward(self, step: Step, layout: Layout) -> Outputs:
        fits = all(len(part) <= len(room) for part, room in zip(layout, self._inputs, strict=True))
        if not (self._can_capture and fits) or step.edits.hooks or self._has_hooks():
            return super()._forward(step, layout)
        if len(layout.tokens) not in self._warm:
            return self._warm_up(step, layout)
        inputs = Layout(*(self._fill(room, part) for part, room in zip(layout, self._inputs, strict=True)))
        with replacing({self.decoder: partial(self._replay, inputs)}):
            logits = self._logits(step, torch.as_tensor(inputs.tokens), torch.as_tensor(inputs.positions))
        recorded = upload(step.recorded_rows, self.device, torch.long)
        return stacked([layer[recorded] for layer in self._outputs[:-1]], len(recorded)), logits

    @staticmethod
    def _fill(room: Any, values: Any) -> torch.Tensor:
        return room[: len(values)].copy_(torch.from_numpy(np.asarray(values)).pin_memory(), non_blocking=True)

    def _has_hooks(self) -> bool:
        """Those that `transformers` leaves behind do nothing unless hidden states are asked for."""
        present = (hook for hooks in filter(None, self._hooks) for hook in hooks.values())
        return any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in present)

    def _warm_up(self, step: Step, layout: Layout) -> Outputs:
        """Runs a step without a graph, which compiles its kernels and shows whether the model waits for the GPU."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = super()._forward(step, layout)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        self._can_capture = not any("called a synchronizing" in str(warning.message) for warning in caught or ())
        self._warm.add(len(layout.tokens))
        return outputs

    def _replay(self, inputs: Layout, *args: Any, **kwargs: Any) -> Any:
        """Stands in for the decoder's forward pass."""
        with torch.cuda.device(self.device):
            if (rows := len(inputs.tokens)) not in self.graphs:
                self.graphs[rows] = self._capture(partial(self._decode, inputs, *args, **kwargs))
            graph, output = self.graphs[rows]
            graph.replay()
        return output

    def _capture(self, work: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        """`torch.cuda.graph` would first wait for the GPU and empty the allocator's cache, which stalls the job."""
        graph = torch.cuda.CUDAGraph()
        if torch.cuda.mem_get_info(self.device)[0] < ROOM_TO_CAPTURE:
            torch.cuda.empty_cache()  # during a capture, the allocator cannot give back what it has cached
        with torch.cuda.stream(self._stream):
            with torch.inference_mode(False):  # it makes tensors that all graphs of the process share
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                return graph, work()
            finally:
                graph.capture_end()

    def _decode(self, inputs: Layout, *args: Any, **kwargs: Any) -> Any:
        rows = len(inputs.tokens)
        kwargs["attention_mask"] = torch.ones(1, rows, dtype=torch.bool, device=self.device)  # the caller's is freed
        with (
            replacing(self.norms),
            capturing(self.blocks, self.settings.layers, torch.arange(rows, device=self.device)) as captured,
            paged_attention(self.model, self.cache, KernelAttention(inputs)),
        ):
            output = type(self.decoder).forward(self.decoder, *args, **kwargs)
        for room, values in zip(self._outputs[:, :rows], (*captured, output.last_hidden_state[0]), strict=True):
            if values.dtype != room.dtype:
                raise RuntimeError(f"its residuals are {values.dtype} and its weights {room.dtype}")
            room.copy_(values)
        output.last_hidden_state = self._outputs[-1:, :rows]
        return output
