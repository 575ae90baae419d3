"""The check on loading: an engine is used only after it has matched a plain forward pass of the same model."""

from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from numpy.linalg import norm

from secondthoughts.activations import Sampling, UserError
from secondthoughts.activations.residuals import to_float
from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import capturing, find_blocks
from secondthoughts.interp.engine.packed import PackedEngine, RunnerKind
from secondthoughts.interp.engine.padded import PaddedEngine
from secondthoughts.interp.engine.rounding import NARROW, in_float32, steady_routing
from secondthoughts.interp.engine.runner import Runner
from secondthoughts.interp.engine.sequence import EngineSettings, Read, Reply, Script, Task
from secondthoughts.interp.models.hardware import hardware_of
from secondthoughts.interp.models.interfaces import CausalLM, plain_logits

Engine = PackedEngine | PaddedEngine
SHARED, STEPS, SUFFIX = 3, 2, 2
ROUNDINGS = 2.5
"""An engine and a plain pass each round, so they may be a few times as far apart as one is from float32."""


def choose_engine(model: CausalLM, text_ids: list[int], tolerance: float) -> tuple[Engine, str | None]:
    """Returns the fastest engine that is exact for this model, and why the one before it was not.

    `text_ids` is 16 or more tokens of text, and `tolerance` a relative difference that rounding always explains.
    """
    engines: list[Engine] = [*(PackedEngine(model, runner) for runner in _runners(model)), PaddedEngine(model)]
    failures: list[str] = []
    with steady_routing(model):
        plain = _PlainPasses(model, text_ids)
        for engine in engines:
            try:
                gap = _gap(_served(engine, model, plain), plain.outputs)
            except (MemoryError, OSError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # an architecture that we have not met can fail in any way
                failures.append(str(error))
                continue
            if plain.explains(gap, tolerance):
                return engine, failures[-1] if failures else None
            failures.append(f"it differs from a plain forward pass by {gap:.1%}")
    raise UserError(f"{type(model).__name__} cannot be traced exactly. Packed: {failures[-2]}. Padded: {failures[-1]}.")


def is_rounding(gap: float, model: CausalLM, text_ids: list[int], tolerance: float) -> bool:
    """Returns whether rounding explains a relative difference from plain passes in which experts are chosen freely."""
    return _PlainPasses(model, text_ids).explains(gap, tolerance)


def _runners(model: CausalLM) -> list[RunnerKind]:
    """Returns the ways to take a packed batch through the model, fastest first. On Linux, torch brings Triton."""
    if model.device.type != "cuda" or not find_spec("triton"):
        return [Runner]
    from secondthoughts.interp.engine.cuda.graphs import GraphRunner
    from secondthoughts.interp.engine.cuda.runner import KernelRunner

    return [GraphRunner, KernelRunner, Runner]


class _Output(NamedTuple):
    """What is compared of a sequence."""

    residuals: np.ndarray
    """The last block's outputs before the suffix."""
    logprobs: np.ndarray
    """Of the likeliest tokens after the suffix."""


class _PlainPasses:
    def __init__(self, model: CausalLM, text_ids: list[int]) -> None:
        self.model, self.sequences = model, [text_ids[:16], text_ids[:SHARED] + text_ids[8:16]]
        """Of unequal length, and with a shared prefix."""
        whole = list(map(self._pass, self.sequences))
        if not all(np.isfinite(part).all() for parts in whole for part in parts):
            raise UserError(f"The model's outputs overflow in {model.dtype}. Try --dtype bfloat16 or float32.")
        self.likeliest = [np.argsort(logprobs)[-8:] for _, logprobs in whole]
        self.outputs = self._compared(whole)

    def explains(self, gap: float, tolerance: float) -> bool:
        return gap <= tolerance or gap <= ROUNDINGS * self.rounding

    @cached_property
    def rounding(self) -> float:
        """How far they are from passes in float32. It counts as 0 where those cannot be made."""
        if self.model.dtype not in NARROW or hardware_of(self.model).int8:
            return 0
        with suppress(RuntimeError), in_float32(self.model):  # a quantised layer may refuse, or memory run out
            return _gap(self.outputs, self._compared(list(map(self._pass, self.sequences))))
        return 0

    def _compared(self, whole: list[tuple[np.ndarray, np.ndarray]]) -> list[_Output]:
        return [_Output(rows, logprobs[top]) for (rows, logprobs), top in zip(whole, self.likeliest, strict=True)]

    @torch.inference_mode()
    def _pass(self, sequence: list[int]) -> tuple[np.ndarray, np.ndarray]:
        blocks = find_blocks(self.model)
        with capturing(blocks, [len(blocks) - 1], torch.arange(len(sequence) - SUFFIX)) as captured:
            logits = plain_logits(self.model, sequence)
        return captured[0].float().cpu().numpy(), logits[-1].float().log_softmax(-1).cpu().numpy()


def _served(engine: Engine, model: CausalLM, plain: _PlainPasses) -> list[_Output]:
    """Returns what an engine makes of the same sequences, in a prefill and some steps."""

    def script(tokens: list[int], replies: list[Reply]) -> Script:
        prompt = len(tokens) - STEPS
        replies.append((yield Read(tokens[:prompt], record_from=0, branches=[prompt], draw=0.5)))
        for position in range(prompt, len(tokens)):
            replies.append((yield Read([tokens[position]], record_from=position, branches=[position + 1])))

    replies: list[list[Reply]] = [[] for _ in plain.sequences]
    tasks = [
        Task(script(ids[:-SUFFIX], got), Branch(ids[-SUFFIX:], top[:, None, None].tolist()), [tuple(ids[:SHARED])])
        for ids, got, top in zip(plain.sequences, replies, plain.likeliest, strict=True)
    ]
    last_layer = len(find_blocks(model)) - 1
    list(engine.run(tasks, EngineSettings(Sampling(top_k=8), (last_layer,), batch_size=2, cache_tokens=1024)))
    return [
        _Output(
            to_float(np.concatenate([piece[:, 0] for reply in got for piece in reply.residuals])),
            got[-1].option_logprobs[0],
        )
        for got in replies
    ]


def _gap(found: list[_Output], wanted: list[_Output]) -> float:
    """Returns the largest relative difference of a token's residual, or of the log-probabilities."""
    pairs = (pair for outputs in zip(found, wanted, strict=True) for pair in zip(*outputs, strict=True))
    return float(np.max([np.max(norm(ours - theirs, axis=-1) / norm(theirs, axis=-1)) for ours, theirs in pairs]))
