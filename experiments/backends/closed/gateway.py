"""LiteLLM, loaded so that it contacts nobody and changes no request in silence."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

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


@dataclass(frozen=True)
class Listing:
    """A model as LiteLLM knows it."""

    provider: str
    model: str
    facts: Mapping[str, Any]
    """Its entry in LiteLLM's table of prices and abilities. Empty if it has none."""

    @classmethod
    def of(cls, name: str) -> Self:
        provider, _, model = name.removeprefix(CLOSED).partition("/")
        if not model:
            raise UserError(f"A closed model is named {CLOSED}PROVIDER/MODEL, as in {CLOSED}openai/gpt-5, not {name}.")
        if provider not in (known := [getattr(one, "value", one) for one in litellm().provider_list]):
            raise UserError(f"LiteLLM has no provider {provider!r} ({did_you_mean(provider, known)}).")
        table = litellm().model_cost
        bare = table.get(model, {})
        own = bare if bare.get("litellm_provider", "").startswith(provider) else {}
        return cls(provider, model, table.get(f"{provider}/{model}", own))

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    def would_send(self, settings: Mapping[str, Any]) -> Any:
        """These settings in the provider's words, or None if LiteLLM refuses them."""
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
        """Only API keys count: a cloud's credentials can come from files that LiteLLM does not look at here."""
        return [key for key in litellm().validate_environment(self.name)["missing_keys"] if key.endswith("_API_KEY")]
