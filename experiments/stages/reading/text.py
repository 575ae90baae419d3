"""The text baseline: the reading probe's own fit, on words in place of residuals."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from secondthoughts.experiments.stages.label.text import features_of
from secondthoughts.probes import Reading
from secondthoughts.probes.fitting.baselines import VOCABULARY
from secondthoughts.probes.fitting.reading import Sentences, StatementFit
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.statements import COMING, SIDE, STATING

HALF_LIVES = (1.0, 4.0)
"""In sentences."""


def words_of(texts: Iterable[str]) -> scipy.sparse.csr_array:
    """Returns the TF-IDF of the text labeller's phrases and pairs. Only the weighing of terms sees every fold."""
    vectoriser = TfidfVectorizer(analyzer=features_of, binary=True, max_features=VOCABULARY, dtype=np.float32)
    return scipy.sparse.csr_array(vectoriser.fit_transform(texts))


def sentence_words(rows: Rows) -> scipy.sparse.csr_array:
    """Returns the words of the sentence that ends at each row."""
    return words_of(
        s.text for trace, cuts in zip(rows.traces, rows.cuts, strict=True) for s in trace.sentences if s.end in cuts
    )


def text_reading(rows: Sentences) -> Reading:
    """Returns the out-of-fold reading at every sentence's end, from its words, the earlier ones and the prompt."""
    fit, words = StatementFit[object](rows), sentence_words(rows)
    fit.add("sentence", [words], (SIDE, STATING, COMING), standardise=False)
    for half_life in HALF_LIVES:
        fading = scipy.sparse.block_diag([_fading(len(cuts), half_life) for cuts in rows.cuts], "csr")
        fit.add(half_life, [scipy.sparse.csr_array(normalize(fading @ words))], (COMING,), standardise=False)
    prompts = words_of(trace.item.text for trace in rows.traces)
    fit.add("prompt", [prompts[rows.trace]], (COMING,), standardise=False)
    return fit.out_of_fold()


def _fading(sentences: int, half_life: float) -> scipy.sparse.dia_array:
    """Returns each sentence's weights for itself and those before it, down to an eighth."""
    ages = np.arange(min(sentences, int(3 * half_life) + 1))
    return scipy.sparse.diags_array(0.5 ** (ages / half_life), offsets=-ages, shape=(sentences,) * 2, dtype=np.float32)
