"""Random-weight models of many architectures, with a byte-level tokenizer."""

from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from secondthoughts.activations import Item

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
WORDS = ("<think>", "</think>", "\n\n", "Answer:", " Yes", " No")
WINDOW = 24

_MOE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
PACKED = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "qwen3_moe": _MOE,
    "qwen2_moe": _MOE | _ALTERNATING | {"use_sliding_window": True, "shared_expert_intermediate_size": 16},
    "smollm3": {"no_rope_layer_interval": 2},
    "olmo3": _ALTERNATING,
    "gpt_oss": _ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "phi3": {},
    "granite": {"logits_scaling": 2.0, "attention_multiplier": 0.2, "residual_multiplier": 0.7},
    "mistral": {"sliding_window": WINDOW},
    "gemma2": _ALTERNATING
    | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 5.0, "query_pre_attn_scalar": 8},
    "gemma3_text": _ALTERNATING | {"final_logit_softcapping": 5.0},
    "gemma4_text": {
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "global_head_dim": 16,
        "num_kv_shared_layers": 1,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 300,
        "pad_token_id": 0,
    },
    "gpt2": {},
}
HYBRID = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "nemotron_h": {
        "layers_block_type": ["mamba", "attention", "mlp", "mamba"],
        "num_hidden_layers": 4,
        "mamba_num_heads": 4,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 2,
        "chunk_size": 16,
    },
}
PADDED = {"lfm2": {"layer_types": ["conv", "full_attention", "conv"]}}

ITEMS = [
    Item("Some cats purr. Do all?", ["Yes", "No"], pragmatic="No", literal="Yes", id="short"),
    Item("Tea or coffee? " * 9 + "Both?", ["Yes", "No"], pragmatic="No", literal="Yes", id="over-a-page"),
    Item("Which city?", ["New York", "New Delhi", "Rome"], correct="Rome", id="long-options"),
]


def tokenizer(template=TEMPLATE, words=WORDS, special=("<|user|>", "<|assistant|>", "<|system|>")):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    wrapped = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<|begin|>", eos_token="<|end|>")
    wrapped.add_tokens(list(special), special_tokens=True)
    wrapped.add_tokens(list(words))
    wrapped.chat_template = template
    return wrapped


def model(architecture="llama", **overrides):
    """Its attention is transformers' eager one, which honours sinks and soft caps, so that it can be the oracle."""
    tokens = tokenizer()
    sizes = {
        "vocab_size": len(tokens),
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 1024,
        "initializer_range": 0.15,
        "bos_token_id": tokens.bos_token_id,
        "eos_token_id": tokens.eos_token_id,
        "pad_token_id": None,
    }
    if architecture == "gpt2":
        del sizes["num_key_value_heads"], sizes["head_dim"]
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **sizes | (PACKED | HYBRID | PADDED)[architecture] | overrides)
    network = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for module in network.modules():
        if hasattr(module, "time_step_limit"):  # transformers applies Mamba's to prompts, and not to single tokens
            module.time_step_limit, config.time_step_min = (0.0, float("inf")), 1e-30
    return network


def box_filler(architecture="llama"):
    """Its likeliest token is a digit or a closing brace, and it never ends its thinking."""
    network, ids = model(architecture, tie_word_embeddings=False), tokenizer().encode
    scales = torch.full((network.lm_head.out_features, 1), 0.1)
    scales[ids("123456789")], scales[ids("<|end|></think>")] = 1, 0
    scales[ids("}")] = -1.5 if architecture == "lfm2" else 1.5  # whichever sign makes it close a box
    network.lm_head.weight.data *= scales
    return network


def save(folder, network, tokens=None):
    network.save_pretrained(folder)
    (tokens or tokenizer()).save_pretrained(folder)
    return folder


def limit_engine(monkeypatch, reasoner, **limits):
    """Overrides some of the `EngineSettings` that the reasoner gives its engine."""
    run = reasoner.engine.run
    monkeypatch.setattr(reasoner.engine, "run", lambda tasks, settings: run(tasks, replace(settings, **limits)))


def slow_but(values, *quick):
    """Parameters of a test, of which all but the `quick` ones are marked as slow."""
    assert all(value in values for value in quick)
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]
