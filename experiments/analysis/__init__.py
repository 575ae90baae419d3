"""The study's statistics and hypotheses, from the answers of one run or of many."""

from secondthoughts.experiments.analysis.answers import Answers
from secondthoughts.experiments.analysis.one_run import analyse

__all__ = ["Answers", "analyse"]
