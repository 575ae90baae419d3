"""A linear map of a trace's past residuals."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Self

import h5py
import numpy as np
from jaxtyping import Float

from secondthoughts.activations import UserError
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.probes.features import Feature, begins_sentence, fading

LayerRows = Callable[[int], np.ndarray]
"""A function that gives a layer's residuals, as [token, d_model]."""


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A bias, and a term for each feature. The weightiest term comes first."""

    features: tuple[Feature, ...]
    weight: Float[np.ndarray, "feature d_model output"]
    bias: Float[np.ndarray, " output"]
    offset: Float[np.ndarray, "feature output"] | float = 0.0
    """What is added to each token's share of a term, so that it fades with a term that does."""

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(sorted({feature.layer for feature in self.features}))

    def project(self, residuals: LayerRows) -> Float[np.ndarray, "token feature output"]:
        """Returns each token's own share of each term, before any averaging."""
        terms: dict[int, np.ndarray] = {}
        width = self.weight.shape[1]
        for layer in self.layers:  # one at a time, as all of a long trace would fill the memory
            if (rows := residuals(layer)).shape[1] != width:
                raise UserError(f"This was fitted on residuals of width {width}, and these have {rows.shape[1]}.")
            terms |= {at: rows @ self.weight[at] for at, feature in enumerate(self.features) if feature.layer == layer}
        return np.stack([terms[at] for at in range(len(terms))], axis=1) + self.offset

    def along(self, residuals: LayerRows, tokens: Sequence[str]) -> Float[np.ndarray, "token output"]:
        """Returns the outputs along a trace with these thinking tokens. Row t is the output after t of them."""
        projected = self.project(residuals)
        terms = [feature.along(projected[:, index], tokens) for index, feature in enumerate(self.features)]
        return np.sum(terms, axis=0) + self.bias

    def write(self, group: h5py.Group) -> None:
        for field, values in zip(fields(Feature), zip(*map(astuple, self.features), strict=True), strict=True):
            group.attrs[field.name] = values
        group.create_dataset("weight", data=self.weight.astype(np.float32), fletcher32=True)
        group.create_dataset("bias", data=self.bias, fletcher32=True)
        group.create_dataset("offset", data=self.offset + np.zeros_like(self.weight[:, 0]), fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        names = [field.name for field in fields(Feature) if field.name in group.attrs]  # format 1 has no `in_sentence`
        features = map(Feature, *(group.attrs[name].tolist() for name in names))
        return cls(tuple(features), group["weight"][:], group["bias"][:], group["offset"][:])


class LiveTrack:
    """A map's output along a trace that is still being written. A token costs the same however long the trace is.

    It keeps each feature's running average, as a decaying sum of projected rows and the sum of their weights.
    """

    def __init__(self, map_: LinearMap) -> None:
        self._map, self._seen = map_, 0
        self._decay = np.array([fading(np.array([1]), feature.half_life)[0] for feature in map_.features])
        self._in_sentence = np.array([feature.in_sentence for feature in map_.features])
        self._decay[self._in_sentence] = 1
        self._start_only = np.array([feature.start_only for feature in map_.features])
        self._from_start = np.array([feature.from_start for feature in map_.features]) & ~self._start_only
        self._at_ends = np.array([feature.sentence_ends for feature in map_.features]) & ~self._start_only
        self._start, self._sums = np.zeros((2, len(map_.features), len(map_.bias)))
        self._weights = np.zeros(len(map_.features))

    def advance(self, residuals: LayerRows, tokens: Sequence[str] = ()) -> Float[np.ndarray, " output"]:
        """Takes the next states, which begin at cut 0, and returns the output after the last of them.

        `tokens` are all the thinking tokens so far. Only a feature of sentences needs them.
        """
        projected = self._map.project(residuals)
        cuts = np.arange(self._seen, self._seen + len(projected))
        if not self._seen:
            self._start = projected[0]
        self._seen += len(cuts)
        steps = np.ones(projected.shape[:2], bool)  # [token, feature]: whether the token ages the feature's average
        if self._at_ends.any():
            steps[:, self._at_ends] = [[cut == 0 or ends_sentence(tokens, cut)] for cut in cuts.tolist()]
        enters = steps & (~self._start_only | (cuts == 0)[:, None])
        shares = enters * self._decay ** (steps.sum(axis=0) - steps.cumsum(axis=0))
        carried = self._decay ** steps.sum(axis=0)
        if self._in_sentence.any():
            for row in np.flatnonzero([begins_sentence(tokens, cut) for cut in cuts.tolist()]):
                shares[:row, self._in_sentence] = carried[self._in_sentence] = 0
        self._sums = carried[:, None] * self._sums + np.einsum("tf,tfo->fo", shares, projected)
        self._weights = carried * self._weights + shares.sum(axis=0)
        terms = self._sums / np.where(self._start_only, 1, self._weights)[:, None]
        return terms.sum(axis=0) - self._start[self._from_start].sum(axis=0) + self._map.bias
