"""One offline page with a run's findings, figures and traces. It needs no model."""

from secondthoughts.experiments.report.comparison import compare
from secondthoughts.experiments.report.document import report
from secondthoughts.experiments.report.findings import findings
from secondthoughts.experiments.report.viewer import View, view

__all__ = ["View", "compare", "findings", "report", "view"]
