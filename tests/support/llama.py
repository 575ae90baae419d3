"""A real llama.cpp server on loopback, for a tiny Llama that is written to GGUF in float32."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import gguf
import httpx
import pytest
from einops import rearrange


def write_gguf(path, model, tokenizer):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    added, kind = tokenizer.added_tokens_decoder, gguf.TokenType
    kinds = {id_: kind.CONTROL if token.special else kind.USER_DEFINED for id_, token in added.items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([kinds.get(id_, kind.NORMAL) for id_ in range(len(tokenizer))])
    writer.add_token_merges(["ÿ þ"])  # it insists on one, and these two bytes are in no text
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # its rotary embedding pairs neighbours, and transformers' halves
            weight = rearrange(weight, "(head two i) d -> (head i two) d", two=2, i=config.head_dim // 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(folder, model, tokenizer):
    """Yields the server's address."""
    if not (program := os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")):
        pytest.skip("llama.cpp's llama-server is not on PATH, and LLAMA_SERVER does not name it")
    write_gguf(folder / "model.gguf", model, tokenizer)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --poll 0 --parallel 2 --ctx-size 1024 --n-gpu-layers 0"
    # By default keys and values are kept in float16, which would hide a small mistake of ours.
    exact = "--cache-type-k f32 --cache-type-v f32 --flash-attn off"
    command = [program, "--model", folder / "model.gguf", *options.split(), *exact.split()]
    address, log = f"http://127.0.0.1:{port}", folder / "server.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not _is_ready(address):
                assert process.poll() is None, log.read_text(errors="replace")
                time.sleep(0.1)
            yield address
        finally:
            process.kill()


def _is_ready(address):
    try:
        return httpx.get(f"{address}/health").is_success
    except httpx.TransportError:
        return False
