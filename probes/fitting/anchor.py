"""Starting a track at the first answer.

The state before any thinking is one token in every trace, and differs so little between them that a fit on all cuts
passes it over. So it gets fits of its own, which take the place of the others' estimate there and then fade.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool

from secondthoughts.probes.features import fading
from secondthoughts.probes.fitting.tuning import Blend, Tuned
from secondthoughts.probes.targets import Rows

FADES = (16.0, 128.0)
"""Half-lives in tokens."""


@dataclass(frozen=True, eq=False)
class Anchor:
    first: Blend
    """Of the fits at cut 0, with a row for each trace."""
    blend: Blend
    """Of the others' estimate; then for each fade the first answer's, and the opposite of the others' at cut 0."""

    @classmethod
    def of(cls, rows: Rows, others: Blend, firsts: Sequence[Tuned], learns: Bool[np.ndarray, " row"]) -> Self:
        starts = rows.positions == 0
        first = Blend.of([fit.estimates for fit in firsts], rows.targets[starts], rows.folds[starts], learns[starts])
        both = first.estimates[:, rows.trace], -others.estimates[:, starts][:, rows.trace]
        terms = [own * fading(rows.positions, half_life)[:, None] for half_life in FADES for own in both]
        # This blend is not centred, since it is there to set the level.
        return cls(first, Blend.of([others.estimates, *terms], rows.targets, rows.folds, learns))


def has_starts(rows: Rows) -> bool:
    return all(cuts[0] == 0 for cuts in rows.cuts)


def fit_starts(rows: Rows, starts: object, subsets: Sequence[np.ndarray], standardise: bool = True) -> list[Tuned]:
    """From a row for each trace, for the subsets of `Tuned.with_sides`."""
    at = rows.positions == 0
    return Tuned.with_sides([starts], rows.targets[at], rows.folds[at], [own[at] for own in subsets], standardise)
