"""Predictors of the reading that see no activations. A probe has shown something only if it beats them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import Ridge

from secondthoughts.activations import Trace
from secondthoughts.probes.ridge import FoldedRidge
from secondthoughts.probes.splits import Search, assign_folds

TEXT_PENALTIES = (0.1, 1.0, 10.0)
POSITION_KNOTS = 12


def baselines(traces: Sequence[Trace]) -> dict[str, Float[np.ndarray, " row"]]:
    """Each baseline's estimate at every cut of every trace, in the probe's folds and with its care."""
    groups, counts = assign_folds(traces), [len(trace.cuts) for trace in traces]
    folds = np.repeat([groups[trace.item.group] for trace in traces], counts)
    targets = np.concatenate([trace.log_odds for trace in traces])[:, None]
    return {
        "first answer": np.repeat([trace.log_odds[0] for trace in traces], counts),
        "position": _position(np.concatenate([trace.cuts for trace in traces]), targets, folds),
        "TF-IDF": _text(traces, targets, folds),
    }


def _position(
    cuts: Int[np.ndarray, " row"], targets: Float[np.ndarray, "row 1"], folds: Int[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """A piecewise linear curve in the number of tokens read, with its knots where the cuts are."""
    knots = np.unique(np.quantile(cuts, np.linspace(0, 1, POSITION_KNOTS)))
    ramps = np.clip((cuts[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    return Search.run(FoldedRidge(ramps, targets, folds).predict, targets, folds).out_of_fold[:, 0]


def _text(
    traces: Sequence[Trace], targets: Float[np.ndarray, "row 1"], folds: Int[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """Ridge on the words and word pairs of the thinking so far."""
    # The opening word gives cut 0 a feature, and a model that writes only spaces a vocabulary.
    texts = ("start " + "".join(trace.tokens[:cut]) for trace in traces for cut in trace.cuts)
    counts = CountVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]").fit_transform(texts)

    def predict(held: tuple[int, ...]) -> np.ndarray:
        test = np.isin(folds, held)
        seen = counts[:, counts[~test].getnnz(axis=0) > 0]
        weighted = TfidfTransformer(sublinear_tf=True).fit(seen[~test]).transform(seen)
        # One target column for each penalty fits them all in one call.
        ridge = Ridge(alpha=np.array(TEXT_PENALTIES)).fit(
            weighted[~test], targets[~test].repeat(len(TEXT_PENALTIES), 1)
        )
        return ridge.predict(weighted[test]).T[:, :, None]

    return Search.run(predict, targets, folds).out_of_fold[:, 0]
