"""The stages after tracing, a folder each. A stage reads a run, and adds a typed result, tables and figures.

Importing them needs no torch. A stage's part that needs the model is imported by its command alone.
"""

from secondthoughts.experiments.stages.curves.section import CURVES
from secondthoughts.experiments.stages.effects.section import EFFECTS
from secondthoughts.experiments.stages.hypotheses.section import HYPOTHESES
from secondthoughts.experiments.stages.label.compute import label
from secondthoughts.experiments.stages.label.section import LABEL
from secondthoughts.experiments.stages.locate.compute import locate
from secondthoughts.experiments.stages.locate.section import LOCATE
from secondthoughts.experiments.stages.probe.compute import probe
from secondthoughts.experiments.stages.probe.section import PROBE
from secondthoughts.experiments.stages.reading.compute import probe_reading
from secondthoughts.experiments.stages.reading.section import READING
from secondthoughts.experiments.stages.readout.compute import readout
from secondthoughts.experiments.stages.readout.section import READOUT
from secondthoughts.experiments.stages.resample.compute import resample
from secondthoughts.experiments.stages.resample.section import RESAMPLE
from secondthoughts.experiments.stages.ruler.section import RULER
from secondthoughts.experiments.stages.stage import Stage
from secondthoughts.experiments.stages.switches.section import SWITCHES
from secondthoughts.experiments.stages.targets.compute import probe_target
from secondthoughts.experiments.stages.targets.rows import residual_rows
from secondthoughts.experiments.stages.targets.section import TARGETS

STAGES: tuple[Stage, ...] = (
    *(EFFECTS, SWITCHES, CURVES, RULER, LABEL, HYPOTHESES),
    *(PROBE, READING, TARGETS, LOCATE, RESAMPLE, READOUT),
)
"""The one list of stages, in the order in which they are run and reported."""

__all__ = [
    "STAGES",
    "label",
    "locate",
    "probe",
    "probe_reading",
    "probe_target",
    "readout",
    "resample",
    "residual_rows",
]
