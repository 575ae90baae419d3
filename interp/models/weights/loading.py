"""Loading weights, in the format that the hardware multiplies fastest."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from secondthoughts.activations import UserError
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware, gigabytes, keep_freed_memory, release_pages
from secondthoughts.interp.models.interfaces import CausalLM
from secondthoughts.interp.models.weights import panels, quantised
from secondthoughts.interp.models.weights.linears import Blocked, Int8, Upcast, WeightFormat, fastest_format
from secondthoughts.interp.models.weights.packed import PackedWeight, pack

LARGE = 2**18
"""Smaller matrices gain nothing from another format."""
COPYING = (Blocked, Upcast)
"""The formats that also serve a matrix with two uses."""
BITS: dict[WeightFormat | None, int] = {Int8: 8, Upcast: 16}


def weight_format(checkpoint: Checkpoint, hardware: Hardware) -> WeightFormat | None:
    """Returns the format in which the checkpoint's large matrices are held, or None for the plain one."""
    if checkpoint.quantisation:
        if hardware.int8:
            raise UserError(f"{checkpoint.name} is quantised already. Leave out --dtype int8.")
        return None
    narrow = checkpoint.config.get_text_config().dtype == torch.bfloat16
    upcasts = narrow and hardware.device.type == "cpu" and hardware.dtype == torch.float32
    if upcasts and (adapter := checkpoint.files.adapter):
        upcasts = adapter.is_plain_lora  # any other would have its float32 weights rounded to the base's bfloat16
    return fastest_format(hardware) or (Upcast if upcasts else None)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """Returns the memory that the weights take. Embeddings and output matrix count in the type of the arithmetic."""
    outer, form, size = checkpoint.outer_parameters, weight_format(checkpoint, hardware), hardware.dtype.itemsize
    if checkpoint.quantisation:
        return size * outer + quantised.inner_bytes(checkpoint, hardware)
    copied = outer if form in COPYING and checkpoint.config.get_text_config().tie_word_embeddings else 0
    return size * outer + 2 * copied + BITS.get(form, 8 * size) * (checkpoint.parameters - outer) // 8


def load_model(checkpoint: Checkpoint, hardware: Hardware) -> CausalLM:
    form = weight_format(checkpoint, hardware)
    narrow = form and checkpoint.config.get_text_config().dtype == torch.bfloat16
    placement: dict[str, Any] = {"device_map": hardware.device}
    if hardware.others:
        placement = {"device_map": "balanced", "max_memory": {d.index: hardware.free_on(d) for d in hardware.devices}}
    model = checkpoint.files.load(dtype=torch.bfloat16 if narrow else hardware.dtype, **placement)
    if checkpoint.files.adapter and (rows := model.config.get_text_config().vocab_size) < checkpoint.shape.vocab:
        raise UserError(
            f"The tokenizer of {checkpoint.name} has {checkpoint.shape.vocab - rows} token(s) that it has no "
            "embeddings for. Save the adapter with save_embedding_layers=True."
        )
    keep_freed_memory()
    if hardware.dtype == torch.float32:
        for module in model.modules():
            # On some processors bitsandbytes would multiply in bfloat16, whatever type was asked for.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                vars(module)["support_avx512bf16_for_cpu"] = False
    if form:
        _pack_linears(model, form, hardware.dtype)
    if narrow and hardware.dtype == torch.float32:
        for tensor in (*model.parameters(), *model.buffers()):  # `model.float()` would unpack the weights
            if tensor.dtype == torch.bfloat16:
                tensor.data = tensor.data.float()
    return model


def _pack_linears(model: CausalLM, form: WeightFormat, dtype: torch.dtype) -> None:
    """Packs the large linear layers one at a time, so that no second copy is held.

    A matrix with two uses, such as a tied embedding, keeps its values. Its packing is faster and not smaller.
    """
    uses = Counter(parameter.data_ptr() for _, parameter in model.named_parameters(remove_duplicate=False))
    head = model.get_output_embeddings() if form is Int8 else None  # log-odds are differences of its outputs
    exact = set(head.modules()) if head else set()
    for name, linear in model.named_modules():
        if type(linear) is not nn.Linear or linear in exact or "lora_" in name or type(linear.weight) is PackedWeight:
            continue
        values, tied = linear.weight.detach(), uses[linear.weight.data_ptr()] > 1
        fits = form is Int8 or values.dtype == torch.bfloat16
        fits &= form is not Upcast or panels.fits(values)
        if fits and values.numel() >= LARGE and (not tied or form in COPYING):
            pack(linear.weight, form(values.to(dtype) if form is Int8 else values), tied=tied)
            if not tied:
                release_pages(values)


def memory_beside_weights(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """Returns the bytes that will be free once the model is loaded, and refuses a model that does not fit."""
    weights, free = weight_bytes(checkpoint, hardware), hardware.free_memory()
    if weights > free:
        widening = quantised.widening(checkpoint, hardware) or ""
        raise UserError(
            f"{checkpoint.name} needs {gigabytes(weights)} of memory for its weights in {hardware.dtype_name}, "
            f"and {gigabytes(free)} is free on {hardware.device}. {widening}".strip()
        )
    return free - weights
