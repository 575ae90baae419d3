"""What a dose is for a closed model, and which doses it has.

Given a dose that a model lacks, LiteLLM often sends the nearest that it has: a budget becomes an effort level, and no
thinking becomes a little. So a dose counts only if its own value is still there after LiteLLM's translation.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from secondthoughts.activations import Dose, Sampling
from secondthoughts.activations.doses import NATURAL, OFF
from secondthoughts.experiments.backends.closed.gateway import ApiModel

BUDGETS = {
    r"claude": range(1024, 2**31),
    r"gemini-2\.5-pro": range(128, 32769),
    r"gemini-2\.5-flash-lite": range(512, 24577),
    r"gemini-2\.5-flash": range(1, 24577),
}
"""The budgets that providers take, which LiteLLM does not check. The first match holds."""
EFFORT_BUDGETS = {"low": 1024, "medium": 2048, "high": 4096}
"""For a model that has budgets and no levels. They are LiteLLM's."""
USUAL_EFFORTS = ("low", "medium", "high")
DEEPSEEK_EFFORTS = ("low", "high", "max")
"""It takes the other names too, and runs them as one of these."""
LEVELS = ("minimal", *USUAL_EFFORTS, "xhigh", "max")


class Dosing:
    """The doses that a closed model takes, and the request settings for each."""

    def __init__(self, api_model: ApiModel, sampling: Sampling, efforts: list[str] | None) -> None:
        """`efforts` are the user's, and `none` among them says that the thinking can be switched off."""
        self.api_model, self.sampling = api_model, sampling
        self._given = [effort.strip().lower() for effort in efforts or ()]
        self._reasons = bool(api_model.facts.get("supports_reasoning"))
        self._is_claude = "claude" in api_model.model
        self._budgets = next((taken for name, taken in BUDGETS.items() if re.search(name, api_model.model)), range(0))
        self._has_levels = not self._budgets or bool(api_model.facts.get("supports_adaptive_thinking"))

    @property
    def most_tokens(self) -> int:
        """A provider has one limit for thinking and answer. It is the same at every dose, so as to favour none."""
        return self.most_tokens_with(self.sampling.max_answer)

    def most_tokens_with(self, max_answer: int) -> int:
        wanted = self.sampling.max_thinking + max_answer
        return min(wanted, self.api_model.facts.get("max_output_tokens") or wanted)

    @cached_property
    def sampled(self) -> dict[str, float]:
        """The study's sampling, if the model takes it at every dose. Most that think refuse it or ignore it."""
        settings = {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        takes = not (self._reasons or self._is_claude) or "gemini-2.5" in self.api_model.model
        return settings if takes and {*settings.values()} <= {*_values(self.api_model.would_send(settings))} else {}

    def settings(self, dose: Dose) -> dict[str, Any]:
        """Returns the keywords for LiteLLM's `completion`."""
        return {"max_tokens": self.most_tokens} | self.sampled | self._thinking(dose)

    def _thinking(self, dose: Dose) -> dict[str, Any]:
        if dose == "natural" or (dose == "off" and self._never_thinks):
            return {}
        if dose == "off":
            return {"thinking": {"type": "disabled"}} if self._is_claude else {"reasoning_effort": "none"}
        if budget := self.budget(dose):
            return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        return {"reasoning_effort": str(dose)}

    def budget(self, dose: Dose) -> int | None:
        """Returns the thinking tokens that the dose allows, if it is sent as a number of them."""
        return self._effort_budgets.get(dose, dose.budget)

    @cached_property
    def _effort_budgets(self) -> dict[str, int]:
        if self._has_levels:
            return {}
        return EFFORT_BUDGETS if self.has_off else {"minimal": self._budgets.start} | EFFORT_BUDGETS

    @property
    def _never_thinks(self) -> bool:
        return bool(self.api_model.facts) and not (self._reasons or self._given)

    @property
    def thinks_by_default(self) -> bool:
        facts = self.api_model.facts
        if self._is_claude:
            return bool(facts.get("thinking_always_on") or facts.get("thinking_on_by_default"))
        default_off = facts.get("default_reasoning_effort") == "none" or "gemini-2.5-flash-lite" in self.api_model.model
        return not (self._never_thinks or default_off)

    @cached_property
    def has_off(self) -> bool:
        if self._never_thinks:
            return True
        if self.api_model.facts.get("thinking_always_on"):
            return False
        has_switch = self._reasons and (bool(self._budgets) or self.api_model.provider == "deepseek")
        listed = self.api_model.facts.get("supports_none_reasoning_effort", has_switch)
        return bool(listed or "none" in (*self._given, *self._declared)) and self._survives(OFF)

    @property
    def _declared(self) -> list[str]:
        return self.api_model.facts.get("reasoning_effort_levels") or []

    @cached_property
    def _levels(self) -> list[str]:
        if not self._has_levels:
            return list(self._effort_budgets)
        if self.api_model.provider == "deepseek" and self._reasons:
            return list(DEEPSEEK_EFFORTS)
        facts = self.api_model.facts
        usual = self._declared or (USUAL_EFFORTS if self._reasons else ())
        return [level for level in LEVELS if facts.get(f"supports_{level}_reasoning_effort", level in usual)]

    @property
    def efforts(self) -> list[Dose]:
        """The effort levels, from the lowest. Some may not fit the study's cap on thinking."""
        given = [effort for effort in self._given if effort not in ("none", "off")]
        return list(map(Dose, given or self._levels))

    @cached_property
    def baseline(self) -> Dose:
        return OFF if self.has_off else next((effort for effort in self.efforts if not self.why_not(effort)), NATURAL)

    def why_not(self, dose: Dose) -> str:
        """Returns why the dose cannot be given just as it is, or "" if it can."""
        if dose == "natural":
            return ""
        if dose == "off":
            return "" if self.has_off else "the model is not known to have a switch for its thinking"
        if dose == "empty":
            return "an API does not let the thinking be written for the model"
        if (budget := self.budget(dose)) is not None:
            return self._why_not_budget(budget)
        # The user knows better than a table that may be out of date, but not better than the rules above.
        open_ended = self._has_levels and self.api_model.provider != "deepseek"
        if dose not in self._levels and not (open_ended and dose in self._given):
            known = f"has the levels {', '.join(self._levels)}" if self._levels else "has no known levels"
            return f"the model {known}, and --efforts names others" if open_ended else f"the model {known}"
        return "" if self._survives(dose) else "LiteLLM would not send this level as it is"

    def _why_not_budget(self, budget: int) -> str:
        if not (self._budgets and budget and self._survives(Dose(budget))):
            return "the model takes no token budget"
        if budget < self._budgets.start:
            return f"the model's smallest budget is {self._budgets.start} tokens"
        if budget not in self._budgets:
            return f"the model's largest budget is {self._budgets[-1]} tokens"
        if budget > self.sampling.max_thinking or budget >= self.most_tokens:
            return f"a budget of {budget} tokens does not fit within --max-thinking {self.sampling.max_thinking}"
        return ""

    def _survives(self, dose: Dose) -> bool:
        return self.is_in(dose, self.api_model.would_send(self._thinking(dose)))

    def is_in(self, dose: Dose, request: object) -> bool:
        """Returns whether a request, in any provider's words, has the dose's own value."""
        values = {"none", "disabled", 0} if dose == "off" else {self.budget(dose) or dose}
        return not self._thinking(dose) or not values.isdisjoint(_values(request))


def _values(setting: object) -> Iterator[str | float]:
    if isinstance(setting, dict):
        for inner in setting.values():
            yield from _values(inner)
    elif isinstance(setting, str | int | float) and not isinstance(setting, bool):  # False would pass for a budget of 0
        yield setting
