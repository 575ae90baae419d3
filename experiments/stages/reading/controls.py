"""Is it the reading that the probe has learnt? Transfer, shuffled labels, each layer alone, and the answer's angle."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import FEW_VALUES, word_of
from secondthoughts.experiments.stages.reading.result import LayerScore, Transfer
from secondthoughts.experiments.stages.reading.text import sentence_words
from secondthoughts.experiments.statistics import Estimate
from secondthoughts.experiments.statistics.intervals import auc
from secondthoughts.probes.features import Feature
from secondthoughts.probes.fitting.directions import angle, mean_difference
from secondthoughts.probes.fitting.reading import Sentences, side_stack, statement_features
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.stacking import Stack, balancing_weights

COLUMNS: dict[str, Callable[[Trace], str]] = {
    "format": lambda trace: trace.item.extra.get("format", ""),
    "pragmatic answer": lambda trace: trace.item.target,
    "word": word_of,
}


def _auc(rows: Sentences, stack: Stack, among: Bool[np.ndarray, " row"] | bool = True) -> Estimate:
    kept = among & np.ones(len(rows.stated), bool)
    return auc(stack.classes[kept], stack.combine().out_of_fold[kept], rows.groups[kept])


def _levels(rows: Sentences) -> Iterator[tuple[str, str, Bool[np.ndarray, " row"]]]:
    """Yields each column and level that can be held out, with its rows."""
    for column, level_of in COLUMNS.items():
        levels = rows.each(level_of)
        names = np.unique(levels[rows.fitted]).tolist()
        for name in names if 1 < len(names) <= FEW_VALUES else ():
            held = levels == name
            if all(len(np.unique(rows.stated[part])) == 2 for part in (held, ~held & rows.fitted)):
                yield column, name, held


def shuffle(rows: Sentences, layers: Sequence[int]) -> Estimate:
    """Fits which reading is stated on shuffled labels, in the middle layer. The rows are statements."""
    stack = side_stack(replace(rows, targets=np.random.default_rng(0).permutation(rows.targets)))
    for feature, spool in feature_rows(rows.traces, rows.cuts, statement_features([layers[len(layers) // 2]])):
        stack.add(feature, spool)
    return _auc(rows, stack)


def transfer(rows: Sentences, layers: Sequence[int]) -> list[Transfer]:
    """Fits which reading is stated once more without each level. The rows are statements."""
    levels = list(_levels(rows))
    stacks = [side_stack(rows, ~held) for *_, held in levels]
    for feature, spool in feature_rows(rows.traces, rows.cuts, statement_features(layers)):
        for stack in stacks:
            stack.add(feature, spool)
    words, found = sentence_words(rows), []
    for (column, level, held), stack in zip(levels, stacks, strict=True):
        by_text = side_stack(rows, ~held)
        by_text.add("sentence", [words], standardise=False)
        probe, text = _auc(rows, stack, held), _auc(rows, by_text, held)
        found.append(Transfer(column=column, level=level, sentences=held.sum(), probe=probe, text=text))
    return found


def sweep(rows: Sentences, layers: Sequence[int]) -> tuple[list[LayerScore], dict[int, Float[np.ndarray, " d_model"]]]:
    """Returns each layer's score, and the stated reading's direction in it. The rows are statements."""
    is_commonest = rows.forced == Counter(rows.forced).most_common(1)[0][0]
    weights = rows.fitted * balancing_weights(rows.stated, is_commonest, rows.fitted, rows.folds)
    scores, directions = [], {}
    for feature, spool in feature_rows(rows.traces, rows.cuts, [Feature(layer, in_sentence=True) for layer in layers]):
        stack = side_stack(rows)
        stack.add(feature, spool)
        directions[feature.layer] = direction = mean_difference(spool, stack.classes, weights)
        halves = [mean_difference(spool, stack.classes, weights * (rows.folds % 2 == half)) for half in range(2)]
        to_answer = angle(direction, mean_difference(spool, is_commonest, weights))
        scores.append(
            LayerScore(layer=feature.layer, auc=_auc(rows, stack), to_answer=to_answer, between_halves=angle(*halves))
        )
    return scores, directions
