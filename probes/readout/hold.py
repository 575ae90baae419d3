"""How the readout `steered` holds a reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import h5py
import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Arm, Intervention, Trace
from secondthoughts.probes.fitting.directions import HOLDING, Stated, stated_means, statements_of
from secondthoughts.probes.splits import TooFewTraces


@dataclass(frozen=True, eq=False)
class Hold:
    """Sets the component of one layer's residuals along a `unit` vector to a `level`, at every further token."""

    layer: int
    unit: Float[np.ndarray, " d_model"]
    level: float

    def arm(self, cut: int, most_thinking: int) -> Arm:
        """Returns the arm that does to a stored trace what holding from a cut would have done to it live."""
        site, span = f"blocks.{self.layer}.hook_resid_post", f"{cut}:{cut + most_thinking}"
        clamp = Intervention("clamp", site, span=span, direction=self.unit, strength=self.level)
        return Arm(interventions=(clamp,), mode="fresh", start=cut, curve=False)

    def write(self, group: h5py.Group) -> None:
        group.attrs.update(layer=self.layer, level=self.level)
        group.create_dataset("unit", data=self.unit, fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        return cls(int(group.attrs["layer"]), group["unit"][:], float(group.attrs["level"]))


def fit_hold(traces: Sequence[Trace], stated: Stated, layer: int) -> Hold:
    """Returns the hold on the positive reading, as far out as the standard suite's `clamp` holds it."""
    each = [statements_of(trace, trace.residuals(layer), stated[trace.id]) for trace in traces if trace.id in stated]
    positive, negative = stated_means(each)
    if not (length := np.linalg.norm(positive - negative)):
        raise TooFewTraces(f"The residuals of layer {layer} do not change with the reading.")
    unit = ((positive - negative) / length).astype(np.float32)
    return Hold(layer, unit, float(np.float32((positive + negative) @ unit / 2 + HOLDING * length)))
