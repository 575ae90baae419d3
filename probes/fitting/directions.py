"""Directions in a model's values that go with the reading or the answer, for interventions to act on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations import Trace, UserError
from secondthoughts.probes.changes import follow
from secondthoughts.probes.fitting.estimators import RidgeProbe
from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.stacking import balancing_weights
from secondthoughts.probes.fitting.tuning import with_places
from secondthoughts.probes.splits import TooFewTraces

REACH = 48
"""How many tokens on each side of a reversal count as before it and after it."""
PENALTY = 1.0
HOLDING = 1.5
"""Where a reading is held: so many times the difference of the readings' means beyond their midpoint.

On development items, twice as much made more statements pragmatic, but no more answers.
"""

Stated = Mapping[str, Int[np.ndarray, " _sentence"]]
"""By trace id, the reading that each sentence states: +1, -1, or 0 for neither."""


@dataclass(frozen=True, eq=False)
class Sample:
    """What is kept of one trace's values at one site."""

    trace: Trace
    at_cuts: Float[np.ndarray, "cut d"]
    mean: Float[np.ndarray, " d"]
    around: Float[np.ndarray, "side d"]
    """The means before and after the reversal, or no rows if there is none."""

    def only(self, columns: Int[np.ndarray, " column"]) -> Self:
        parts = {name: getattr(self, name)[..., columns] for name in ("at_cuts", "mean", "around")}
        return replace(self, **parts)


def sample_at_cuts(trace: Trace, rows: Float[np.ndarray, "token d"], cuts: Int[np.ndarray, " token"]) -> Sample:
    """Returns what is kept of a trace's values, where `rows[i]` is the state after `cuts[i]` thinking tokens."""
    around = rows[:0].copy()
    if cut := follow(trace.cuts, trace.log_odds).cut:
        earliest = min(cut - REACH, trace.cuts[trace.cuts < cut][-1])
        sides = (earliest <= cuts) & (cuts < cut), (cut <= cuts) & (cuts < cut + REACH)
        around = np.stack([rows[side].mean(axis=0) for side in sides])
    return Sample(trace, rows[np.searchsorted(cuts, trace.cuts)], rows.mean(axis=0), around)


@dataclass(frozen=True, eq=False)
class Statements:
    """The mean values of a trace's sentences that state a reading."""

    means: Float[np.ndarray, "sentence d"]
    is_positive: Bool[np.ndarray, " sentence"]
    forces_first: Bool[np.ndarray, " sentence"]
    """Whether the answer that is forced at the sentence's end is the item's first option."""


def statements_of(trace: Trace, rows: Float[np.ndarray, "token d"], stated: Int[np.ndarray, " sentence"]) -> Statements:
    """Returns the statements of a trace, where `rows[t]` is the state after t thinking tokens."""
    stating = [trace.sentences[number] for number in np.flatnonzero(stated)]
    means = np.array([rows[start + 1 : end + 1].mean(axis=0) for start, end, _ in stating]).reshape(-1, rows.shape[1])
    return Statements(means, stated[stated != 0] > 0, first_option_forced(trace, stated))


def first_option_forced(trace: Trace, stated: Int[np.ndarray, " sentence"]) -> Bool[np.ndarray, " statement"]:
    """Returns for each statement whether the answer that is forced at its end is the item's first option."""
    ends = [trace.sentences[number].end for number in np.flatnonzero(stated)]
    return np.array([trace.forced_answer_at(end) in trace.item.scored[:1] for end in ends], dtype=bool)


def stated_means(each: Sequence[Statements], *, by_answer: bool = False) -> Float[np.ndarray, "2 d"]:
    """Returns the mean states in statements of the positive reading and of the negative one, balanced for the answer.

    `by_answer` swaps the roles: they are the means where the first option is forced and where it is not.
    """
    is_positive = np.array([flag for statements in each for flag in statements.is_positive], dtype=bool)
    forces_first = np.array([flag for statements in each for flag in statements.forces_first], dtype=bool)
    classes, others = (forces_first, is_positive) if by_answer else (is_positive, forces_first)
    if len(np.unique(classes)) < 2:
        what = "statements under each answer" if by_answer else "sentences that state each reading"
        raise TooFewTraces(f"This direction needs {what}, and the {len(each)} traces to fit on lack them.")
    means = np.vstack([statements.means for statements in each])
    weights = balancing_weights(classes, others, np.ones(len(classes), bool), np.zeros(len(classes), int))
    return np.stack([np.average(means[side], axis=0, weights=weights[side]) for side in (classes, ~classes)])


def around_reversal(samples: Sequence[Sample]) -> Float[np.ndarray, "2 d"]:
    """Returns the mean state before a reversal, and the mean state after one.

    Each option that can be the target weighs the same, so that a mere drift from Yes to No averages out.
    """
    sides: dict[str, list[np.ndarray]] = {}
    for sample in samples:
        if len(sample.around):
            sides.setdefault(sample.trace.item.target, []).append(sample.around)
    if not sides:
        raise UserError(f"None of the {len(samples)} traces to fit on has a reversal, which this direction needs.")
    return np.mean([np.mean(means, axis=0) for means in sides.values()], axis=0)


def highs_and_lows(samples: Sequence[Sample]) -> Float[np.ndarray, "2 d"]:
    """Returns the mean states at each trace's highest and lowest forced answer: a scale where nothing is abandoned."""
    return np.mean([s.at_cuts[[s.trace.log_odds.argmax(), s.trace.log_odds.argmin()]] for s in samples], axis=0)


def probe_direction(samples: Sequence[Sample]) -> Float[np.ndarray, " d"]:
    """Returns the weights of a ridge probe for how the forced answer moves within a trace."""
    rows = np.concatenate([sample.at_cuts - sample.at_cuts.mean(axis=0) for sample in samples])
    targets = np.concatenate([sample.trace.log_odds - sample.trace.log_odds.mean() for sample in samples])
    return RidgeProbe(PENALTY).fit(rows, targets).coef_


def mean_difference(chunks: Iterable[Matrix], classes: Bool[np.ndarray, " row"], weights: np.ndarray) -> np.ndarray:
    """Returns the weighted mean of the true rows less that of the false ones. It is 0 if a class has no weight."""
    totals = np.bincount(classes, weights, minlength=2)
    shares = weights * np.where(classes, 1 / totals[1], -1 / totals[0]) if totals.all() else 0 * weights
    return np.sum([shares[place] @ rows for rows, place in with_places(chunks)], axis=0)


def angle(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the angle between two directions in degrees, or NaN if one has no length."""
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.degrees(np.arccos(np.clip(first @ second / lengths, -1, 1)))) if lengths else np.nan
