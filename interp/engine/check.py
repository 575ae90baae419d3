"""The check on loading: an engine is used only after it has matched a plain forward pass of the same model."""

from importlib.util import find_spec

import numpy as np
import torch

from secondthoughts.activations import Sampling, UserError
from secondthoughts.activations.residuals import to_float
from secondthoughts.interp.engine.branch import Branch
from secondthoughts.interp.engine.hooks import capturing, find_blocks
from secondthoughts.interp.engine.packed import PackedEngine, RunnerKind
from secondthoughts.interp.engine.padded import PaddedEngine
from secondthoughts.interp.engine.runner import Runner
from secondthoughts.interp.engine.sequence import EngineSettings, Read, Reply, Script, Task
from secondthoughts.interp.models.interfaces import CausalLM, plain_logits

Engine = PackedEngine | PaddedEngine
SHARED, STEPS, SUFFIX = 3, 2, 2


def choose_engine(model: CausalLM, text_ids: list[int], tolerance: float) -> tuple[Engine, str | None]:
    """Returns the fastest engine that is exact for this model, and why the one before it was not.

    `text_ids` is 16 or more tokens of text, and `tolerance` the largest relative difference that is accepted.
    """
    # Two sequences of unequal length, with a shared prefix.
    sequences = [text_ids[:16], text_ids[:SHARED] + text_ids[8:16]]
    plain = [_plain(model, sequence) for sequence in sequences]
    if not all(np.isfinite(part).all() for parts in plain for part in parts):
        raise UserError(f"The model's outputs overflow in {model.dtype}. Try --dtype bfloat16 or float32.")
    failures: list[str] = []
    for engine in (*(PackedEngine(model, runner) for runner in _runners(model)), PaddedEngine(model)):
        try:
            gap = _gap(engine, model, sequences, plain)
        except (MemoryError, OSError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # an architecture that we have not met can fail in any way
            failures.append(str(error))
            continue
        if gap <= tolerance:
            return engine, failures[-1] if failures else None
        failures.append(f"it differs from a plain forward pass by {gap:.1%}")
    raise UserError(f"{type(model).__name__} cannot be traced exactly. Packed: {failures[-2]}. Padded: {failures[-1]}.")


def _runners(model: CausalLM) -> list[RunnerKind]:
    """Returns the ways to take a packed batch through the model, fastest first. On Linux, torch brings Triton."""
    if model.device.type != "cuda" or not find_spec("triton"):
        return [Runner]
    from secondthoughts.interp.engine.cuda.graphs import GraphRunner
    from secondthoughts.interp.engine.cuda.runner import KernelRunner

    return [GraphRunner, KernelRunner, Runner]


@torch.inference_mode()
def _plain(model: CausalLM, sequence: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the last block's outputs before the suffix, and the log-probabilities after it."""
    blocks = find_blocks(model)
    with capturing(blocks, [len(blocks) - 1], torch.arange(len(sequence) - SUFFIX)) as captured:
        logits = plain_logits(model, sequence)
    return captured[0].float().cpu().numpy(), logits[-1].float().log_softmax(-1).cpu().numpy()


def _gap(
    engine: Engine, model: CausalLM, sequences: list[list[int]], plain: list[tuple[np.ndarray, np.ndarray]]
) -> float:
    """Returns the largest relative difference between the engine and the plain forward pass."""

    def script(tokens: list[int], replies: list[Reply]) -> Script:
        prompt = len(tokens) - STEPS
        replies.append((yield Read(tokens[:prompt], record_from=0, branches=[prompt])))
        for position in range(prompt, len(tokens)):
            replies.append((yield Read([tokens[position]], record_from=position, branches=[position + 1])))

    replies: list[list[Reply]] = [[] for _ in sequences]
    options = [np.argsort(logprobs)[-8:] for _, logprobs in plain]
    tasks = [
        Task(script(ids[:-SUFFIX], got), Branch(ids[-SUFFIX:], top[:, None, None].tolist()), [tuple(ids[:SHARED])])
        for ids, got, top in zip(sequences, replies, options, strict=True)
    ]
    last_layer = len(find_blocks(model)) - 1
    list(engine.run(tasks, EngineSettings(Sampling(), (last_layer,), batch_size=2, cache_tokens=1024)))
    gaps = []
    for got, top, (residuals, logprobs) in zip(replies, options, plain, strict=True):
        ours = to_float(np.concatenate([piece[:, 0] for reply in got for piece in reply.residuals]))
        gaps.append(np.max(np.linalg.norm(ours - residuals, axis=1) / np.linalg.norm(residuals, axis=1)))
        gaps.append(np.linalg.norm(got[-1].option_logprobs[0] - logprobs[top]) / np.linalg.norm(logprobs[top]))
    return float(np.max(gaps))
