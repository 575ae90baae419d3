"""LoRA and the other adapters of `peft`. They stay unmerged, since a merge into bfloat16 rounds small updates away."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError, safe_open

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import first_line
from secondthoughts.interp.models.interfaces import CausalLM

ADAPTER_CONFIG = "adapter_config.json"
UNTRACEABLE = {
    "num_virtual_tokens": "adds virtual tokens to the prompt",
    "alora_invocation_tokens": "is switched on by tokens in the prompt",
    "xlora_depth": "mixes several adapters in a forward pass of its own",
    "layer_replication": "repeats the model's layers",
}
"""Settings with which an adapter does more than change the model's own layers."""


@dataclass(frozen=True)
class Adapter:
    """An adapter as `peft` saves it."""

    WEIGHTS: ClassVar = ("adapter_model.safetensors", "adapter_model.bin")

    name: str
    config: dict[str, Any]
    weights: Path

    def __post_init__(self) -> None:
        check_traceable(self.name, self.config)

    @property
    def settings(self) -> dict[str, Any]:
        """Its config, without the place of its base model."""
        return {key: value for key, value in self.config.items() if key not in ("base_model_name_or_path", "revision")}

    @property
    def is_plain_lora(self) -> bool:
        """Whether it only adds pairs of matrices, and neither replaces nor recomputes a weight of its base."""
        keeps_base = self.config.get("init_lora_weights") in (True, False, "gaussian")
        if not keeps_base or self.weights.suffix != ".safetensors":
            return False
        try:
            with safe_open(self.weights, "pt") as saved:
                return all(key.endswith((".lora_A.weight", ".lora_B.weight")) for key in list(saved.keys()))
        except SafetensorError as error:
            raise UserError(f"The adapter {self.name} is damaged: {first_line(error)}") from error

    def apply(self, model: CausalLM) -> CausalLM:
        """Puts the adapter's layers into a `transformers` model. Every saved weight has to find its place."""
        import peft  # it takes seconds

        folder, settings = str(self.weights.parent), {"torch_device": "cpu", "strict_adapter_check": "ignore"}
        try:
            _fit_vocabulary(model, peft.load_peft_weights(folder, device="cpu"))
            adapted = peft.PeftModel.from_pretrained(model, folder, **settings)
            # peft's own check refuses the copies that it saves of whole modules, and only this call gives a report.
            report = adapted.load_adapter(folder, adapted.active_adapter, **settings)
        except (OSError, SafetensorError, UnpicklingError, RuntimeError, ValueError, KeyError, TypeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"The adapter {self.name} is damaged, or does not fit its base model: {cause}") from error
        unplaced = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
        for keys, problem in ((unplaced, "have no place in it"), (report.missing_keys, "are missing")):
            if keys:
                raise UserError(
                    f"The adapter {self.name} does not fit its base model: {len(keys)} weight(s) {problem}, "
                    f"such as {keys[0]}."
                )
        return adapted.get_base_model()


def check_traceable(name: str, config: Mapping[str, Any]) -> None:
    """Refuses an adapter that does more than change the model's own layers."""
    for setting, effect in UNTRACEABLE.items():
        if config.get(setting):
            raise UserError(f"The adapter {name} {effect} ({setting}), so it cannot be traced. A plain LoRA can.")


def _fit_vocabulary(model: CausalLM, saved: Mapping[str, torch.Tensor]) -> None:
    """Resizes the embeddings for an adapter that was trained with added tokens."""
    embedding = model.get_input_embeddings()
    place = next(name for name, module in model.named_modules() if module is embedding)
    for key, tensor in saved.items():
        is_whole_embedding = f".{place}." in key and key.endswith(".weight") and "lora_" not in key
        if is_whole_embedding and len(tensor) != embedding.num_embeddings:
            model.resize_token_embeddings(len(tensor), mean_resizing=False)
            return
