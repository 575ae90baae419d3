"""Loading weights, in the form that the hardware multiplies fastest."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.utils.logging import set_tqdm_hook

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line
from secondthoughts.interp import allocator, panels
from secondthoughts.interp.checkpoint import Checkpoint, repository_of, source_of
from secondthoughts.interp.hardware import Hardware
from secondthoughts.interp.linears import BlockedLinear, Form, Int8Linear, WidenedLinear, fastest_form

LARGE = 2**18
"""Smaller matrices gain nothing from another form."""
COPYING = (BlockedLinear, WidenedLinear)
"""The forms that also serve a matrix with two uses."""


def form_of(checkpoint: Checkpoint, hardware: Hardware) -> Form | None:
    if checkpoint.quantised_bits:
        if hardware.int8:
            raise UserError(f"{checkpoint.name} is quantised already. Leave out --dtype int8.")
        return None
    narrow = checkpoint.config.get_text_config().dtype == torch.bfloat16
    widens = narrow and hardware.device.type == "cpu" and hardware.dtype == torch.float32
    return fastest_form(hardware) or (WidenedLinear if widens else None)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """Embeddings and the output matrix are counted in the type of the arithmetic, which they mostly keep."""
    outer, form, size = checkpoint.outer_parameters, form_of(checkpoint, hardware), hardware.dtype.itemsize
    bits = checkpoint.quantised_bits or (8 if form is Int8Linear else 16 if form is WidenedLinear else 8 * size)
    copied = outer if form in COPYING and checkpoint.config.get_text_config().tie_word_embeddings else 0
    return size * outer + 2 * copied + bits * (checkpoint.parameters - outer) // 8


def load_model(checkpoint: Checkpoint, hardware: Hardware) -> Any:
    form = form_of(checkpoint, hardware)
    narrow = form and checkpoint.config.get_text_config().dtype == torch.bfloat16
    placement: dict[str, Any] = {"device_map": hardware.device}
    if hardware.others:
        placement = {"device_map": "balanced", "max_memory": {d.index: hardware.free_on(d) for d in hardware.devices}}
    source = source_of(checkpoint.name, checkpoint.folder)
    # Its bar for loading weights would fill a log. Downloads keep theirs.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            dtype=torch.bfloat16 if narrow else hardware.dtype,
            output_loading_info=True,
            **source | placement,
        )
    # A config may not match its weights, and a quantised checkpoint may need a library of its own.
    except (OSError, SafetensorError, RuntimeError, ImportError) as error:
        place = repository_of(checkpoint.name)
        advice = (
            f" A download that broke off is taken up by the same command. `hf download {place} --force-download` "
            "replaces a damaged one."
        ) * (isinstance(error, OSError | SafetensorError) and not Path(place).is_dir())
        raise UserError(f"The weights of {checkpoint.name} cannot be read ({first_line(error)}).{advice}") from error
    finally:
        set_tqdm_hook(hook)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    model.requires_grad_(False)
    if hardware.device.type == "cpu":
        allocator.keep_freed_memory()
    if form:
        _replace_linears(model, form)
    return model.float() if narrow and hardware.dtype == torch.float32 else model


def _replace_linears(model: Any, form: Form) -> None:
    """One at a time, so that no second copy is held.

    A matrix with two uses, such as a tied embedding, stays. It gets a copy, which is faster and not smaller.
    """
    uses = Counter(parameter.data_ptr() for _, parameter in model.named_parameters(remove_duplicate=False))
    exact = model.get_output_embeddings() if form is Int8Linear else None  # log-odds are differences of its outputs
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear and module is not exact]:
        linear = model.get_submodule(name)
        weight, alone = linear.weight, uses[linear.weight.data_ptr()] == 1
        fits = form is Int8Linear or weight.dtype == torch.bfloat16
        fits &= form is not WidenedLinear or panels.fits(weight)
        if fits and weight.numel() >= LARGE and (alone or form in COPYING):
            model.set_submodule(name, form(linear))
            if alone:
                allocator.let_go(weight)
