"""Thinking effects that Kou and others (2026) report for Yes/No inference, in points, with any 95% intervals."""

import re
from collections.abc import Container
from math import nan

from secondthoughts.experiments.report.comparison.result import PublishedEffect, PublishedModel

FAMILIES = ("some", "or", "modal", "scale", "ludwig")
EFFECTS: dict[str, tuple[tuple[float, ...], ...]] = {
    "Qwen3-1.7B": ((-10.3,), (-47.5,), (-33.3,), (-25.4,), (17.2,)),
    "Qwen3-4B": ((-37.2, -55.1, -17.9), (-61.6, -74.7, -47.5), (-32.3,), (-7.7,), (-0.4,)),
    "Qwen3-8B": ((-28.2, -41.0, -16.7), (-36.4, -49.5, -24.2), (-12.5,), (5.5,), (6.5,)),
    "Qwen3-14B": ((-21.8, -37.2, -9.0), (-13.1, -21.2, -6.1), (4.2,), (6.8,), (1.4,)),
    "Qwen3-30B-A3B": ((-28.2, -39.7, -17.9), (-39.4, -51.5, -26.3), (-19.8,), (0.7,), (9.5,)),
    "Qwen3-32B": ((-55.6,), (-52.7,)),  # on the paper's larger held-out sets
}
NOTES = {
    "SmolLM3-3B": "The paper reports no significant change for SmolLM3 on some or or, and gives no figure.",
    "gpt-5": "The paper reports a fall of 15.2 points for GPT-5 on logical words.",
    "claude-sonnet-4-6": "The paper reports +19.2 points for Claude Sonnet 4.6, and -13.0 on flipped questions.",
    "deepseek-v4-pro": "The paper reports a rise of 8.9 points for DeepSeek-V4-Pro on some.",
}


def published(without: Container[str]) -> list[PublishedModel]:
    """Returns the paper's models with their effects, leaving out some families."""
    return [
        PublishedModel(
            name=name,
            parameters=1e9 * float(re.findall(r"([\d.]+)B", name)[0]),
            effects={
                family: _effect(*numbers)
                for family, numbers in zip(FAMILIES, row, strict=False)
                if family not in without
            },
        )
        for name, row in EFFECTS.items()
    ]


def _effect(value: float, low: float = nan, high: float = nan) -> PublishedEffect:
    return PublishedEffect(value=value, low=low, high=high)
