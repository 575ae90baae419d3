"""Fitting a readout on some item groups, and calibrating its threshold on others."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.probes.changes import MARGIN
from secondthoughts.probes.features import Feature, features_of, nearest_layers
from secondthoughts.probes.fitting.directions import Stated
from secondthoughts.probes.fitting.domains import domain_layer, fit_domain, origin_of
from secondthoughts.probes.fitting.targets import Rows
from secondthoughts.probes.readout.hold import fit_hold
from secondthoughts.probes.readout.maps import HeldOutMaps
from secondthoughts.probes.readout.promise import Calibration, Promise, thresholds_of
from secondthoughts.probes.readout.rule import Method, Readout, as_method, places
from secondthoughts.probes.readout.signals import Signal, final_answer, signal_along
from secondthoughts.probes.splits import (
    FOLDS,
    TooFewTraces,
    assign_folds,
    assign_wording_folds,
    held_out,
    natural_traces,
    without_test,
    wording_of,
)

DEPTHS = (0.5, 0.66)
HOLD_DEPTH = 0.5
HALF_LIVES = (8.0, 64.0)
LASTING = 1e6
"""The half-life of the state before thinking, which tells the kind of question."""
LEAST_GAIN = 0.1
"""An answer from activations is sometimes wrong, so where thinking does no harm it is better left to go on."""
LEAST = {"entertained": LEAST_GAIN, "settled": 0.0}
"""The lowest score at which a method may choose an option, whatever its promise would allow."""
LEAST_CHANCE = 0.5
"""And the lowest at which one may act that scores a single chance."""


def is_implicature(item: Item) -> bool:
    """Returns whether the pragmatic answer is the right one."""
    return item.expected == item.pragmatic


def is_literal(item: Item) -> bool:
    """Returns whether the item has a correct answer that is not the pragmatic one."""
    return item.correct is not None and not is_implicature(item)


@dataclass(frozen=True, eq=False)
class Split:
    """Which traces a rule learns from, and which calibrate it. With too few for a guarantee, all do both, by folds."""

    promise: Promise
    literal_only: bool
    fitting: list[Trace]
    calibrating: list[Trace]
    guaranteed: bool
    testing: list[Trace]
    """The `test` split, which is only scored."""
    wording_folds: Mapping[str, int] = field(default_factory=dict)
    """For a promise about new wordings, the folds in which the fitted ones are held out."""

    @property
    def unfitted(self) -> list[Trace]:
        """The traces to score on: under a guarantee the map saw none of them, and else it is applied out of fold."""
        return self.calibrating + self.testing

    @property
    def groups_needed(self) -> int:
        """How many item groups under the promise must be set apart, of which a fifth test at a time."""
        return math.ceil(self.promise.groups_needed * FOLDS / (FOLDS - 1))

    @cached_property
    def folds(self) -> dict[str, int]:
        return assign_folds(self.calibrating)

    def across_wordings(self) -> "Split":
        """Returns a split in which every trace both fits, and calibrates under a map without its wording and group.

        The saved map is not among those, so setting groups apart from it would only waste them.
        """
        usable = list(dict.fromkeys([*self.fitting, *self.calibrating]))
        split = replace(self, fitting=usable, calibrating=usable, wording_folds=assign_wording_folds(usable))
        return replace(split, guaranteed=split.has_enough_groups)

    @property
    def has_enough_groups(self) -> bool:
        """Whether the promise can be proved without any one fold."""
        fewest = min(len({trace.item.group for trace in self.covered(fold)}) for fold in range(FOLDS))
        return fewest >= self.promise.groups_needed

    def covered(self, without: int | None = None) -> list[Trace]:
        """Returns the calibrating traces that the promise is about, without those of one fold."""
        kept = [trace for trace in self.calibrating if self.folds[trace.item.group] != without]
        return [trace for trace in kept if is_literal(trace.item) or not self.literal_only]


def split_traces(traces: Sequence[Trace], promise: Promise, literal_only: bool) -> Split:
    """Returns a split in which the item groups outside `train` and `test` calibrate.

    Where they are too few for a guarantee, others join them, up to half of all.
    """
    usable = without_test(traces)
    groups = sorted({trace.item.group for trace in usable}, key=digest)
    tested = {trace.item.group for trace in traces}.difference(groups)
    testing = [trace for trace in traces if trace.item.group in tested]
    named = {trace.item.group for trace in usable if held_out(trace)}
    if len(named) == len(groups):
        named = set()
    lacking = max(math.ceil(len(groups) / 2) - len(named), 0)
    joining = [group for group in groups if group not in named][::2][:lacking]
    for apart in (named, named.union(joining)):
        if min(len(apart), len(groups) - len(apart)) < FOLDS:
            continue
        fitting, calibrating = ([t for t in usable if (t.item.group in apart) == side] for side in (False, True))
        split = Split(promise, literal_only, fitting, calibrating, True, testing)
        if split.has_enough_groups:
            return split
    return Split(promise, literal_only, usable, usable, False, testing)


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Any rule's signals on a run, with thresholds that no trace had a say in for itself."""

    split: Split
    signals: Mapping[Trace, Signal]
    least: float = -np.inf
    left_alone: frozenset[Trace] = frozenset()
    """The traces outside the rule's domain. The promise holds even so, as leaving alone changes no answer."""
    must_gain: bool = False
    """Whether the rule is there to win answers back. Its promise says nothing of implicatures, where it could harm."""

    @cached_property
    def applied(self) -> dict[Trace, Signal]:
        """The signals as the rule acts on them, with no check in a trace that it leaves alone."""
        return {t: signal_along(t) if t in self.left_alone else signal for t, signal in self.signals.items()}

    @cached_property
    def thresholds(self) -> np.ndarray:
        return thresholds_of([self.signals[trace] for trace in self.split.fitting], self.least)

    def threshold(self, without: int | None = None, *, plain: bool = False) -> float:
        """Returns the threshold that is calibrated without one fold. A `plain` one has no guarantee."""
        signals = [self.signals[trace] for trace in self.split.covered(without)]
        lowest = self.split.promise.threshold(signals, self.thresholds, guaranteed=self.split.guaranteed and not plain)
        return self._most_gaining(lowest, without) if self.must_gain else lowest

    def _most_gaining(self, lowest: float, without: int | None) -> float:
        """Returns the lowest threshold from `lowest` up that gains most on implicatures, or infinity if none gains."""
        thresholds = np.append(np.inf, self.thresholds[self.thresholds >= lowest])
        right = np.zeros(len(thresholds))
        for trace in self.split.calibrating:
            if is_implicature(trace.item) and self.split.folds[trace.item.group] != without:
                signal = self.applied[trace]
                right += signal.answers[signal.ending(thresholds)] == trace.item.target
        return float(thresholds[right == right.max()][-1]) if right.max() > right[0] else math.inf

    def endings(self, *, plain: bool = False) -> dict[Trace, int]:
        """Returns where each trace ends, as a place in its `applied` signal."""
        thresholds = {fold: self.threshold(fold, plain=plain) for fold in (*range(FOLDS), None)}
        fold_of = self.split.folds.get
        return {t: int(signal.ending(thresholds[fold_of(t.item.group)])) for t, signal in self.applied.items()}

    @property
    def calibration(self) -> Calibration:
        split = self.split
        return Calibration(
            promise=split.promise,
            literal_only=split.literal_only,
            groups=len({trace.item.group for trace in split.covered()}),
            wordings=len(set(map(wording_of, split.covered()))) if split.wording_folds else 0,
            guaranteed=split.guaranteed,
            threshold=self.threshold(),
            plain_threshold=self.threshold(plain=True),
        )


