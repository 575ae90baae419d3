"""A probe that learns a reading from paraphrases, and never sees a forced answer."""

from collections.abc import Sequence

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.probes.features import Feature
from secondthoughts.probes.fitting.estimators import MeanDifferenceProbe
from secondthoughts.probes.fitting.tuning import VIEWS, learning
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.splits import FOLDS, assign_folds

HALF_LIFE = 16.0


class ParaphraseFit:
    """The difference of the means of the two readings, over the last sentence, which is the same after both."""

    def __init__(self, traces: Sequence[Trace], layer: int) -> None:
        """The `condition` of each trace is `pragmatic` or `literal`."""
        self.groups, tails = assign_folds(traces), [trace.residuals(layer)[_tail(trace) :] for trace in traces]
        folds = [self.groups[trace.item.group] for trace in traces]
        rows = np.concatenate(tails)
        labels = np.repeat([trace.condition == "pragmatic" for trace in traces], list(map(len, tails)))
        views = [learning(np.repeat(folds, list(map(len, tails))), view) for view in range(VIEWS)]
        fits = [MeanDifferenceProbe().fit(rows[kept], labels[kept]) for kept in views]
        self.maps = [
            LinearMap((Feature(layer, HALF_LIFE),), fit.coef_.T[None].astype(np.float32), fit.intercept_)
            for fit in fits
        ]
        """A map without each fold, and last the one that was fitted on all five."""
        estimates = [fits[fold].decision_function(tail).mean() for fold, tail in zip(folds, tails, strict=True)]
        self.estimates = np.array(estimates)
        """For each paraphrase, the mean out-of-fold estimate over its last sentence."""

    def track(self, trace: Trace) -> np.ndarray:
        """Returns the log-odds at every token, by a map that saw no paraphrase of the trace's item group."""
        return self.maps[self.groups.get(trace.item.group, FOLDS)].along(trace.residuals, trace.tokens)[:, 0]


def _tail(trace: Trace) -> int:
    """Returns the first row of the last sentence."""
    return 1 + max((cut for cut in range(trace.thinking_tokens) if ends_sentence(trace.tokens, cut)), default=0)
