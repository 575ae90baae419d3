"""A probe's track, and a readout's watch, of a trace that is still being written."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped

from secondthoughts.activations import Item
from secondthoughts.probes.features import as_stored, fading
from secondthoughts.probes.probe import Probe
from secondthoughts.probes.readout.rule import Readout
from secondthoughts.probes.readout.signals import Stop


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


class LiveReadout:
    """Watches one trace for a readout. `see` takes the state after each token, from cut 0 on, and sets `stop` once.

    A check costs the same however long the trace is: it projects the new rows, and updates each feature's average.
    """

    def __init__(self, readout: Readout, item: Item, layers: Sequence[int]) -> None:
        """`layers` are those of the states that it will see."""
        self.readout, self._item, self._layers = readout, item, list(layers)
        self._options = readout.options_of(item) or ()
        self._why_left_alone = ""
        self.stop: Stop | None = None
        self._rows: list[np.ndarray] = []
        self._cut = -1
        features = readout.map.features
        self._decay = np.array([fading(np.array([1]), feature.half_life)[0] for feature in features])[:, None]
        self._averaged = np.array([not feature.start_only for feature in features])[:, None]
        self._sums: np.ndarray | float = 0.0
        self._weights: np.ndarray | float = 0.0

    def see(self, state: Shaped[np.ndarray, "layer d_model"]) -> None:
        if self._cut < 0 and not self._why_left_alone:
            self._why_left_alone = self.readout.why_left_alone(self._item, lambda at: state[self._layers.index(at)])
        if self.stop or self._why_left_alone:
            return
        self._rows.append(state)
        self._cut += 1
        if self._cut % self.readout.stride:
            return
        rows, map_, self._rows = np.stack(self._rows), self.readout.map, []
        projected = map_.project(lambda layer: as_stored(rows[:, self._layers.index(layer)]))
        shares = self._decay ** np.arange(len(rows))[::-1, None, None] * (self._averaged | (self._cut == 0))
        self._sums = self._sums * self._decay ** len(rows) + (shares * projected).sum(axis=0)
        self._weights = self._weights * self._decay ** len(rows) + shares.sum(axis=0)
        outputs = (self._sums / np.where(self._averaged, self._weights, 1)).sum(axis=0) + map_.bias
        (score,), (chosen,) = self.readout.judge(outputs[None])
        if score >= self.readout.threshold:
            self.stop = Stop(self._cut, self._options[chosen], float(score))

    def reason(self, stop: Stop | None) -> str:
        """Why the trace was stopped, or was left to think on."""
        if self._why_left_alone:
            return f"The {self.readout.method} readout left it alone: {self._why_left_alone}."
        return self.readout.reason(stop)