@dataclass(frozen=True, eq=False)
class ReadoutFit:
    """A readout for new traces, and for each of the run's own a signal by a map that never saw its item group."""

    readout: Readout
    calibrated: Calibrated

    def prompt_gate(self, layers: Sequence[int]) -> Calibrated:
        """Returns a rival that reads no thinking, and gives the first forced answer if it seems rightly pragmatic."""
        split, readout = self.calibrated.split, self.readout
        wanted = np.array([_wanted(trace.item, readout.options_of(trace.item) or ()) for trace in split.fitting])
        rows = Rows(split.fitting, [np.array([0])] * len(wanted), wanted)
        maps = HeldOutMaps(rows, features_of(layers, [0.0]), split.wording_folds)

        def signal(trace: Trace) -> Signal:
            if (options := readout.options_of(trace.item)) is None:
                return signal_along(trace)
            answer = trace.forced_answer_at(0)
            (chances,) = maps.without(trace).along(lambda layer: trace.first_state(layer)[None], [])
            return signal_along(trace, [0], [chances[options.index(answer)]], [answer], suffixes=np.array([1]))

        # It leaves the same traces alone, so that the two differ only in whether they read the thinking.
        return replace(self.calibrated, signals={t: signal(t) for t in self.calibrated.signals})


def fit_readout(
    run: Run,
    method: str = "entertained",
    promise: Promise | None = None,
    *,
    forced: bool = False,
    without: Collection[str] = (),
    stated: Stated | None = None,
    new_wordings: bool = False,
) -> ReadoutFit:
    """Fits a readout on a run's natural traces, and calibrates its threshold to keep the promise.

    The item groups in `without` neither fit nor calibrate it. `stated` has by trace id an array with +1, -1 or 0 for
    the reading that each sentence states. `steered` needs it, and without it `entertained` learns the reading from
    forced answers alone. With `new_wordings`, each trace calibrates under a fit that never saw its wording. It raises
    `TooFewTraces` if the run cannot support it.
    """
    kind, natural, promise, stated = as_method(method), natural_traces(run.traces), promise or Promise(), stated or {}
    traces = [trace for trace in natural if trace.thinking_tokens and trace.item.group not in without]
    assign_folds(traces)  # the plainest reason for giving up comes first
    options, traces = ((), traces) if kind == "steered" else _shared_options(traces)
    split = _split_for(kind, traces, promise)
    split = split.across_wordings() if new_wordings else split
    stride, n_layers = run.manifest.recording.cut_every, run.manifest.model.n_layers
    layers, hold = nearest_layers(run.layers, n_layers, DEPTHS), None
    if kind == "steered" and layers:
        hold = fit_hold(split.fitting, stated, *nearest_layers(run.layers, n_layers, [HOLD_DEPTH]))

    cuts = [trace.cuts[trace.cuts % stride == 0] for trace in split.fitting]
    targets = [_targets(t, checks, options, kind, stated) for t, checks in zip(split.fitting, cuts, strict=True)]
    features = features_of(layers, HALF_LIVES) + [Feature(layer, LASTING, start_only=True) for layer in layers]
    maps = HeldOutMaps(Rows(split.fitting, cuts, np.concatenate(targets)), features, split.wording_folds)
    domain, domain_without = fit_domain(split.calibrating, domain_layer(layers, n_layers), by_wording=new_wordings)
    origin, is_forced = origin_of(run, traces), (forced or not options) and not hold
    readout = Readout(kind, options, maps.whole, stride, origin, Calibration(), is_forced, domain, hold)

    anywhere = replace(readout, domain=replace(domain, limit=math.inf))
    signals = {trace: replace(anywhere, map=maps.without(trace)).signal(trace) for trace in natural}
    outside = frozenset(t for t in natural if not domain_without(t).holds(t.first_state(domain.layer)))
    calibrated = Calibrated(
        split, signals, LEAST[kind] if options else LEAST_CHANCE, outside, must_gain=kind == "entertained"
    )
    return ReadoutFit(replace(readout, calibration=calibrated.calibration), calibrated)


