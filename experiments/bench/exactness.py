"""Before anything is timed: does the engine, as it will be timed, give what plain forward passes give?"""

from dataclasses import replace

import numpy as np
import torch

from secondthoughts.activations import Trace, UserError
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench.workload import Setup
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine.check import is_rounding
from secondthoughts.interp.engine.hooks import capturing, find_blocks
from secondthoughts.interp.models.interfaces import plain_logits
from secondthoughts.interp.reasoner import CHECK_TEXT

TOKENS, COMPARED = 20, 4


class Exactness(Frozen):
    """How far a few traces of a full batch are from plain forward passes in the same type."""

    residuals: float
    """The largest relative difference of a token's residual."""
    logprobs: float
    """The largest difference of an option's log-probability, at the last cut."""
    why_slower: str | None

    def __str__(self) -> str:
        slower = f" The model does not take the fastest path: {self.why_slower}." if self.why_slower else ""
        return (
            f"Against plain forward passes, residuals differ by at most {self.residuals:.2%}, and the options' "
            f"log-probabilities by {self.logprobs:.2g}.{slower}"
        )


def measure_exactness(setup: Setup) -> Exactness:
    """Refuses an engine that is further off than rounding explains."""
    model = setup.reasoner()
    count = setup.batch_size if setup.hardware.device.type == "cuda" else COMPARED
    jobs = [replace(job, cap=min(job.cap, TOKENS)) for job in setup.jobs[:count]]
    recording = setup.recording.model_copy(update={"layers": (model.shape.n_layers - 1,)})
    traces = list(model.run_jobs(jobs, setup.sampling, recording, batch_size=setup.batch_size))
    gaps = np.max([_gaps(model, trace) for trace in traces[:: max(len(traces) // COMPARED, 1)]], axis=0)
    found = Exactness(residuals=gaps[0], logprobs=gaps[1], why_slower=model.why_slower)
    if not is_rounding(found.residuals, model.model, model.chat.encode(CHECK_TEXT), model.hardware.tolerance):
        raise UserError(f"{found} That is more than rounding explains, so nothing was timed.")
    return found


@torch.inference_mode()
def _gaps(model: Reasoner, trace: Trace) -> tuple[float, float]:
    tokens, (layer,) = trace.prompt_ids + trace.token_ids, trace.layers
    with capturing(find_blocks(model.model), [layer], torch.arange(len(trace.prompt_ids) - 1, len(tokens))) as captured:
        plain_logits(model.model, tokens, logits_to_keep=1)
    plain = captured[0].float().cpu().numpy()
    residual_gaps = np.linalg.norm(trace.residuals(layer) - plain, axis=1) / np.linalg.norm(plain, axis=1)

    after = {}
    for stem in {tuple(ids[:-1]) for spellings in trace.option_ids for ids in spellings}:
        logits = plain_logits(model.model, [*tokens, *trace.suffix_ids, *stem], logits_to_keep=len(stem) + 1)
        after[stem] = logits.float().log_softmax(-1).cpu().numpy()
    logprobs = [
        np.logaddexp.reduce([after[tuple(ids[:-1])][np.arange(len(ids)), ids].sum() for ids in spellings])
        for spellings in trace.option_ids
    ]
    return residual_gaps.max(), np.abs(trace.option_logprobs[-1] - logprobs).max()
