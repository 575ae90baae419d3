"""Out-of-fold estimates from any features, fitted as a probe is: for baselines, other sites and transfer tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from secondthoughts.probes.fitting.anchor import Anchor, fit_starts, has_starts
from secondthoughts.probes.fitting.tuning import Blend, Tuned
from secondthoughts.probes.targets import Rows


class Estimator:
    """Learns from the kept rows, a feature at a time. A row's blend is that of its own side, where they have one."""

    def __init__(self, rows: Rows, kept: Bool[np.ndarray, " row"] | bool = True, standardise: bool = True) -> None:
        self._rows, self._sides, self._standardise = rows, rows.sides(kept), standardise
        self._subsets = [kept & np.ones(len(rows.targets), bool), *self._sides.values()]
        self._fits: list[list[Tuned]] = []
        self._firsts: list[list[Tuned]] = []

    def add(self, chunks: Iterable[Any]) -> None:
        rows = self._rows
        self._fits.append(
            Tuned.with_sides(chunks, rows.targets, rows.folds, self._subsets, self._standardise, rows.trace)
        )

    def anchor(self, starts: Any) -> None:
        """From a row for each trace."""
        if has_starts(self._rows):
            self._firsts.append(fit_starts(self._rows, starts, self._subsets, self._standardise))

    def out_of_fold(self) -> Float[np.ndarray, "row output"]:
        """For every row, kept or not, from the features so far."""
        shared, *by_side = map(self._blended, range(len(self._subsets)))
        answers = self._rows.answers
        for name, values in zip(self._sides, by_side, strict=True):
            shared[answers == name] = values[answers == name]
        return shared

    def _blended(self, subset: int) -> np.ndarray:
        rows, learns = self._rows, self._subsets[subset]
        blend = Blend.of([fits[subset].estimates for fits in self._fits], rows.targets, rows.folds, learns, rows.trace)
        if self._firsts:
            blend = Anchor.of(rows, blend, [fits[subset] for fits in self._firsts], learns).blend
        return blend.out_of_fold


def estimate(rows: Rows, feature: Any, standardise: bool = True) -> Float[np.ndarray, "row output"]:
    """From one feature whose rows are all in memory."""
    estimator = Estimator(rows, standardise=standardise)
    estimator.add([feature])
    return estimator.out_of_fold()
