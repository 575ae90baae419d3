import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from secondthoughts.activations import Run
from support import oracle

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.weights
@pytest.mark.slow
def test_a_short_run_on_real_weights(command):
    flags = ["--limit", 4, "--max-thinking", 24, "--max-answer", 4, "--dtype", "float32", "--device", "cpu"]
    assert "prompted reasoning" in command("run", "--model", MODEL, "--items", "demo", "--out", "run", *flags).out
    run, model = Run.open("run"), AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    assert len(run.traces) == 8
    assert np.median([trace.option_mass[0] for trace in run.traces]) > 0.3
    longest, layer = max(run.traces, key=lambda trace: trace.thinking_tokens), run.layers[1]
    expected = [oracle.option_logprobs(model, longest, cut) for cut in longest.cuts]
    np.testing.assert_allclose(longest.option_logprobs, expected, atol=1e-3)
    states = oracle.residuals(model, longest)[layer][len(longest.prompt_ids) - 1 :]
    np.testing.assert_allclose(longest.residuals(layer), states, rtol=2**-7, atol=1e-2)
