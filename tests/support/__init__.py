"""Tiny models, planted signals and oracles that the tests share."""
