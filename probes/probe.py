"""A probe on trace tokens: by default for the current reading, the log-odds that a forced answer would give."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import scipy.special
from jaxtyping import Float

from secondthoughts.activations import Item, ModelInfo, Trace, UserError
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.domain import Domain, FirstState, Origin, why_outside
from secondthoughts.probes.linear import LinearMap

OTHER_OPTIONS = ""
"""The key of the domain for all items whose option has none of its own."""


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear map from the residuals of a trace so far to an estimate at every token, by default of the log-odds."""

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
        """The layer that weighs most."""
        return next(iter(self.sides.values()), self.map).features[0].layer

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that a trace must have recorded."""
        read = {layer for map_ in (self.map, *self.sides.values()) for layer in map_.layers}
        return tuple(sorted(read | {domain.layer for domain in self.domains.values()}))

    def side_of(self, item: Item) -> str | None:
        """Returns the item's key in `sides`, or None if the one map for all questions serves it."""
        return item.target if item.reading == self.reading and item.target in self.sides else None

    def map_for(self, item: Item) -> LinearMap:
        return self.map if (side := self.side_of(item)) is None else self.sides[side]

    def suits(self, item: Item) -> bool:
        """Returns whether the item has the reading, or the options, that the probe follows."""
        return set(item.options) == set(self.options) if self.options else item.reading == self.reading

    def why_unsuited(self, item: Item, first_state: FirstState) -> str:
        """Returns why its track cannot be taken for this item's log-odds, or "" if it can."""
        if not self.suits(item):
            return f"it follows {self.subject}, which this question does not name"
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
        """Returns whether a trace's question is like those of the fit, with the reading on the same side."""
        self.origin.check(trace.model)
        return not self.why_unsuited(trace.item, trace.first_state)

    @property
    def subject(self) -> str:
        """What it follows, in words."""
        return f"the options {list(self.options)}" if self.options else f"the {self.reading} reading"

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """Returns the estimated log-odds after 0, 1, 2, ... thinking tokens. Each sees only the tokens up to it."""
        return self.log_odds(self._outputs(trace), trace.item)

    def track_options(self, trace: Trace) -> Float[np.ndarray, "token option"]:
        """Returns each option's estimated log-probability at every token, from a probe with the target `options`."""
        return scipy.special.log_softmax(self._outputs(trace)[:, self._columns(trace.item)], axis=1)

    def log_odds(self, outputs: Float[np.ndarray, "token output"], item: Item) -> Float[np.ndarray, " token"]:
        """Returns the item's log-odds, given the outputs of the probe's map."""
        return item.log_odds(outputs[:, self._columns(item)]) if self.options else outputs[:, 0]

    def _outputs(self, trace: Trace) -> Float[np.ndarray, "token output"]:
        self.origin.check(trace.model)
        return self.map_for(trace.item).along(trace.residuals, trace.tokens)

    def _columns(self, item: Item) -> list[int]:
        if set(item.options) != set(self.options):
            raise UserError(f"This probe follows {self.subject}, and not the options {list(item.options)}.")
        return [self.options.index(option) for option in item.options]

    def save(self, path: str | Path) -> None:
        """Writes the probe to an HDF5 file."""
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
        """Reads a probe that `save` wrote."""
        with reading_h5(Path(path), "probe") as file:
            origin, about = Origin.model_validate_json(file.attrs["origin"]), file.attrs
            sides = {name: LinearMap.read(file[f"sides/{index}"]) for index, name in enumerate(about["sides"])}
            domains = {name: Domain.read(file[f"domains/{at}"]) for at, name in enumerate(about.get("domains", ()))}
            follows = about["reading"], about["target"], tuple(about["options"])
            return cls(LinearMap.read(file["map"]), origin, *follows, sides, domains)

    @classmethod
    def packaged(cls) -> Self:
        """Returns the reference run's probe for the pragmatic reading in SmolLM3-3B."""
        return cls.load(Path(__file__).with_name("SmolLM3-3B.h5"))

    def for_model(self, model: ModelInfo) -> Self:
        """Returns the same probe for another model, on your word that it has the weights that this was fitted on."""
        return replace(self, origin=self.origin.model_copy(update={"model": model}))
