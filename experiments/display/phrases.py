"""Numbers as the report writes them. An estimate is a dictionary with `value`, `low` and `high`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from secondthoughts.activations.doses import Dose

Numbers = Mapping[str, Any]
SIGNIFICANT = 0.05
MOST_SENTENCES = 12
FEWEST_GROUPS = 5
"""With fewer, resampling understates the doubt too much for a verdict."""


class Words(NamedTuple):
    """For what a trace holds, and for giving it up."""

    held: str
    verb: str
    past: str
    noun: str


def words_for(reading: str) -> Words:
    if "pragmatic" in reading:
        return Words("reading", "cancel", "cancelled", "cancellation")
    return Words("answer", "abandon", "abandoned", "reversal")


def standing(lead: Numbers) -> str:
    return {1: "is ahead of it", -1: "loses to it", 0: "cannot be told from it"}[direction(lead)]


def number(value: float | None, style: str = ".0f") -> str:
    if value is None:
        return "n/a"
    text = format(value, style)
    return text.lstrip("+-") if float(text) == 0 else text.replace("-", "\N{MINUS SIGN}")


def _with_interval(estimate: Numbers | None, style: str, unit: str) -> str:
    if not estimate or (estimate["value"] is None and estimate["low"] is None):
        return "n/a"
    value, low, high = (number(estimate[name], style) for name in ("value", "low", "high"))
    if estimate["value"] is None:  # too many answers are missing
        return f"{low} to {high}{unit}"
    # An interval of no width says that every group agreed, and not that there is no doubt.
    return f"{value}{unit}" + (f" [{low}, {high}]" if estimate["low"] != estimate["high"] else "")


def percent(estimate: Numbers | None) -> str:
    return _with_interval(estimate, ".0f", "%")


def points(estimate: Numbers | None, unit: str = " points", *, noted: bool = True) -> str:
    """An effect says how many traces it leaves out, unless the sentence around it does."""
    text, note = _with_interval(estimate, "+.0f", unit), left_out(estimate)
    return f"{text} ({note})" if note and noted else text


def left_out(estimate: Numbers | None) -> str:
    """It is empty where every trace has an answer."""
    if not estimate or not estimate.get("left_out"):
        return ""
    return f"{estimate['left_out']} of {count(estimate['traces'], 'trace')} left out"


def decimal(estimate: Numbers | None, style: str = ".2f") -> str:
    return _with_interval(estimate, style, "")


def direction(estimate: Numbers | None) -> int:
    """1 or -1 if the interval lies on one side of 0 and any test agrees, else 0."""
    if not estimate or estimate["low"] is None or estimate["groups"] < FEWEST_GROUPS:
        return 0
    if (estimate["p"] or 0) >= SIGNIFICANT:
        return 0
    return (estimate["low"] > 0) - (estimate["high"] < 0)


def verdict(estimate: Numbers, up: str = "a rise", down: str = "a fall") -> str:
    if sign := direction(estimate):
        return up if sign > 0 else down
    if estimate["low"] is None or estimate["groups"] < FEWEST_GROUPS:
        return "too few groups for a verdict"
    if estimate.get("widened"):
        return "too many traces left out for a verdict"
    return "no clear change" if estimate["low"] <= 0 <= estimate["high"] else "too few changes for a verdict"


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'s' * (amount != 1)}"


def listed(parts: Iterable[str]) -> str:
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def cell_name(row: Numbers) -> str:
    """A family, with its format and any condition but the plain one."""
    condition = row.get("condition", "plain")
    details = [detail for detail in (row.get("format"), condition != "plain" and condition) if detail]
    return row["family"] + (f" ({', '.join(details)})" if details else "")


def dose_name(dose: str) -> str:
    if Dose(dose).is_readout:
        return f"the readout {dose}"
    if dose.isdecimal():
        return f"a budget of {dose} tokens"
    return {"off": "thinking off", "empty": "an empty thinking block", "natural": "natural thinking"}.get(
        dose, f"{dose} effort"
    )


def leading(rows: Sequence[Numbers], top: str | None = None) -> list[Numbers]:
    """Of many rows, those of the plain condition and the `top` dose, without a public set's further wordings.

    A family that lacks that dose has its fullest one. Tables hold the rest.
    """
    plain = [row for row in rows if row["condition"] == "plain" and not row.get("reworded")]
    chosen = {(row["family"], row["format"]): row for row in plain}
    if top:
        chosen |= {(row["family"], row["format"]): row for row in plain if not Dose(row["dose"]).is_readout}
        chosen |= {(row["family"], row["format"]): row for row in plain if row["dose"] == top}
    return list(chosen.values()) if len(rows) > MOST_SENTENCES and plain else list(rows)


def p_value(p: float | None) -> str:
    return "n/a" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"
