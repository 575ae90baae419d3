"""Intervals, tests and the one definition of an effect."""
