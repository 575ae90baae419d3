"""Linear probes on stored residuals, their baselines, turns, answer changes, and readouts. Needs no torch."""

from secondthoughts.probes.changes import Course, follow, follow_track
from secondthoughts.probes.features import Feature
from secondthoughts.probes.fitting.estimators import LogisticProbe, MeanDifferenceProbe, RidgeProbe
from secondthoughts.probes.fitting.probe import ProbeFit
from secondthoughts.probes.probe import Probe, ReadingProbe
from secondthoughts.probes.readout.fit import ReadoutFit, fit_readout
from secondthoughts.probes.readout.promise import Promise
from secondthoughts.probes.readout.rule import Readout
from secondthoughts.probes.splits import TooFewTraces
from secondthoughts.probes.statements import Reading

__all__ = [
    "Course",
    "Feature",
    "LogisticProbe",
    "MeanDifferenceProbe",
    "Probe",
    "ProbeFit",
    "Promise",
    "Reading",
    "ReadingProbe",
    "Readout",
    "ReadoutFit",
    "RidgeProbe",
    "TooFewTraces",
    "fit_readout",
    "follow",
    "follow_track",
]
