"""Fitting a reading probe on sentences that are labelled +1, -1 or 0."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations import Run, Trace
from secondthoughts.probes.features import Feature, features_of, nearest_layers
from secondthoughts.probes.fitting.domains import origin_of
from secondthoughts.probes.fitting.ridge import Matrix
from secondthoughts.probes.fitting.spool import feature_rows
from secondthoughts.probes.fitting.stacking import Stack, Stacked, balancing_weights
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.fitting.tuning import VIEWS
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.probe import ReadingProbe
from secondthoughts.probes.splits import FOLDS, TooFewTraces
from secondthoughts.probes.statements import COMING, SIDE, STATING, Memory, Reading, reading_of

DEPTHS = (1 / 3, 1 / 2, 2 / 3)
CONTEXT = 64.0
"""The half-life, in tokens, of one more feature for what will be stated next."""
INSIDE = 0.25
"""The weight of a row inside a sentence, against the one at its end. Without such rows a track flickers."""

Key = TypeVar("Key")


class Sentences(Rows):
    """Rows at the ends of labelled sentences, and perhaps inside them. The target is what the sentence states."""

    @property
    def stated(self) -> Int[np.ndarray, " row"]:
        return self.targets[:, 0].astype(int)

    @cached_property
    def ends(self) -> Bool[np.ndarray, " row"]:
        return self.at(lambda trace, cuts: np.isin(cuts, [sentence.end for sentence in trace.sentences]))

    @cached_property
    def last(self) -> Int[np.ndarray, " row"]:
        """The reading that the trace has stated last, at an earlier row."""
        return np.concatenate([_carried(np.append(0, stated[:-1])) for stated in self.by_trace(self.stated)])

    @cached_property
    def coming(self) -> Int[np.ndarray, " row"]:
        """The reading that this row's sentence states, or else the next one in its trace."""
        return np.concatenate([_carried(stated[::-1])[::-1] for stated in self.by_trace(self.stated)])

    @cached_property
    def forced(self) -> np.ndarray:
        """The option that is forced at each row's cut, or at the latest one before it."""
        return self.at(lambda trace, cuts: np.array([trace.forced_answer_at(cut) for cut in cuts], str))

    def by_trace(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(list(map(len, self.cuts)))[:-1])


