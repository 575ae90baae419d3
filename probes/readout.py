"""The `entertained` readout: answer early, from activations, where further thinking is likely to do harm."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.crossfit import CrossFit
from secondthoughts.probes.features import features_of
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.splits import TooFewTraces, assign_folds
from secondthoughts.probes.targets import Rows

HALF_LIVES = (0.0, 32.0)
EARLY_SHARE = 1 / 8
LEAST_GAIN = 0.1
"""An answer from activations is sometimes wrong, so where thinking does no harm it is better left to go on."""


def early_cut(traces: Sequence[Trace]) -> int:
    """What counts as early: the first shared cut from an eighth of the median length on. No answer has a say in it."""
    lengths = np.sort([trace.thinking_tokens for trace in traces])
    wanted = max(EARLY_SHARE * float(np.median(lengths)), 1)
    cuts, counts = np.unique(np.concatenate([trace.cuts for trace in traces]), return_counts=True)
    # Ends, sentences and refinement add cuts that few traces share.
    running = len(lengths) - np.searchsorted(lengths, cuts)
    return int(next(iter(cuts[(cuts >= wanted) & (counts == running)]), lengths[-1]))


def final_answer(trace: Trace) -> str:
    """The written answer, or the forced one where the model wrote none, so that no trace loses by running long."""
    return trace.answer or trace.forced_answer


@dataclass(frozen=True, eq=False)
class Readout:
    """At one early cut a gate estimates what answering now would gain. If that is enough, a second map answers."""

    options: tuple[str, ...]
    cut: int
    gate: LinearMap
    answer: LinearMap
    origin: Origin

    def decide(self, trace: Trace) -> str | None:
        """The answer after `cut` thinking tokens, or None to let the model think on. Uses no label or later token."""
        if trace.model:
            self.origin.check(trace.model)
        if trace.thinking_tokens <= self.cut or tuple(sorted(trace.item.options)) != self.options:
            return None
        if self.gate.along(trace)[self.cut, 0] <= 0:
            return None
        return self.options[int(self.answer.along(trace)[self.cut].argmax())]

    def save(self, path: str | Path) -> None:
        with writing_h5(Path(path), "readout") as file:
            file.attrs.update(method="entertained", options=list(self.options), cut=self.cut)
            file.attrs["origin"] = self.origin.model_dump_json()
            self.gate.write(file.create_group("gate"))
            self.answer.write(file.create_group("answer"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_h5(Path(path), "readout") as file:
            maps = LinearMap.read(file["gate"]), LinearMap.read(file["answer"])
            origin = Origin.model_validate_json(file.attrs["origin"])
            return cls(tuple(file.attrs["options"]), int(file.attrs["cut"]), *maps, origin)


@dataclass(frozen=True, eq=False)
class ReadoutFit:
    """A readout for new traces, and for each of the run's own a readout that never saw its item group."""

    readout: Readout
    gates: CrossFit
    answers: CrossFit

    @classmethod
    def of(cls, run: Run) -> Self:
        natural = [trace for trace in run.traces if trace.dose == "natural" and trace.thinking_tokens]
        assign_folds(natural)  # the plainest reason for giving up comes first
        # It learns options by their text. "The pragmatic one" would need the label that it may not see.
        options = Counter(tuple(sorted(trace.item.options)) for trace in natural).most_common(1)[0][0]
        cut = early_cut(natural)
        traces = [t for t in natural if t.thinking_tokens > cut and tuple(sorted(t.item.options)) == options]
        try:
            assign_folds(traces)
        except TooFewTraces as error:
            raise TooFewTraces(f"Too few traces share their options and outlast cut {cut}. {error}") from None
        cuts = [trace.cuts[trace.cuts <= cut] for trace in traces]
        logprobs = np.concatenate(
            [t.option_logprobs[t.cuts <= cut][:, [t.item.options.index(o) for o in options]] for t in traces]
        ).astype(np.float64)
        gains = np.repeat([float(_gain(trace, cut)) for trace in traces], list(map(len, cuts)))
        if gains.min() == gains.max() or gains.max() <= 0:
            what = "every trace" if gains.max() > 0 else "no trace"
            raise TooFewTraces(f"The answer at cut {cut} beats the final one in {what}, so a gate has a single class.")
        features = features_of(run.layers, HALF_LIVES)
        gates = CrossFit.of(Rows(traces, cuts, gains[:, None] - LEAST_GAIN), features)
        answers = CrossFit.of(Rows(traces, cuts, logprobs - logprobs.mean(axis=1, keepdims=True)), features)
        return cls(Readout(options, cut, gates.maps[-1], answers.maps[-1], Origin.of(run, traces)), gates, answers)

    def decide(self, trace: Trace) -> str | None:
        """Out of fold."""
        group = trace.item.group
        return replace(self.readout, gate=self.gates.without(group), answer=self.answers.without(group)).decide(trace)


def _gain(trace: Trace, cut: int) -> int:
    return (trace.forced_answer_at(cut) == trace.item.expected) - (final_answer(trace) == trace.item.expected)
