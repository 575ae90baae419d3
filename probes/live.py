"""A probe's track of a trace that is still being written."""

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Item
from secondthoughts.probes.probe import Probe


class LiveTrack:
    """`see` takes the state after each token, and `after` then gives the estimate there. Both begin at cut 0."""

    def __init__(self, probe: Probe, item: Item) -> None:
        probe.log_odds(probe.map.bias[None], item)  # refuses an item with other options, before any thinking
        self.probe, self._item, self._map = probe, item, probe.map_for(item)
        self._projected: list[np.ndarray] = []
        self._tokens: list[str] = []

    def see(self, residuals: Float[np.ndarray, "layer d_model"]) -> None:
        """A row for each of the probe's `layers`."""
        by_layer = dict(zip(self.probe.layers, residuals[:, None], strict=True))
        self._projected.append(self._map.project(by_layer.__getitem__))

    def after(self, token: str) -> float:
        self._tokens.append(token)
        outputs = self._map.gather(np.concatenate(self._projected), self._tokens[1:])
        return float(self.probe.log_odds(outputs[-1:], self._item)[0])
