"""The text labeller: a logistic regression on a sentence's words, which needs no model, key or network.

The packaged one is `fit_labeller(Run.open("reference"), Run.open("reference/pairs")).save(PACKAGED)`.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.experiments.stages.label.labels import NONE, Label, Labels, load_labels, place_of

PACKAGED = Path(__file__).with_name("labeller.h5")
CREDIT = "model-labelled by the packaged text labeller"
TRIGGERS = ("some", "or")
LONGEST_PHRASE, FURTHEST_PAIR = 3, 6
"""In words. A pair at a distance, such as `not .. all`, catches a negation across what stands between."""
FEWEST_SENTENCES, INVERSE_PENALTY, STATEMENT_WEIGHT = 3, 30, 2


def features_of(sentence: str) -> list[str]:
    """Returns a sentence's phrases, and its pairs of words at a distance."""
    spelt_out = sentence.lower().replace("\u2019", "'").replace("n't", " not").replace("cannot", "can not")
    words = re.findall(r'[a-z]+|["?,:]', re.sub("[“”]", '"', spelt_out))
    pairs = [f"{word}..{later}" for at, word in enumerate(words) for later in words[at + 2 : at + FURTHEST_PAIR + 1]]
    words.append("$")
    lengths = range(1, LONGEST_PHRASE + 1)
    return pairs + [" ".join(words[at : at + length]) for length in lengths for at in range(len(words) - length + 1)]


def _rows(sentences: Iterable[str], vocabulary: Sequence[str]) -> csr_matrix:
    return normalize(CountVectorizer(analyzer=features_of, vocabulary=vocabulary, binary=True).transform(sentences))


@dataclass(frozen=True)
class TextLabeller:
    """Gives a sentence the reading with the highest score, from its own words alone."""

    vocabulary: list[str]
    readings: list[str]
    weights: Float[np.ndarray, "reading feature"]
    bias: Float[np.ndarray, " reading"]
    prompts: frozenset[str]
    """The hashes of the prompts whose traces it was fitted on."""

    @staticmethod
    @cache
    def packaged() -> "TextLabeller":
        with reading_h5(PACKAGED, "labeller") as file:
            names = json.loads(file["names"][:].tobytes())
            weights, bias = file["weights"][:].astype(np.float32), file["bias"][:]
        return TextLabeller(names["vocabulary"], names["readings"], weights, bias, frozenset(names["prompts"]))

    def save(self, path: Path) -> None:
        names = json.dumps({"vocabulary": self.vocabulary, "readings": self.readings, "prompts": sorted(self.prompts)})
        arrays = {"names": np.frombuffer(names.encode(), np.uint8), "weights": self.weights.astype(np.float16)}
        with writing_h5(path, "labeller") as file:
            for name, values in (arrays | {"bias": self.bias}).items():
                file.create_dataset(name, data=values, fletcher32=True, compression="gzip")

    def suits(self, item: Item) -> bool:
        """Returns whether the item has a pragmatic reading, and names no other trigger than *some* and *or*."""
        return bool(item.pragmatic) and (item.trigger is None or item.trigger.lower() in TRIGGERS)

    def saw(self, item: Item) -> bool:
        return digest(item.text) in self.prompts

    def label(self, traces: Sequence[Trace]) -> Labels:
        if not (texts := {place_of(t, sentence): sentence.text for t in traces for sentence in t.sentences}):
            return {}
        best = (_rows(texts.values(), self.vocabulary) @ self.weights.T + self.bias).argmax(axis=1)
        return {place: Label(self.readings[index], CREDIT) for place, index in zip(texts, best, strict=True)}


def fit_labeller(*runs: Run) -> TextLabeller:
    """Fits a labeller on the labels that files have given some runs, leaving out the `test` split."""
    labels = {place: label for run in runs for place, label in load_labels(run).from_files.items()}
    traces = [trace for run in runs for trace in run.traces if trace.item.split != "test"]
    every = [(trace, sentence) for trace in traces for sentence in trace.sentences]
    known = [pair for pair in every if place_of(*pair) in labels]
    texts, readings = [sentence.text for _, sentence in known], [labels[place_of(*pair)].reading for pair in known]
    counter = CountVectorizer(analyzer=features_of, min_df=FEWEST_SENTENCES).fit(texts)
    vocabulary = counter.get_feature_names_out().tolist()
    weights = {reading: 1 if reading == NONE else STATEMENT_WEIGHT for reading in readings}
    model = LogisticRegression(C=INVERSE_PENALTY, class_weight=weights, max_iter=1000)
    model.fit(_rows(texts, vocabulary), readings)
    prompts = frozenset(digest(trace.item.text) for trace, _ in known)
    return TextLabeller(vocabulary, model.classes_.tolist(), model.coef_, model.intercept_, prompts)