def _split_for(method: Method, traces: Sequence[Trace], promise: Promise) -> Split:
    usable, is_remedy = without_test(traces), method != "settled"
    if is_remedy and not any(is_implicature(t.item) and final_answer(t) != t.item.target for t in usable):
        raise TooFewTraces("No trace ends against a pragmatic answer that is right, so there is nothing to win back.")
    leaves_out = promise.measure == "lost" and not all(is_literal(trace.item) for trace in usable)
    split = split_traces(traces, promise, literal_only=is_remedy or leaves_out)
    if not (is_remedy or split.covered()):
        raise TooFewTraces("The run has no literal question, which a promise about lost answers needs.")
    return split


def _shared_options(traces: Sequence[Trace]) -> tuple[tuple[str, ...], list[Trace]]:
    """Returns the commonest options and their traces: by their text if most traces have them, else by their place."""
    deciding = without_test(traces)
    texts, count = Counter(tuple(sorted(trace.item.options)) for trace in deciding).most_common(1)[0]
    if 2 * count > len(deciding):
        options, kept = texts, [trace for trace in traces if set(trace.item.options) == set(texts)]
    else:
        options = places(Counter(len(trace.item.options) for trace in deciding).most_common(1)[0][0])
        kept = [trace for trace in traces if len(trace.item.options) == len(options)]
    try:
        assign_folds(kept)
    except TooFewTraces as error:
        raise TooFewTraces(f"Too few traces have options alike. {error}") from None
    return options, kept


def _wanted(item: Item, options: Sequence[str]) -> list[float]:
    return [float(is_implicature(item) and option == item.target) for option in options]


def _targets(trace: Trace, cuts: np.ndarray, options: tuple[str, ...], method: Method, stated: Stated) -> np.ndarray:
    """Returns a trace's targets at these cuts, in the order of the outputs of `Readout.map`."""
    item = trace.item
    if method == "steered":
        return np.full((len(cuts), 1), float(is_implicature(item)))
    if not options:  # the correct answer has no say, so a wrong one settles too
        return (cuts[:, None] >= (math.inf if trace.settled_at is None else trace.settled_at)).astype(float)
    texts = item.options if options == places(len(options)) else options
    logprobs = trace.logprobs_at(cuts)[:, list(map(item.options.index, texts))].astype(np.float64)
    log_odds = logprobs[:, :-1] - logprobs[:, -1:]
    if method == "settled":
        return np.column_stack([log_odds, np.diff(np.sort(logprobs, axis=1))[:, -1]])
    lasting = [*(option == final_answer(trace) for option in texts[:-1]), *_wanted(item, texts)]
    return np.column_stack([log_odds, np.tile(lasting, (len(cuts), 1)), _holds_reading(trace, cuts, stated)])


def _holds_reading(trace: Trace, cuts: np.ndarray, stated: Stated) -> np.ndarray:
    """Returns whether the last statement is pragmatic or, before there is any, whether the forced answer firmly is."""
    held = (trace.log_odds_at(cuts) >= MARGIN) & bool(trace.item.pragmatic)
    for sentence, reading in zip(trace.sentences, stated.get(trace.id, ()), strict=False):
        if reading:
            held[cuts >= sentence.end] = reading > 0
    return held
