"""The words that come just before a reversal, against their rate at the same place in traces that do not change."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import scipy.stats

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import WINDOW, by_format
from secondthoughts.experiments.stages.locate.result import PrecedingWords, Word
from secondthoughts.probes import Course

FEWEST, SHOWN = 3, 12

Windows = list[set[str]]
Stratum = tuple[Windows, Windows]
"""The words before each reversal, and those in each unchanged trace."""


def preceding_words(traces: Sequence[Trace], courses: Mapping[str, Course]) -> PrecedingWords | None:
    """Tests each word by Fisher's exact test within strata, with the Benjamini-Hochberg correction."""
    strata = list(_strata(traces, courses))
    sides = [[window for stratum in strata for window in stratum[side]] for side in range(2)]
    before, elsewhere = (Counter(word for window in side for word in window) for side in sides)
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
    return PrecedingWords(window=WINDOW, cancellations=changed, unchanged=unchanged, tested=len(words), top=rows)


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


def _words(trace: Trace, end: int) -> set[str]:
    return set(re.findall(r"\w+(?:['\u2019]\w+)?", "".join(trace.tokens[max(end - WINDOW, 0) : end]).lower()))


def _null(word: str, strata: Sequence[Stratum]) -> np.ndarray:
    """Returns the chance of each count before reversals, if within a stratum the word fell on either side alike."""
    chances = []
    for changed, unchanged in strata:
        windows = changed + unchanged
        count = sum(word in window for window in windows)
        chances.append(scipy.stats.hypergeom.pmf(np.arange(count + 1), len(windows), count, len(changed)))
    return reduce(np.convolve, chances)
