"""A study's settings, and the plan and forecast that follow from them."""

from secondthoughts.experiments.study.settings import Study

__all__ = ["Study"]
