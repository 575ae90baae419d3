"""The words that come just before a cancellation, against their rate at the same place in traces that do not change."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.stats

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.results import Result
from secondthoughts.probes import Course

WINDOW = 24
"""Tokens up to the cut."""
FEWEST, SHOWN = 3, 12


def preceding_words(traces: Sequence[Trace], courses: Mapping[str, Course]) -> Result | None:
    """A trace gives one window. That of an unchanged one ends where some cancellation lies, drawn at random."""
    ends = {trace: cut for trace in traces if (cut := courses[trace.id].cut) is not None}
    random, cuts, controls = np.random.default_rng(0), np.array(list(ends.values()), int), {}
    for trace in traces:
        if courses[trace.id].unchanged and len(within := cuts[cuts <= trace.thinking_tokens]):
            controls[trace] = int(random.choice(within))
    before, elsewhere = _counts(ends), _counts(controls)
    # Words are kept by their count on both sides together, so that keeping them does not flatter the tests.
    if not controls or not (words := sorted(word for word, n in (before + elsewhere).items() if n >= FEWEST)):
        return None
    ours, theirs = (np.array([counts[word] for word in words]) for counts in (before, elsewhere))
    fisher = scipy.stats.hypergeom.sf(ours - 1, len(ends) + len(controls), ours + theirs, len(ends))
    corrected = scipy.stats.false_discovery_control(np.minimum(fisher, 1))
    rows = [
        {"word": words[i], "before": ours[i], "elsewhere": theirs[i], "p": corrected[i]}
        for i in np.argsort(fisher, kind="stable")[:SHOWN]
        if ours[i] / len(ends) > theirs[i] / len(controls)
    ]
    return {"window": WINDOW, "cancellations": len(ends), "unchanged": len(controls), "tested": len(words), "top": rows}


def _counts(ends: Mapping[Trace, int]) -> Counter[str]:
    texts = ("".join(trace.tokens[max(end - WINDOW, 0) : end]).lower() for trace, end in ends.items())
    return Counter(word for text in texts for word in set(re.findall(r"\w+(?:['\u2019]\w+)?", text)))
