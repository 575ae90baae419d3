"""A probe for the current reading: the log-odds that a forced answer would give, from trace tokens alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.linear import CrossFit, LinearMap
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.splits import TooFewTraces, assign_folds, distinct_thinking


@dataclass(frozen=True, eq=False)
class Probe:
    map: LinearMap
    origin: Origin

    @property
    def layer(self) -> int:
        return self.map.layer

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """The estimated log-odds after 0, 1, 2, ... thinking tokens. Each sees only the tokens up to it."""
        return self.map.along(trace)[:, 0]

    def save(self, path: str | Path) -> None:
        with writing_h5(Path(path), "probe") as file:
            file.attrs["origin"] = self.origin.model_dump_json()
            self.map.write(file.create_group("map"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_h5(Path(path), "probe") as file:
            return cls(LinearMap.read(file["map"]), Origin.model_validate_json(file.attrs["origin"]))


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe for new traces, and for each of the run's own a probe that never saw its item group."""

    fit: CrossFit
    origin: Origin

    @classmethod
    def of(cls, run: Run) -> Self:
        traces = distinct_thinking(run.traces)
        assign_folds(traces)  # the plainest reason for giving up comes first
        targets = np.concatenate([trace.log_odds for trace in traces])
        if (targets > 0).all() or (targets <= 0).all():
            raise TooFewTraces("Every forced answer takes the same reading, so there is a single class to tell apart.")
        fit = CrossFit.of(traces, [trace.cuts for trace in traces], targets[:, None], run.layers)
        return cls(fit, Origin.of(run, traces))

    @property
    def probe(self) -> Probe:
        return Probe(self.fit.maps[-1], self.origin)

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """Out of fold."""
        return Probe(self.fit.without(trace.item.group), self.origin).track(trace)
