"""Items, traces and the run on disk. Needs no torch, so a run made on a cluster opens on a laptop."""

from secondthoughts.activations.condition import Condition
from secondthoughts.activations.doses import Dose
from secondthoughts.activations.errors import UserError
from secondthoughts.activations.intervention import Arm, Intervention
from secondthoughts.activations.item import Item
from secondthoughts.activations.lens import Lens
from secondthoughts.activations.settings import ModelInfo, Recording, Sampling
from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.storage.run import Run
from secondthoughts.activations.storage.writer import RunWriter
from secondthoughts.activations.trace import Trace

__all__ = [
    "Arm",
    "Condition",
    "Dose",
    "Intervention",
    "Item",
    "Lens",
    "Manifest",
    "ModelInfo",
    "Recording",
    "Run",
    "RunWriter",
    "Sampling",
    "Trace",
    "UserError",
]
