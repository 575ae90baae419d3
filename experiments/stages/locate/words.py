"""The words that open a cancelling sentence, and those that come just before a reversal of the answer."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import scipy.stats

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import OPENING, WINDOW, by_format
from secondthoughts.experiments.stages.label.courses import ReadingCourse
from secondthoughts.experiments.stages.locate.result import PrecedingWords, Word
from secondthoughts.probes import Course

FEWEST, SHOWN = 3, 12

Windows = list[set[str]]
Stratum = tuple[Windows, Windows]
"""The words at each event, and those at each place that it is compared with."""


def opening_words(traces: Sequence[Trace], courses: Mapping[str, ReadingCourse]) -> PrecedingWords | None:
    """Compares the openings of cancelling sentences with those of literal statements that are no turn."""
    return _test(list(_opening_strata(traces, courses)), OPENING)


def preceding_words(traces: Sequence[Trace], courses: Mapping[str, Course]) -> PrecedingWords | None:
    """Compares the words before reversals with those at the same places in traces whose answer does not change."""
    return _test(list(_strata(traces, courses)), WINDOW)


def _test(strata: Sequence[Stratum], window: int) -> PrecedingWords | None:
    """Tests each word by Fisher's exact test within strata, with the Benjamini-Hochberg correction."""
    sides = [[words for stratum in strata for words in stratum[side]] for side in range(2)]
    before, elsewhere = (Counter(word for words in side for word in words) for side in sides)
    # Words are kept by their count on both sides together, so that keeping them does not flatter the tests.
    if not (words := sorted(word for word, n in (before + elsewhere).items() if n >= FEWEST)):
        return None
    fisher = np.minimum([_null(word, strata)[before[word] :].sum() for word in words], 1)
    corrected, (changed, unchanged) = scipy.stats.false_discovery_control(fisher), map(len, sides)
    rows = [
        Word(word=words[i], before=before[words[i]], elsewhere=elsewhere[words[i]], p=corrected[i])
        for i in np.argsort(fisher, kind="stable")[:SHOWN]
        if before[words[i]] / changed > elsewhere[words[i]] / unchanged
    ]
    return PrecedingWords(window=window, cancellations=changed, unchanged=unchanged, tested=len(words), top=rows)


def _opening_strata(traces: Sequence[Trace], courses: Mapping[str, ReadingCourse]) -> Iterator[Stratum]:
    """Yields one for each family and format, to which an item group gives one sentence a side, drawn at random."""
    random = np.random.default_rng(0)
    for members in by_format(traces).values():
        cancelling, others = dict[str, Windows](), dict[str, Windows]()
        for trace in members:
            course = courses[trace.id]
            turns = dict(course.turns)
            for number in np.flatnonzero(course.stated < 0).tolist():
                start, side = trace.sentences[number].start, cancelling if number in turns else others
                side.setdefault(trace.item.group, []).append(_words(trace, start + OPENING, OPENING))
        if cancelling and others:
            first, second = (
                [found[random.integers(len(found))] for found in side.values()] for side in (cancelling, others)
            )
            yield first, second


def _strata(traces: Sequence[Trace], courses: Mapping[str, Course]) -> Iterator[Stratum]:
    """Yields one for each family and format, to which an item group gives one window a side, whatever its seeds.

    That of an unchanged trace ends where one of the stratum's reversals lies, drawn at random.
    """
    random = np.random.default_rng(0)
    for members in by_format(traces).values():
        ends = {t.item.group: (t, cut) for t in members if (cut := courses[t.id].cut) is not None}
        cuts, controls = np.array([cut for _, cut in ends.values()], int), {}
        for trace in members:
            if courses[trace.id].unchanged and len(within := cuts[cuts <= trace.thinking_tokens]):
                controls[trace.item.group] = trace, int(random.choice(within))
        if controls:
            yield [_words(*end) for end in ends.values()], [_words(*end) for end in controls.values()]


def _words(trace: Trace, end: int, window: int = WINDOW) -> set[str]:
    return set(re.findall(r"\w+(?:['\u2019]\w+)?", "".join(trace.tokens[max(end - window, 0) : end]).lower()))


def _null(word: str, strata: Sequence[Stratum]) -> np.ndarray:
    """Returns the chance of each count before reversals, if within a stratum the word fell on either side alike."""
    chances = []
    for changed, unchanged in strata:
        windows = changed + unchanged
        count = sum(word in window for window in windows)
        chances.append(scipy.stats.hypergeom.pmf(np.arange(count + 1), len(windows), count, len(changed)))
    return reduce(np.convolve, chances)
