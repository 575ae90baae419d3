"""One offline page with a run's findings, figures and traces. It needs no model."""

from secondthoughts.experiments.report.comparison.compute import compare
from secondthoughts.experiments.report.document import Summary, report, write_tables
from secondthoughts.experiments.report.layer_map import layer_map
from secondthoughts.experiments.report.viewer.notebook import View, view

__all__ = ["Summary", "View", "compare", "layer_map", "report", "view", "write_tables"]
