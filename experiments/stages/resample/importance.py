"""A sentence's importance: how the outcome differs between rollouts in which it states the same, and the others."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

from secondthoughts.activations import Arm, Trace
from secondthoughts.activations.sentences import Sentence
from secondthoughts.experiments.rollouts.store import Rollout, answer_of
from secondthoughts.experiments.stages.label.labels import UNLABELLED, Labels, place_of
from secondthoughts.experiments.stages.resample.result import SentenceScore
from secondthoughts.experiments.statistics import Estimate
from secondthoughts.probes import Reading

LIKE_WORDS = 0.5
"""Two sentences that state no reading are the same if this share of their words is in both."""


def boundaries_of(trace: Trace) -> list[int]:
    """Returns the cuts at which its sentences start, and its end."""
    return [0, *(sentence.end for sentence in trace.sentences)]


def rollout_from(trace: Trace, cut: int, number: int) -> Rollout:
    """Each has a stream of its own. On a shared one, a rollout that repeats a sentence would be the next boundary's."""
    stream = number * (trace.thinking_tokens + 1) + cut + 1
    return Rollout(trace, Arm(mode="fresh", start=cut, stream=stream, curve=False))


@dataclass(frozen=True)
class Resampled:
    """A stored trace with its rollouts, by the cut from which they start. The last cut is the end of its thinking."""

    trace: Trace
    rollouts: Mapping[int, Sequence[Trace]]
    forced: Mapping[int, float]
    """The forced log-odds at each of those cuts."""

    def answer(self, rollout: Trace) -> str:
        return answer_of(self.trace, rollout)

    def hits(self, rollouts: Sequence[Trace]) -> list[bool]:
        return [self.answer(rollout) == self.trace.item.target for rollout in rollouts]

    def sides(self, sentence: Sentence, labels: Labels) -> tuple[list[bool], list[bool]]:
        """Returns the outcomes of the rollouts that state the same as a sentence, and of those that do not."""
        same, different = list(self.rollouts[sentence.end]), list[Trace]()
        for rollout in self.rollouts[sentence.start]:
            (same if self._states_the_same(sentence, rollout, labels) else different).append(rollout)
        return self.hits(same), self.hits(different)

    def _states_the_same(self, sentence: Sentence, rollout: Trace, labels: Labels) -> bool:
        if not (other := next((other for other in rollout.sentences if other.start >= sentence.start), None)):
            return False
        ours = labels.get(place_of(self.trace, sentence), UNLABELLED)
        theirs = labels.get(place_of(rollout, other), UNLABELLED)
        # An unlabelled sentence may state anything, so only its words can be compared.
        if UNLABELLED not in (ours, theirs) and (ours.reading or theirs.reading):
            return ours.reading == theirs.reading
        first, second = (set(re.findall(r"\w+", text.casefold())) for text in (sentence.text, other.text))
        return len(first & second) >= LIKE_WORDS * len(first | second)

    def score(self, sentence: Sentence, labels: Labels, reading: Reading | None) -> SentenceScore:
        (same, different), (start, end, _) = self.sides(sentence, labels), sentence
        return SentenceScore(
            start=start,
            end=end,
            answers=dict(sorted(Counter(map(self.answer, self.rollouts[start])).items())),
            outcome=proportion(self.hits(self.rollouts[start])),
            same=len(same),
            different=len(different),
            importance=difference(same, different) if different else None,
            answer_jump=_jump(self.forced[start], self.forced[end]),
            reading_jump=_jump(reading.held[start], reading.held[end]) if reading else None,
        )

    def halves(self, sentence: Sentence, labels: Labels) -> tuple[float, float] | None:
        """Returns the sentence's importance in every other rollout and in the rest, if there are enough."""
        same, different = self.sides(sentence, labels)
        if len(different) < 2:
            return None
        first, second = (float(np.mean(same[half::2]) - np.mean(different[half::2])) for half in range(2))
        return first, second


def _jump(before: float, after: float) -> float:
    return 100 * float(expit(after) - expit(before))


def proportion(hits: Sequence[bool]) -> Estimate:
    """Returns the percentage of independent outcomes that are true, with Wilson's interval."""
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return Estimate(100 * sum(hits) / len(hits), 100 * low, 100 * high, len(hits))


def difference(first: Sequence[bool], second: Sequence[bool]) -> Estimate:
    """Returns the first percentage less the second, with Newcombe's interval."""
    ours, theirs = proportion(first), proportion(second)
    value = ours.value - theirs.value
    low = value - np.hypot(ours.value - ours.low, theirs.high - theirs.value)
    high = value + np.hypot(ours.high - ours.value, theirs.value - theirs.low)
    return Estimate(value, float(low), float(high), len(first) + len(second))
