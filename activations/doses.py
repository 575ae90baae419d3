"""What a dose's name says of how much a model may think."""

from functools import cache

WITHOUT_THINKING = ("off", "empty")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def budget_of(dose: str) -> int | None:
    return int(dose) if dose.isdecimal() else None


def most_thinking(dose: str, cap: int) -> int:
    return 0 if dose in WITHOUT_THINKING else min(budget_of(dose) or cap, cap)


def sequence_of(dose: str) -> str:
    """The dose whose tokens this one begins with: a budget is a start of the natural trace."""
    return "natural" if dose.isdecimal() else dose


def is_readout(dose: str) -> bool:
    """Whether a readout watched it. Its tokens are a start of the natural trace, or all of it."""
    return dose.startswith(("entertained-", "settled-"))


@cache
def dose_order(dose: str) -> tuple[int, int]:
    """Sorts doses from the least thinking to the most."""
    if dose.isdecimal():
        return 2, int(dose)
    if dose in EFFORTS:
        return 3, EFFORTS.index(dose)
    return {"off": 0, "empty": 1, "natural": 5}.get(dose, 4), 0
