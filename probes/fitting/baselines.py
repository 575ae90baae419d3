"""Predictors of the answer that are no probe. A probe has shown something only if it beats them.

Each is tuned in the probe's folds and with its care, and gives an out-of-fold estimate for each row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import scipy.sparse
import scipy.special
from jaxtyping import Float, Int
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from secondthoughts.activations import Lens, Trace
from secondthoughts.probes.features import HALF_LIVES, running_average
from secondthoughts.probes.fitting.crossfit import CrossFit, estimate
from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.targets import Rows

POSITION_KNOTS = 12
VOCABULARY = 20_000
TEXT = ("TF-IDF", "TF-IDF, blended")


def baselines(rows: Rows) -> dict[str, Float[np.ndarray, " row"]]:
    """Returns by name the estimates of the predictors that see no activations."""
    token = rows.at(lambda trace, cuts: np.array([-1, *trace.token_ids])[cuts])
    family = rows.each(lambda trace: f"{trace.item.family}/{trace.item.extra.get('format')}")
    # Any function of a token's embedding is a function of its identity.
    features = {"position": ramps(rows.positions), "family": _one_hot(family), "current token": _one_hot(token)}
    results = {"first answer": rows.each(lambda trace: trace.log_odds[0])}
    results |= {name: estimate(rows, feature, standardise=False)[:, 0] for name, feature in features.items()}
    text, counts = CrossFit[float](rows, standardise=False), _tfidf(rows, (np.inf, *filter(None, HALF_LIVES)))
    text.add(*next(counts))
    results[TEXT[0]] = text.out_of_fold()[:, 0]
    for half_life, recent in counts:
        text.add(half_life, recent)
    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), max_features=VOCABULARY, dtype=np.float32)
    text.add_anchor(np.inf, scipy.sparse.csr_array(words.fit_transform(trace.item.text for trace in rows.traces)))
    return results | {TEXT[1]: text.out_of_fold()[:, 0]}


def lens_log_odds(trace: Trace, lens: Lens, layers: Sequence[int]) -> Float[np.ndarray, "token layer"]:
    """Returns the log-odds that the output matrix reads from each of a trace's residuals."""
    column = {token: index for index, token in enumerate(lens.token_ids.tolist())}
    firsts = [sorted({column[ids[0]] for ids in option}) for option in trace.option_ids]
    logits = np.stack([lens.logits(trace.residuals(layer)) for layer in layers], axis=1)
    scores = np.stack([scipy.special.logsumexp(logits[..., columns], axis=-1) for columns in firsts], axis=-1)
    return trace.item.log_odds(scores)


def logit_lens(rows: Rows, log_odds: Mapping[str, Float[np.ndarray, "_token layer"]]) -> Float[np.ndarray, " row"]:
    """Returns the estimates from those log-odds, which are given by trace id, averaged and blended as a probe's are."""

    def read(trace: Trace, cuts: np.ndarray) -> np.ndarray:
        return np.hstack([running_average(log_odds[trace.id], half_life)[cuts] for half_life in HALF_LIVES])

    return estimate(rows, rows.at(read))[:, 0]


def ramps(positions: Int[np.ndarray, " row"]) -> Float[np.ndarray, "row knot"]:
    """Returns a basis of the piecewise linear curves in position, with knots where the rows are."""
    knots = np.unique([0, 1, *np.quantile(positions, np.linspace(0, 1, POSITION_KNOTS))])
    return np.clip((positions[:, None] - knots[:-1]) / np.diff(knots), 0, 1)


def _one_hot(labels: np.ndarray) -> Matrix:
    return scipy.sparse.csr_array(OneHotEncoder(dtype=np.float32).fit_transform(labels[:, None]))


def _tfidf(rows: Rows, half_lives: Iterable[float]) -> Iterator[tuple[float, list[Matrix]]]:
    """Yields each half-life with the TF-IDF of the tokens and token pairs so far, in which older ones fade.

    Only the weighing of terms sees every fold.
    """

    def stretches() -> Iterable[list[str]]:
        for trace, cuts in zip(rows.traces, rows.cuts, strict=True):
            words = ["<start>", *(token.strip().lower() for token in trace.tokens)]
            terms = [(word, f"{before} {word}") for before, word in zip(["", *words], words, strict=False)]
            for start, end in zip([-1, *cuts], cuts, strict=False):
                yield [term for both in terms[start + 1 : end + 1] for term in both]

    counts = CountVectorizer(analyzer=list, max_features=VOCABULARY, dtype=np.float32).fit_transform(stretches())
    for half_life in half_lives:
        fading = [np.tril(0.5 ** (np.abs(cuts[:, None] - cuts) / half_life)).astype(np.float32) for cuts in rows.cuts]
        # What has faded to under a hundredth is dropped, which keeps the rows sparse.
        so_far = scipy.sparse.block_diag([scipy.sparse.coo_array(f * (f > 0.01)) for f in fading], "csr") @ counts
        yield half_life, [scipy.sparse.csr_array(TfidfTransformer().fit_transform(so_far.log1p()))]
