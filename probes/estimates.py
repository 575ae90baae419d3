"""Out-of-fold estimates from any features, fitted as a probe is: for baselines, other sites and transfer tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from secondthoughts.probes.targets import Rows
from secondthoughts.probes.tuning import Blend, Tuned

Features = Iterable[Iterable[Any]]
"""For each feature, its rows in chunks."""


def estimate(rows: Rows, features: Features, standardise: bool = True) -> Float[np.ndarray, "row output"]:
    return learn_from(rows, features, [np.ones(len(rows.targets), bool)], standardise)[0]


def learn_from(
    rows: Rows, features: Features, subsets: Sequence[Bool[np.ndarray, " row"]], standardise: bool = True
) -> list[Float[np.ndarray, "row output"]]:
    """For each subset of the rows, an estimate for every row by a blend that was tuned on that subset's other folds.

    A row's blend is that of its own side, where the subset has one.
    """
    answers = rows.each(lambda trace: trace.item.target)
    sides = [rows.sides(kept) for kept in subsets]
    learners = [[kept, *own.values()] for kept, own in zip(subsets, sides, strict=True)]
    fits = [
        [Tuned.with_sides(chunks, rows.targets, rows.folds, own, standardise) for own in learners]
        for chunks in features
    ]
    results = []
    for index, (names, own) in enumerate(zip(sides, learners, strict=True)):
        shared, *by_side = (
            Blend.of([fit[index][at] for fit in fits], rows.targets, rows.folds, learns).out_of_fold
            for at, learns in enumerate(own)
        )
        for name, values in zip(names, by_side, strict=True):
            shared[answers == name] = values[answers == name]
        results.append(shared)
    return results
