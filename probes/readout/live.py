"""A readout's watch of a trace that is still being written."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

from secondthoughts.activations import Item
from secondthoughts.probes.features import as_stored
from secondthoughts.probes.linear import LiveTrack
from secondthoughts.probes.readout.rule import UNKNOWN, Readout
from secondthoughts.probes.readout.signals import Stop

ACTS = {
    "settled": "Stopped after {} tokens, as the answer had settled",
    "entertained": "Stopped after {} tokens, as thinking on was likely to give up the pragmatic reading wrongly",
    "steered": "Held the pragmatic reading after {} tokens, as nothing seemed to cancel it",
}


class LiveReadout:
    """Watches one trace for a readout, and sets `stop` once a check reaches the threshold."""

    def __init__(self, readout: Readout, item: Item, layers: Sequence[int]) -> None:
        """`layers` are those of the states that it will see."""
        self.readout, self._item, self._layers = readout, item, list(layers)
        self._options = readout.options_of(item) or ()
        self._why_left_alone = ""
        self.stop: Stop | None = None
        self._rows: list[np.ndarray] = []
        self._track, self._cut = LiveTrack(readout.map), -1

    def see(self, state: Shaped[np.ndarray, "layer d_model"]) -> None:
        """Takes the state after each token, from cut 0 on."""
        if self._cut < 0 and not self._why_left_alone:
            self._why_left_alone = self.readout.why_left_alone(self._item, lambda at: state[self._layers.index(at)])
        if self.stop or self._why_left_alone:
            return
        self._rows.append(state)
        self._cut += 1
        if self._cut % self.readout.stride:
            return
        rows, self._rows = np.stack(self._rows), []
        outputs = self._track.advance(lambda layer: as_stored(rows[:, self._layers.index(layer)]))
        (score,), (chosen,) = self.readout.judge(outputs[None])
        if score >= self.readout.threshold:
            self.stop = Stop(self._cut, self._options[chosen] if self.readout.options else UNKNOWN, float(score))

    def reason(self, stop: Stop | None) -> str:
        """Returns why the trace was stopped or steered, or was left to think on."""
        method, threshold = self.readout.method, self.readout.threshold
        if self._why_left_alone:
            return f"The {method} readout left it alone: {self._why_left_alone}."
        if math.isinf(threshold):
            return f"The {method} readout never acts: in its calibration, no threshold was both safe and of use."
        if not stop:
            return f"The {method} readout let it think on: no score reached {threshold:.2f}."
        return f"{ACTS[method].format(stop.cut)}: a score of {stop.score:.2f} reached {threshold:.2f}."
