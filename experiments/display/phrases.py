"""Numbers and estimates as sentences put them. A verdict is given only where its interval supports it."""

import math
from collections.abc import Iterable

from secondthoughts.activations import Dose
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.statistics import Effect, Estimate

SIGNIFICANT = 0.05
FEWEST_GROUPS = 5
"""With fewer, resampling understates the doubt too much for a verdict."""


def number(value: float | None, style: str = ".0f") -> str:
    if value is None or math.isnan(value):
        return "n/a"
    text = format(value, style)
    return text.lstrip("+-") if float(text) == 0 else text.replace("-", "\N{MINUS SIGN}")


def decimal(estimate: Estimate | None, style: str = ".2f", unit: str = "") -> str:
    """Returns the value with its interval, as in `0.88 [0.85, 0.90]`."""
    if not estimate:
        return "n/a"
    value, low, high = (number(part, style) for part in (estimate.value, estimate.low, estimate.high))
    has_interval = not (math.isnan(estimate.low) and math.isnan(estimate.high))
    if math.isnan(estimate.value):  # too many answers are missing
        return f"{low} to {high}{unit}" if has_interval else "n/a"
    # An interval of no width says that every group agreed, and not that there is no doubt.
    return f"{value}{unit} [{low}, {high}]" if has_interval and estimate.low != estimate.high else f"{value}{unit}"


def percent(estimate: Estimate | None) -> str:
    return decimal(estimate, ".0f", "%")


def points(estimate: Estimate | None, unit: str = " points", *, noted: bool = True) -> str:
    """Returns a signed change. If it is `noted`, an effect says how many traces it leaves out."""
    text, note = decimal(estimate, "+.0f", unit), left_out(estimate)
    return f"{text} ({note})" if note and noted else text


def left_out(*estimates: Estimate | None) -> str:
    """Says how many traces these effects leave out in all. It is empty where every trace has an answer."""
    effects = [estimate for estimate in estimates if isinstance(estimate, Effect)]
    missing, traces = sum(effect.left_out for effect in effects), sum(effect.traces for effect in effects)
    return f"{missing} of {count(traces, 'trace')} left out" if missing else ""


def direction(estimate: Estimate | None) -> int:
    """Returns 1 or -1 if the interval lies on one side of 0 and any test agrees, and else 0."""
    if not estimate or _is_too_thin(estimate) or (estimate.p or 0) >= SIGNIFICANT:
        return 0
    return int(estimate.low > 0) - int(estimate.high < 0)


def plainness(estimate: Estimate) -> tuple[bool, float]:
    """Returns a key by which a clear change is greater than any other, and then a larger one."""
    return bool(direction(estimate)), 0 if math.isnan(estimate.value) else abs(estimate.value)


def _is_too_thin(estimate: Estimate) -> bool:
    return math.isnan(estimate.low) or estimate.groups < FEWEST_GROUPS


def verdict(estimate: Estimate, up: str = "a rise", down: str = "a fall") -> str:
    """Returns the name of a clear change, or says why there is none."""
    if sign := direction(estimate):
        return up if sign > 0 else down
    if _is_too_thin(estimate):
        return "too few groups for a verdict"
    if isinstance(estimate, Effect) and estimate.widened:
        return "too many traces left out for a verdict"
    return "no clear change" if estimate.low <= 0 <= estimate.high else "too few changes for a verdict"


def standing(lead: Estimate | None) -> str:
    """Returns where a method stands against a rival, as the end of a sentence."""
    return {1: "is ahead of it", -1: "loses to it", 0: "cannot be told from it"}[direction(lead)]


def p_value(p: float | None) -> str:
    if p is None:
        return "n/a"
    return "< 0.001" if p < 0.001 else format(p, ".3f" if p < 0.1 else ".2f")


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}" if amount == 1 else f"{amount} {noun}s"


def listed(parts: Iterable[str]) -> str:
    """Returns the parts as `a, b and c`."""
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def cell_name(family: str, form: str = "", condition: str = PLAIN) -> str:
    """Returns a family with its format and any condition but the plain one, as in `some (flipped, load)`."""
    details = ", ".join(detail for detail in (form, "" if condition == PLAIN else condition) if detail)
    return f"{family} ({details})" if details else family


def course_name(kind: str) -> str:
    """Returns a `Course.kind` as it is shown, as in `held then abandoned`. The stored value says `cancelled`."""
    return kind.replace("-", " ").replace("cancelled", "abandoned")


def dose_name(name: str) -> str:
    dose = Dose(name)
    if dose.is_readout:
        return f"the readout {dose}"
    if dose.budget is not None:
        return f"a budget of {dose} tokens"
    names = {"off": "thinking off", "empty": "an empty thinking block", "natural": "natural thinking"}
    return names.get(dose, f"{dose} effort")
