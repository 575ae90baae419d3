"""Tiny models, planted signals and oracles that the tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
