"""A study's settings, and the design, plan and forecast that follow from them. The last two need torch."""

from secondthoughts.experiments.study.conditions import CONDITIONS
from secondthoughts.experiments.study.design import Design, ThinkingModes, design_study
from secondthoughts.experiments.study.settings import Machine, ModelOptions, Study

__all__ = ["CONDITIONS", "Design", "Machine", "ModelOptions", "Study", "ThinkingModes", "design_study"]
