"""LiteLLM, loaded so that it contacts nobody and changes no request in silence."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from secondthoughts.activations import UserError
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.experiments.study.settings import CLOSED

DOWNLOADS = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")
"""Unless these are set, it fetches its tables from its makers."""


@cache
def litellm() -> Any:
    for variable in DOWNLOADS:
        os.environ.setdefault(variable, "True")
    try:
        import litellm
    except ImportError as error:
        raise UserError(f'A closed model needs LiteLLM ({error}). Run `pip install ".[api]"`.') from None
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    return litellm


class ApiModel:
    """A closed model as LiteLLM knows it."""

    def __init__(self, name: str) -> None:
        self.name = name.removeprefix(CLOSED)
        self.provider, _, self.model = self.name.partition("/")
        if not self.model:
            raise UserError(f"A closed model is named {CLOSED}PROVIDER/MODEL, as in {CLOSED}openai/gpt-5, not {name}.")
        if self.provider not in (known := [getattr(entry, "value", entry) for entry in litellm().provider_list]):
            raise UserError(f"LiteLLM has no provider {self.provider!r} ({did_you_mean(self.provider, known)}).")
        unprefixed = litellm().model_cost.get(self.model, {})
        is_same = unprefixed.get("litellm_provider", "").startswith(self.provider)
        self.facts: Mapping[str, Any] = litellm().model_cost.get(self.name, unprefixed if is_same else {})
        """Its entry in LiteLLM's table of prices and abilities. Empty if it has none."""

    def would_send(self, settings: Mapping[str, Any]) -> object:
        """Returns these settings in the provider's words, or None if LiteLLM refuses them."""
        logger = logging.getLogger("LiteLLM")  # it warns of what it drops, and here that is only a question
        disabled, logger.disabled = logger.disabled, True
        try:
            return litellm().get_optional_params(
                self.model, custom_llm_provider=self.provider, drop_params=False, **settings
            )
        except litellm().BadRequestError:
            return None
        finally:
            logger.disabled = disabled

    def missing_keys(self) -> list[str]:
        """Returns the API keys that are not set. A cloud's other credentials may be in files, so they do not count."""
        return [key for key in litellm().validate_environment(self.name)["missing_keys"] if key.endswith("_API_KEY")]
