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
    plans: list[tuple[int, np.ndarray, np.ndarray, list[Tuned]]] = []
    for index, kept in enumerate(subsets):
        sides = rows.sides(kept)
        plans += [(index, learns, answers == name, []) for name, learns in sides.items()]
        if (others := ~np.isin(answers, list(sides))).any():
            plans.append((index, kept, others, []))
    for chunks in features:
        for _, learns, _, fits in plans:
            fits.append(Tuned.of(chunks, rows.targets, rows.folds, standardise, learns))
    results = [np.empty(rows.targets.shape) for _ in subsets]
    for index, learns, served, fits in plans:
        results[index][served] = Blend.of(fits, rows.targets, rows.folds, learns).out_of_fold[served]
    return results