def _carried(stated: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    return stated[np.maximum.accumulate(np.where(stated, np.arange(len(stated)), 0))]


def sentence_rows(stated: Mapping[Trace, Int[np.ndarray, " _sentence"]], *, inside: bool = False) -> Sentences:
    """Returns a row at each sentence's end. With `inside` it has one more, at a random token of its own."""
    cuts, targets = [], []
    for trace, readings in stated.items():
        starts, ends = np.array([(sentence.start, sentence.end) for sentence in trace.sentences]).T
        within = np.random.default_rng(list(trace.id.encode())).integers(starts, ends) + 1
        cuts.append(np.union1d(ends, within) if inside else ends)
        targets.append(readings[np.searchsorted(ends, cuts[-1])])
    return Sentences(list(stated), cuts, np.concatenate(targets).astype(float)[:, None])


def statement_features(layers: Sequence[int]) -> list[Feature]:
    """Returns the features that tell what a sentence states: the latest residual, and the mean over the sentence."""
    return [Feature(layer, in_sentence=in_sentence) for layer in layers for in_sentence in (False, True)]


def side_stack(rows: Sentences, learns: Bool[np.ndarray, " row"] | bool = True) -> Stack:
    """Returns a fit for which reading is stated, in which the forced answer and the question's side tell nothing."""
    stating = learns & (rows.stated != 0)
    answers = np.char.add(np.char.add(rows.answers, "/"), rows.forced)
    weights = balancing_weights(rows.stated, answers, stating & rows.ends, rows.folds)
    return Stack(rows.stated > 0, rows.folds, stating, weights * np.where(rows.ends, 1, INSIDE))


class StatementFit(Generic[Key]):
    """The three outputs of a reading probe, on any features: residuals, or for a baseline the text."""

    def __init__(self, rows: Sentences) -> None:
        if (fewest := min(len(set(rows.groups[rows.fitted & (rows.stated == side)])) for side in (1, -1))) < FOLDS:
            raise TooFewTraces(f"It takes {FOLDS} item groups that state each reading, and one is stated in {fewest}.")
        everywhere, weights = np.ones(len(rows.stated), bool), np.where(rows.ends, 1, INSIDE)
        will_state = rows.ends & (rows.coming != 0)
        balance = balancing_weights(rows.coming, rows.forced, will_state, rows.folds)
        self.rows = rows
        self.stacks: dict[int, Stack[Key]] = {
            SIDE: side_stack(rows),
            STATING: Stack(rows.stated != 0, rows.folds, everywhere, weights),
            COMING: Stack(rows.coming > 0, rows.folds, will_state, balance),
        }

    def add(self, key: Key, chunks: Iterable[Matrix], outputs: Sequence[int], standardise: bool = True) -> None:
        """Fits one more feature for some of the outputs."""
        for output in outputs:
            self.stacks[output].add(key, chunks, standardise)

    @cached_property
    def combined(self) -> list[Stacked[Key]]:
        """Each output's sum of its fits. The last has the memory as a further term."""
        rows = self.rows
        side, stating = (self.stacks[output].combine(rows.ends) for output in (SIDE, STATING))
        memory = np.stack([self._memory(side.estimates[view], stating.estimates[view]) for view in range(VIEWS)])
        return [side, stating, self.stacks[COMING].combine(rows.stated == 0, memory)]

    def _memory(self, side: np.ndarray, stating: np.ndarray) -> Float[np.ndarray, " row"]:
        by_trace = zip(*map(self.rows.by_trace, (side, stating, self.rows.ends)), strict=True)
        return np.concatenate([Memory().advance(*parts) for parts in by_trace])

    def out_of_fold(self) -> Reading:
        """Returns the reading at every row, by fits that never saw the row's item group."""
        outputs = np.column_stack([output.out_of_fold for output in self.combined])
        return reading_of(outputs, np.zeros(len(outputs)))  # the estimates hold the memory's share already


def reading_layers(run: Run) -> list[int]:
    """Returns the recorded layers that a reading probe reads."""
    if not run.layers:
        raise TooFewTraces("No layer is recorded for all traces. `secondthoughts record` adds residuals.")
    return nearest_layers(run.layers, run.manifest.model.n_layers, DEPTHS)


@dataclass(frozen=True, eq=False)
class ReadingFit:
    """A `probe` for new traces, and for each of the run's own a probe that never saw its item group."""

    rows: Sentences
    views: Sequence[ReadingProbe]

    @property
    def probe(self) -> ReadingProbe:
        return self.views[FOLDS]

    def read(self, trace: Trace) -> Reading:
        return self.views[self.rows.view_without(trace)].read(trace)


def fit_reading(run: Run, stated: Mapping[Trace, Int[np.ndarray, " _sentence"]]) -> ReadingFit:
    """Fits a reading probe on what some traces' sentences state. It raises `TooFewTraces` if they cannot support it."""
    layers = reading_layers(run)
    features = statement_features(layers) + features_of(layers, [CONTEXT])
    fit = StatementFit[Feature](rows := sentence_rows(stated, inside=True))
    for feature, spool in feature_rows(rows.traces, rows.cuts, features):
        fit.add(feature, spool, (COMING,) if feature.half_life else (SIDE, STATING, COMING))
    origin, carries = origin_of(run, rows.traces), fit.combined[COMING].shares[:, -1]
    views = [ReadingProbe(_map(fit.combined, view), origin, carry=float(carries[view])) for view in range(VIEWS)]
    return ReadingFit(rows, views)


def _map(outputs: Sequence[Stacked[Feature]], view: int) -> LinearMap:
    weights = [output.weights(view) for output in outputs]
    shares = dict(zip(outputs[SIDE].fits, outputs[SIDE].shares[view], strict=True))
    features = sorted(weights[COMING], key=lambda feature: -shares.get(feature, 0))
    unused = np.zeros_like(next(iter(weights[SIDE].values())))
    weight = np.array([[terms.get(feature, unused) for terms in weights] for feature in features], np.float32)
    return LinearMap(tuple(features), weight.swapaxes(1, 2), np.array([output.bias(view) for output in outputs]))
