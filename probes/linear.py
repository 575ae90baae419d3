"""A linear map of a layer's past residuals, and fitting one out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import h5py
import numpy as np
import scipy.signal
from jaxtyping import Float, Int

from secondthoughts.activations import Trace
from secondthoughts.probes.ridge import FoldedRidge
from secondthoughts.probes.splits import FOLDS, Search, TooFewTraces, assign_folds

HALF_LIVES = (0.0, 32.0)
"""In tokens. One token's residual is mostly about that token, so a running average is tried beside it."""


def running_average(rows: Float[np.ndarray, "token d"], half_life: float) -> Float[np.ndarray, "token d"]:
    """Each row's weighted mean with the rows before it. No row depends on a later one."""
    if not half_life:
        return rows
    decay = 0.5 ** (1 / half_life)
    weights = (1 - decay ** np.arange(1, len(rows) + 1)) / (1 - decay)
    return scipy.signal.lfilter([1.0], [1.0, -decay], rows, axis=0) / weights[:, None]


@dataclass(frozen=True, eq=False)
class LinearMap:
    layer: int
    half_life: float
    weight: Float[np.ndarray, "d_model output"]
    bias: Float[np.ndarray, " output"]

    def along(self, trace: Trace) -> Float[np.ndarray, "token output"]:
        """Row t is the output after t thinking tokens."""
        return running_average(trace.residuals(self.layer) @ self.weight, self.half_life) + self.bias

    def write(self, group: h5py.Group) -> None:
        group.attrs.update(layer=self.layer, half_life=self.half_life)
        for name in ("weight", "bias"):
            group.create_dataset(name, data=getattr(self, name), fletcher32=True)

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        return cls(int(group.attrs["layer"]), float(group.attrs["half_life"]), group["weight"][:], group["bias"][:])


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Ridge fits whose layer, half-life and penalty were chosen without the groups that they are applied to."""

    folds: dict[str, int]
    maps: list[LinearMap]
    """One for each fold, and last the one that was fitted on all."""
    by_layer: dict[int, Search]
    layer_maps: dict[int, list[LinearMap]]
    """As `maps`, had there been that layer alone."""

    @classmethod
    def of(
        cls,
        traces: Sequence[Trace],
        cuts: Sequence[Int[np.ndarray, " _cut"]],
        targets: Float[np.ndarray, "row output"],
        layers: Sequence[int],
    ) -> Self:
        """`targets` has a row for each of the given cuts of each trace, in order."""
        groups = assign_folds(traces)
        if not layers:
            raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
        folds = np.repeat([groups[trace.item.group] for trace in traces], list(map(len, cuts)))
        by_layer, layer_maps = {}, {}
        for layer in layers:
            searches = []
            candidates: list[list[LinearMap]] = [[] for _ in range(FOLDS + 1)]
            for half_life, features in zip(HALF_LIVES, _features(traces, cuts, layer), strict=True):
                ridge = FoldedRidge(features, targets, folds)
                searches.append(Search.run(ridge.predict, targets, folds))
                for fold, maps in enumerate(candidates):  # the last number is no row's fold, so nothing is held out
                    maps += [LinearMap(layer, half_life, *solution) for solution in ridge.fit([fold])]
            by_layer[layer] = Search.among(searches)
            layer_maps[layer] = [maps[choice] for maps, choice in zip(candidates, by_layer[layer].choices, strict=True)]
        best = np.argmin([search.errors.min(axis=1) for search in by_layer.values()], axis=0)
        return cls(groups, [layer_maps[layers[index]][fold] for fold, index in enumerate(best)], by_layer, layer_maps)

    def without(self, group: str, layer: int | None = None) -> LinearMap:
        """A map that never saw this group: the chosen one, or the best on one layer."""
        return (self.maps if layer is None else self.layer_maps[layer])[self.folds.get(group, FOLDS)]


def _features(traces: Sequence[Trace], cuts: Sequence[np.ndarray], layer: int) -> list[np.ndarray]:
    """For each half-life, the rows at the cuts. Only one trace's residuals are in memory at a time."""
    parts: list[list[np.ndarray]] = [[] for _ in HALF_LIVES]
    for trace, own in zip(traces, cuts, strict=True):
        residuals = trace.residuals(layer)[: own[-1] + 1]
        for rows, half_life in zip(parts, HALF_LIVES, strict=True):
            rows.append(running_average(residuals, half_life)[own].astype(np.float32))
    return list(map(np.concatenate, parts))
