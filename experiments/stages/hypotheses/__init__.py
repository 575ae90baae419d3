"""The study's statistics and hypotheses, from the answers of one run or of many."""

from secondthoughts.experiments.stages.hypotheses.answers import Answers
from secondthoughts.experiments.stages.hypotheses.compute import analyse

__all__ = ["Answers", "analyse"]
