"""What plain Hugging Face forward passes say of a trace. None of the engine's code is used."""

from dataclasses import replace

import numpy as np
import torch

from secondthoughts.activations import Run

FINAL_NORMS = ("norm", "ln_f", "norm_f", "embedding_norm")


@torch.inference_mode()
def option_logprobs(model, trace, cut):
    context = trace.prompt_ids + trace.token_ids[:cut] + trace.suffix_ids
    after = {}
    stems = {tuple(ids[:-1]) for spellings in trace.option_ids for ids in spellings}
    for stem in sorted(stems, key=len, reverse=True):  # one pass also serves every start of its stem
        if stem not in after:
            logits = model(torch.tensor([[*context, *stem]], device=model.device), use_cache=False).logits
            rows = logits[0, len(context) - 1 :].float().log_softmax(-1).cpu().numpy()
            after |= {stem[:at]: row for at, row in enumerate(rows)}

    def logprob(ids):
        return sum(float(after[tuple(ids[:at])][token]) for at, token in enumerate(ids))

    return np.array([np.logaddexp.reduce([logprob(ids) for ids in spellings]) for spellings in trace.option_ids])


def without_ends(model, trace):
    """Scored by its options' own tokens. In a random model their ends weigh much, and lie past the answer position."""
    stems = [{tuple(ids[:-1]) for ids in spellings} for spellings in trace.option_ids]
    bare = replace(trace, option_ids=[sorted(map(list, group)) for group in stems])
    return replace(bare, option_logprobs=np.stack([option_logprobs(model, bare, cut) for cut in trace.cuts]))


@torch.inference_mode()
def residuals(model, trace, after_prompt=None):
    """For each layer, a row for every token of the prompt, and of the thinking or what is given in its place."""
    ids = torch.tensor([trace.prompt_ids + (after_prompt or trace.token_ids)], device=model.device)
    norm = [module for name, module in model.base_model.named_children() if name in FINAL_NORMS][-1]
    before_norm = []
    with norm.register_forward_pre_hook(lambda _, inputs: before_norm.append(inputs[0])):
        states = model(ids, output_hidden_states=True, use_cache=False).hidden_states
    # The last hidden state is after the final norm, so it is no residual.
    return [state[0].float().cpu().numpy() for state in (*states[1:-1], *before_norm)]


def assert_exact(model, trace, tolerance=1e-4):
    expected = np.stack([option_logprobs(model, trace, cut) for cut in trace.cuts])
    np.testing.assert_allclose(trace.option_logprobs, expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(trace.log_odds, trace.item.log_odds(expected), atol=tolerance, rtol=0)
    states = residuals(model, trace)
    for layer in trace.layers:
        rows = states[layer][len(trace.prompt_ids) - 1 :]
        np.testing.assert_allclose(trace.residuals(layer), rows, atol=tolerance, rtol=0)


def assert_same(first, second, rounding=0):
    """Stored residuals differ by `rounding` where a value lies between two bfloat16 numbers."""
    for name in ("id", "token_ids", "answer_ids", "ending"):
        assert getattr(first, name) == getattr(second, name)
    np.testing.assert_allclose(first.option_logprobs, second.option_logprobs, atol=1e-4)
    np.testing.assert_allclose(first.residuals(1), second.residuals(1), rtol=rounding, atol=1e-4)


def assert_same_runs(ours, theirs):
    in_order = (sorted(Run.open(run).traces, key=lambda trace: trace.id) for run in (ours, theirs))
    for first, second in zip(*in_order, strict=True):
        assert_same(first, second, rounding=2**-7)
