"""Thinking effects that Kou and others (2026) report for Yes/No inference, in points, with any 95% intervals."""

import re

from secondthoughts.experiments.display.phrases import Numbers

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


def paper_rows() -> list[Numbers]:
    return [
        {
            "name": name,
            "parameters": 1e9 * float(re.findall(r"([\d.]+)B", name)[0]),
            "effects": {
                family: dict(zip(("value", "low", "high"), (*numbers, None, None), strict=False))
                for family, numbers in zip(FAMILIES, effects, strict=False)
            },
        }
        for name, effects in EFFECTS.items()
    ]
