"""The stages after tracing. Each reads a run folder and adds to it, and none needs the model."""

from secondthoughts.experiments.stages.locate.compute import locate
from secondthoughts.experiments.stages.probe.compute import probe
from secondthoughts.experiments.stages.readout.compute import readout
from secondthoughts.experiments.stages.tables import write_tables

__all__ = ["locate", "probe", "readout", "write_tables"]
