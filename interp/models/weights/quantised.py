"""The size in memory of a checkpoint that was saved quantised. Some formats are widened on loading."""

from transformers.quantizers import AutoHfQuantizer
from transformers.utils import is_kernels_available

from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.hardware import Hardware

NEEDS = {
    "mxfp4": "the package `kernels`, and a GPU of compute capability 7.5 or more",
    "fp8": "the package `kernels`, and a GPU of compute capability 8.9 or more",
}
"""What it takes to keep these formats in memory as they were saved."""
MXFP4_BITS = 4.25


def widening(checkpoint: Checkpoint, hardware: Hardware) -> str | None:
    """Returns a sentence that says so, if the weights will take as much as if they had never been quantised."""
    if (method := checkpoint.quantisation.get("quant_method")) not in NEEDS:
        return None
    if hardware.planned_bytes is None:
        quantiser = AutoHfQuantizer.from_config(dict(checkpoint.quantisation), pre_quantized=True)
        quantiser.validate_environment(device_map={"": hardware.device})
        is_widened = quantiser.quantization_config.dequantize
    else:
        is_widened = not is_kernels_available()
    sentence = f"Its {method.upper()} weights are widened on loading. Keeping them takes {NEEDS[method]}."
    return sentence if is_widened else None


def inner_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """Returns about how much memory the weights take, without the embedding and the output matrix."""
    settings, size = checkpoint.quantisation, hardware.dtype.itemsize
    inner, experts = checkpoint.parameters - checkpoint.outer_parameters, checkpoint.expert_parameters
    if widening(checkpoint, hardware):
        return size * inner
    if settings.get("quant_method") == "mxfp4":
        return size * (inner - experts) + int(MXFP4_BITS * experts / 8)
    four = settings.get("load_in_4bit") or "4" in str(settings.get("quant_method"))
    return (settings.get("bits") or (4 if four else 8)) * inner // 8
