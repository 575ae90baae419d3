"""A probe for the current reading: the log-odds that a forced answer would give, from trace tokens alone."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.linear import CrossFit, LinearMap
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.splits import FOLDS, TooFewTraces, assign_folds, distinct_thinking


@dataclass(frozen=True, eq=False)
class Probe:
    map: LinearMap
    origin: Origin
    reading: str
    """What it follows: `pragmatic` against literal, or `correct` against wrong. The two are never mixed in a fit."""

    @property
    def layer(self) -> int:
        return self.map.layer

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """The estimated log-odds after 0, 1, 2, ... thinking tokens. Each sees only the tokens up to it."""
        return self.map.along(trace)[:, 0]

    def save(self, path: str | Path) -> None:
        with writing_h5(Path(path), "probe") as file:
            file.attrs.update(origin=self.origin.model_dump_json(), reading=self.reading)
            self.map.write(file.create_group("map"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_h5(Path(path), "probe") as file:
            origin = Origin.model_validate_json(file.attrs["origin"])
            return cls(LinearMap.read(file["map"]), origin, file.attrs["reading"])


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe for new traces, and for each of the run's own a probe that never saw its item group."""

    probe: Probe
    fit: CrossFit

    @classmethod
    def of(cls, run: Run) -> Self:
        """It follows the pragmatic reading if enough items have one, and otherwise the correct answer."""
        thinking = distinct_thinking(run.traces)
        groups = Counter(reading for reading, _ in {(trace.item.reading, trace.item.group) for trace in thinking})
        reading = "pragmatic" if groups["pragmatic"] >= min(FOLDS, groups["correct"] + 1) else "correct"
        traces = [trace for trace in thinking if trace.item.reading == reading]
        assign_folds(traces)  # the plainest reason for giving up comes first
        targets = np.concatenate([trace.log_odds for trace in traces])
        if (targets > 0).all() or (targets <= 0).all():
            raise TooFewTraces("Every forced answer takes the same reading, so there is a single class to tell apart.")
        fit = CrossFit.of(traces, [trace.cuts for trace in traces], targets[:, None], run.layers)
        return cls(Probe(fit.maps[-1], Origin.of(run, traces), reading), fit)

    def track(self, trace: Trace, layer: int | None = None) -> Float[np.ndarray, " token"]:
        """Out of fold. With a layer, by the best probe on that layer."""
        return replace(self.probe, map=self.fit.without(trace.item.group, layer)).track(trace)
