"""A probe on trace tokens: by default for the current reading, the log-odds that a forced answer would give."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import scipy.special
from jaxtyping import Float

from secondthoughts.activations import Item, ModelInfo, Run, Trace, UserError
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.domain import Domain, DomainFit, FirstState, domain_layer, why_outside
from secondthoughts.probes.features import Feature, usual_features
from secondthoughts.probes.fitting.crossfit import CrossFit
from secondthoughts.probes.fitting.refits import ESTIMATORS, refit
from secondthoughts.probes.fitting.tuning import VIEWS
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.origin import Origin
from secondthoughts.probes.splits import FOLDS, TooFewTraces, without_test
from secondthoughts.probes.targets import TARGETS, Rows

OTHER_OPTIONS = ""
"""The key of the domain for all items whose option has none of its own."""


@dataclass(frozen=True, eq=False)
class Probe:
    map: LinearMap
    origin: Origin
    reading: str
    """What it follows: `pragmatic` against literal, or `correct` against wrong. The two are never mixed in a fit."""
    target: str = "current"
    options: tuple[str, ...] = ()
    """With the target `options`, the option of each of the map's outputs. It then follows either reading."""
    sides: Mapping[str, LinearMap] = field(default_factory=dict)
    """By option, a map for the items whose reading stands for it. `map` is for all others."""
    domains: Mapping[str, Domain] = field(default_factory=dict)
    """By option, the questions like those in which its reading stood for it. A file of format 1 has none."""

    @property
    def layer(self) -> int:
        """The one that weighs most."""
        return next(iter(self.sides.values()), self.map).features[0].layer

    @property
    def layers(self) -> tuple[int, ...]:
        """All that a trace must have recorded."""
        read = {layer for map_ in (self.map, *self.sides.values()) for layer in map_.layers}
        return tuple(sorted(read | {domain.layer for domain in self.domains.values()}))

    def side_of(self, item: Item) -> str | None:
        return item.target if item.reading == self.reading and item.target in self.sides else None

    def map_for(self, item: Item) -> LinearMap:
        return self.map if (side := self.side_of(item)) is None else self.sides[side]

    def suits(self, item: Item) -> bool:
        return set(item.options) == set(self.options) if self.options else item.reading == self.reading

    def why_unsuited(self, item: Item, first_state: FirstState) -> str:
        """Why its track cannot be taken for this item's log-odds, or "" if it can."""
        if not self.suits(item):
            return f"it follows {self._subject}, which this question does not name"
        # A domain of several pragmatic options could not tell a question from its flipped twin.
        may_pool = self.options or self.reading != "pragmatic"
        domain = self.domains.get(item.target) or (self.domains.get(OTHER_OPTIONS) if may_pool else None)
        if self.domains and not domain:
            return f"it was not fitted on enough questions whose {self.reading} answer is {item.target}"
        # Without a label the target is just the first option, and a map for several options could mean its opposite.
        for_one_option = self.side_of(item) or list(self.domains) == [item.target]
        if not (self.options or item.pragmatic or item.correct or for_one_option):
            return "it follows the correct answer, whichever that is, and not a given option"
        if why := why_outside(domain, self.origin, item, first_state):
            return why
        # A question and its flipped twin differ in few words, so the domain of the one often holds the other too.
        named = {option: side for option, side in self.domains.items() if option != OTHER_OPTIONS}
        distances = {option: float(side.distance(first_state(side.layer))) for option, side in named.items()}
        if item.pragmatic in distances and (nearest := min(distances, key=distances.__getitem__)) != item.pragmatic:
            return f"the question is more like those whose pragmatic answer is {nearest}"
        return ""

    def covers(self, trace: Trace) -> bool:
        """Whether a trace's question is like those that it was fitted on, with the reading on the same side."""
        if trace.model:
            self.origin.check(trace.model)
        return not self.why_unsuited(trace.item, lambda layer: trace.residuals(layer)[0])

    @property
    def _subject(self) -> str:
        return f"the options {list(self.options)}" if self.options else f"the {self.reading} reading"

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
        return self.map_for(trace.item).along(trace)

    def _columns(self, item: Item) -> list[int]:
        if set(item.options) != set(self.options):
            raise UserError(f"This probe follows {self._subject}, and not the options {list(item.options)}.")
        return [self.options.index(option) for option in item.options]

    def save(self, path: str | Path) -> None:
        with writing_h5(Path(path), "probe") as file:
            file.attrs.update(origin=self.origin.model_dump_json(), reading=self.reading, target=self.target)
            file.attrs["options"] = list(self.options)
            file.attrs["sides"] = list(self.sides)
            self.map.write(file.create_group("map"))
            for index, side in enumerate(self.sides.values()):
                side.write(file.create_group(f"sides/{index}"))
            file.attrs["domains"] = list(self.domains)
            for index, domain in enumerate(self.domains.values()):
                domain.write(file.create_group(f"domains/{index}"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_h5(Path(path), "probe") as file:
            origin, about = Origin.model_validate_json(file.attrs["origin"]), file.attrs
            sides = {name: LinearMap.read(file[f"sides/{index}"]) for index, name in enumerate(about["sides"])}
            domains = {name: Domain.read(file[f"domains/{at}"]) for at, name in enumerate(about.get("domains", ()))}
            follows = about["reading"], about["target"], tuple(about["options"])
            return cls(LinearMap.read(file["map"]), origin, *follows, sides, domains)

    @classmethod
    def packaged(cls) -> Self:
        """The reference run's probe for the pragmatic reading in SmolLM3-3B."""
        return cls.load(Path(__file__).with_name("SmolLM3-3B.h5"))

    def for_model(self, model: ModelInfo) -> Self:
        """The same probe, on your word that this model has the weights that it was fitted on."""
        return replace(self, origin=self.origin.model_copy(update={"model": model}))


def fit_domains(traces: Sequence[Trace], layer: int, *, by_option: bool = True) -> dict[str, Domain]:
    """A domain for each option that the reading stands for in enough item groups, and one for the rest together.

    They tell a flipped question from a plain one, whose map would read it with the wrong sign.
    """
    traces = without_test(traces)
    groups = Counter(option for option, _ in {(trace.item.target, trace.item.group) for trace in traces})
    parts: dict[str, list[Trace]] = {}
    for trace in traces:
        has_its_own = by_option and groups[trace.item.target] >= FOLDS
        parts.setdefault(trace.item.target if has_its_own else OTHER_OPTIONS, []).append(trace)
    enough = {option: part for option, part in parts.items() if len({trace.item.group for trace in part}) >= FOLDS}
    return {option: DomainFit.of(part, layer).domain for option, part in sorted(enough.items())}


def check_names(target: str, method: str) -> None:
    for kind, name, known in (("target", target, TARGETS), ("method", method, ESTIMATORS)):
        if name not in known:
            raise UserError(f"There is no {kind} {name!r}. The {kind}s are {', '.join(known)}.")


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe for new traces, and for each of the run's own a probe that never saw its item group."""

    probe: Probe
    fits: Mapping[str | None, CrossFit]
    """By ridge: under None on all rows together, and for each side."""
    maps: Mapping[str | None, Mapping[int, LinearMap]]
    """Likewise, by the chosen method: one without each fold, and last the probe's own."""

    @classmethod
    def of(
        cls, run: Run, target: str = "current", *, method: str = "ridge", features: Sequence[Feature] | None = None
    ) -> Self:
        """Ridge blends all features, and anchors the usual ones. The other methods take the one that suits it best."""
        check_names(target, method)
        rows, chosen = TARGETS[target](run.traces), usual_features(run.layers) if features is None else features
        sides = rows.sides()
        made = CrossFit.with_sides(rows, chosen, list(sides.values()), anchored=features is None)
        fits, maps = dict(zip([None, *sides], made, strict=True)), {}
        for side, fit in fits.items():
            own = dict(enumerate(fit.maps)) if method == "ridge" else refit(fit, [method])[method].maps
            if len(own) == VIEWS:
                maps[side] = own
        if None not in maps:
            raise TooFewTraces(f"The {method} method needs every class in every training set, and one lacks a class.")
        about = Origin.of(run, rows.traces), rows.traces[0].item.reading, target, rows.options
        by_side = {side: views[FOLDS] for side, views in maps.items() if side is not None}
        layer = domain_layer([feature.layer for feature in chosen], run.manifest.model.n_layers)
        domains = fit_domains(rows.traces, layer, by_option=not rows.options)
        return cls(Probe(maps[None][FOLDS], *about, by_side, domains), fits, maps)

    @property
    def fit(self) -> CrossFit:
        return self.fits[None]

    @property
    def rows(self) -> Rows:
        return self.fit.rows

    @property
    def out_of_fold(self) -> Float[np.ndarray, "row output"]:
        """By ridge, for each of `rows`."""
        estimates = np.empty(self.rows.targets.shape)
        for fit in self.fits.values():
            estimates[fit.learns] = fit.blend.out_of_fold[fit.learns]
        return estimates

    @cached_property
    def _by_layer(self) -> dict[tuple[str | None, int], CrossFit]:
        return {
            (side, layer): fit.only(layer)
            for side, fit in self.fits.items()
            for layer in {feature.layer for feature in fit.fits}
        }

    def track(self, trace: Trace, layer: int | None = None, *, sides: bool = True) -> Float[np.ndarray, " token"]:
        """Out of fold. With a layer, by ridge on that layer alone. Without `sides`, by the one map for all."""
        side, view = self.probe.side_of(trace.item) if sides else None, self.fit.groups.get(trace.item.group, FOLDS)
        chosen = self.maps[side][view] if layer is None else self._by_layer[side, layer].maps[view]
        return replace(self.probe, map=chosen, sides={}).track(trace)
