"""Language models that are published inside one that also reads images."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.lens import read_lens
from support import oracle, tiny

EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
WRAPPERS = {
    "mistral3": ("mistral", EYES | {"model_type": "pixtral", "head_dim": 8}),
    "gemma4": ("gemma4_text", EYES | {"num_key_value_heads": 2, "head_dim": 8}),
    "qwen3_5": ("qwen3_5_text", {"hidden_size": 16, "intermediate_size": 16, "depth": 3, "num_heads": 2}),
}


@pytest.mark.parametrize("wrapper", tiny.slow_but(WRAPPERS, "mistral3"))
def test_it_is_traced_as_the_language_model_alone_would_be(tmp_path, wrapper):
    inner, vision = WRAPPERS[wrapper]
    text = tiny.model(inner)
    config = AutoConfig.for_model(wrapper, text_config=text.config.to_dict(), vision_config=vision)
    config.tie_word_embeddings = text.config.tie_word_embeddings
    whole = AutoModelForImageTextToText.from_config(config)
    whole.get_decoder().load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    reasoner = Reasoner.load(tiny.save(tmp_path, whole), dtype="float32", device="cpu")
    assert reasoner.why_slower is None
    trace = reasoner.think(tiny.ITEMS[0], layers="all", max_thinking=20, max_answer=2)
    oracle.assert_exact(text, trace)
    ours, theirs = (read_lens(model, [9, 3]).logits(trace.residuals(2)) for model in (reasoner.model, text))
    torch.testing.assert_close(ours, theirs)
