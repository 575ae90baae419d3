"""Typed results, intervals, tests and the one definition of an effect."""

from secondthoughts.experiments.statistics.intervals import change, gap, holm, mean, pearson, share, share_band
from secondthoughts.experiments.statistics.results import Array, Band, Effect, Estimate, Number, Result, Skipped

__all__ = [
    "Array",
    "Band",
    "Effect",
    "Estimate",
    "Number",
    "Result",
    "Skipped",
    "change",
    "gap",
    "holm",
    "mean",
    "pearson",
    "share",
    "share_band",
]
