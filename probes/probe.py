"""A probe on trace tokens: by default for the current reading, the log-odds that a forced answer would give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import scipy.special
from jaxtyping import Float

from secondthoughts.activations import Item, ModelInfo, Run, Trace, UserError
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.features import Feature, features_of
from secondthoughts.probes.linear import CrossFit, LinearMap
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.refits import METHODS, refit
from secondthoughts.probes.splits import FOLDS, TooFewTraces
from secondthoughts.probes.targets import TARGETS, Rows
from secondthoughts.probes.tuning import VIEWS


@dataclass(frozen=True, eq=False)
class Probe:
    map: LinearMap
    origin: Origin
    reading: str
    """What it follows: `pragmatic` against literal, or `correct` against wrong. The two are never mixed in a fit."""
    target: str = "current"
    options: tuple[str, ...] = ()
    """With the target `options`, the option of each of the map's outputs. It then follows either reading."""

    @property
    def layer(self) -> int:
        """The one that weighs most."""
        return self.map.features[0].layer

    @property
    def layers(self) -> tuple[int, ...]:
        """All that a trace must have recorded."""
        return self.map.layers

    def suits(self, item: Item) -> bool:
        return set(item.options) == set(self.options) if self.options else item.reading == self.reading

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """The estimated log-odds after 0, 1, 2, ... thinking tokens. Each sees only the tokens up to it."""
        return self.log_odds(self._outputs(trace), trace.item)

    def track_options(self, trace: Trace) -> Float[np.ndarray, "token option"]:
        """The estimated log-probability of each of the item's options, from a probe with the target `options`."""
        return scipy.special.log_softmax(self._outputs(trace)[:, self._columns(trace.item)], axis=1)

    def log_odds(self, outputs: Float[np.ndarray, "token output"], item: Item) -> Float[np.ndarray, " token"]:
        """From the outputs of its map."""
        return item.log_odds(outputs[:, self._columns(item)]) if self.options else outputs[:, 0]

    def _outputs(self, trace: Trace) -> Float[np.ndarray, "token output"]:
        if trace.model:
            self.origin.check(trace.model)
        return self.map.along(trace)

    def _columns(self, item: Item) -> list[int]:
        if set(item.options) != set(self.options):
            known = f"the options {list(self.options)}" if self.options else f"the {self.reading} reading"
            raise UserError(f"This probe follows {known}, and not the options {list(item.options)}.")
        return [self.options.index(option) for option in item.options]

    def save(self, path: str | Path) -> None:
        with writing_h5(Path(path), "probe") as file:
            file.attrs.update(origin=self.origin.model_dump_json(), reading=self.reading, target=self.target)
            file.attrs["options"] = list(self.options)
            self.map.write(file.create_group("map"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_h5(Path(path), "probe") as file:
            origin, about = Origin.model_validate_json(file.attrs["origin"]), file.attrs
            target, options = about.get("target", "current"), tuple(about.get("options", ()))
            return cls(LinearMap.read(file["map"]), origin, about["reading"], target, options)

    @classmethod
    def packaged(cls) -> Self:
        """The reference run's probe for the pragmatic reading in SmolLM3-3B."""
        return cls.load(Path(__file__).with_name("SmolLM3-3B.h5"))

    def for_model(self, model: ModelInfo) -> Self:
        """The same probe, on your word that this model has the weights that it was fitted on."""
        return replace(self, origin=self.origin.model_copy(update={"model": model}))


def check_names(target: str, method: str) -> None:
    for kind, name, known in (("target", target, TARGETS), ("method", method, METHODS)):
        if name not in known:
            raise UserError(f"There is no {kind} {name!r}. The {kind}s are {', '.join(known)}.")


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe for new traces, and for each of the run's own a probe that never saw its item group."""

    probe: Probe
    fit: CrossFit
    rows: Rows
    maps: Sequence[LinearMap]
    """One without each fold."""

    @classmethod
    def of(
        cls, run: Run, target: str = "current", *, method: str = "ridge", features: Sequence[Feature] | None = None
    ) -> Self:
        """Ridge blends all features. The other methods take the one on which ridge does best."""
        check_names(target, method)
        rows = TARGETS[target](run.traces)
        fit = CrossFit.of(
            rows.traces, rows.cuts, rows.targets, features_of(run.layers) if features is None else features
        )
        maps = dict(enumerate(fit.maps)) if method == "ridge" else refit(fit, rows, [method])[method].maps
        if len(maps) < VIEWS:
            raise TooFewTraces(f"The {method} method needs every class in every training set, and one lacks a class.")
        probe = Probe(maps[FOLDS], Origin.of(run, rows.traces), rows.traces[0].item.reading, target, rows.options)
        return cls(probe, fit, rows, [maps[fold] for fold in range(FOLDS)])

    @cached_property
    def _by_layer(self) -> dict[int, CrossFit]:
        layers = {feature.layer for feature in self.fit.fits}
        return {layer: self.fit.only(lambda feature: feature.layer == layer) for layer in layers}  # noqa: B023

    def track(self, trace: Trace, layer: int | None = None) -> Float[np.ndarray, " token"]:
        """Out of fold. With a layer, by ridge on that layer alone."""
        maps = [*self.maps, self.probe.map] if layer is None else self._by_layer[layer].maps
        return replace(self.probe, map=maps[self.fit.groups.get(trace.item.group, FOLDS)]).track(trace)
