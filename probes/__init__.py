"""Linear probes on stored residuals, their baselines, changes of reading, and readouts. Needs no torch."""

from secondthoughts.probes.changes import Course, follow
from secondthoughts.probes.probe import Probe, ProbeFit
from secondthoughts.probes.readout import Readout, ReadoutFit
from secondthoughts.probes.splits import TooFewTraces

__all__ = ["Course", "Probe", "ProbeFit", "Readout", "ReadoutFit", "TooFewTraces", "follow"]
