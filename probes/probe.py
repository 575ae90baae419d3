"""Probes on trace tokens: for the answer that would be forced now, and for the reading that is held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import h5py
import numpy as np
import scipy.special
from jaxtyping import Float

from secondthoughts.activations import Item, ModelInfo, Trace, UserError
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.activations.sentences import ends_sentence
from secondthoughts.probes.domain import Domain, FirstState, Origin, why_outside
from secondthoughts.probes.linear import LinearMap, LiveTrack
from secondthoughts.probes.statements import SIDE, STATING, Memory, Reading, reading_of

OTHER_OPTIONS = ""
"""The key of the domain for all items whose option has none of its own."""
READING, ANSWER = "reading", "answer"
PACKAGED = {ANSWER: "SmolLM3-3B.h5", READING: "SmolLM3-3B-reading.h5"}


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear map from the residuals of a trace so far to an estimate at every token, by default of the answer."""

    map: LinearMap
    origin: Origin
    reading: str
    """What positive log-odds mean: `pragmatic` against literal, or `correct` against wrong. A fit never mixes them."""
    target: str = "current"
    options: tuple[str, ...] = ()
    """With the target `options`, the option of each of the map's outputs. It then suits either kind of item."""
    sides: Mapping[str, LinearMap] = field(default_factory=dict)
    """By option, a map for the items whose target it is. `map` is for all others."""
    domains: Mapping[str, Domain] = field(default_factory=dict)
    """By option, the questions like those in which it was the target. A file of format 1 has none."""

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
        return item.side if item.reading == self.reading and item.side in self.sides else None

    def map_for(self, item: Item) -> LinearMap:
        return self.map if (side := self.side_of(item)) is None else self.sides[side]

    def suits(self, item: Item) -> bool:
        """Returns whether the item has the kind of answer, or the options, that the probe follows."""
        return set(item.options) == set(self.options) if self.options else item.reading == self.reading

    def why_unsuited(self, item: Item, first_state: FirstState) -> str:
        """Returns why its track cannot be taken for this item's log-odds, or "" if it can."""
        if not self.suits(item):
            return f"it follows {self.subject}, which this question does not name"
        # A domain of several pragmatic options could not tell a question from its flipped twin.
        may_pool = self.options or self.reading != "pragmatic"
        domain = self.domains.get(item.side) or (self.domains.get(OTHER_OPTIONS) if may_pool else None)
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
        """Returns whether a trace's question is like those of the fit, with the same option as its target."""
        self.origin.check(trace.model)
        return not self.why_unsuited(trace.item, trace.first_state)

    @property
    def subject(self) -> str:
        """What it follows, in words."""
        return f"the options {list(self.options)}" if self.options else f"the {self.reading} answer"

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """Returns the estimated log-odds after 0, 1, 2, ... thinking tokens. Each sees only the tokens up to it."""
        return self.log_odds(self._outputs(trace), trace.item)

    def direction(self, layer: int) -> Float[np.ndarray, " d_model"]:
        """Returns the unit vector along which a lasting shift of this layer's residuals raises its estimate most.

        It is that of the one map for all questions. To steer with it, give it as an intervention's `direction`.
        """
        read = {at: feature.layer for at, feature in enumerate(self.map.features) if not feature.start_only}
        vector = self.map.weight[[at for at in read if read[at] == layer], :, 0].sum(axis=0)
        if self.options:
            raise UserError("This probe follows several options, so it has no one direction.")
        if not self.map.weight.any():
            raise UserError("This probe has no direction: no feature predicted its target, so it is a constant.")
        if not vector.any():
            raise UserError(
                f"This probe has no direction at layer {layer}: it reads layers {sorted({*read.values()})}."
            )
        return vector / np.linalg.norm(vector)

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
            self._write(file)

    def _write(self, file: h5py.File) -> None:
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
    def load(cls, path: str | Path) -> "Probe":
        """Reads a probe that `save` wrote, which may be a `ReadingProbe`."""
        with reading_h5(Path(path), "probe") as file:
            about, map_ = file.attrs, LinearMap.read(file["map"])
            origin = Origin.model_validate_json(about["origin"])
            if about["target"] == READING:
                return ReadingProbe(map_, origin, carry=float(about["carry"]))
            sides = {name: LinearMap.read(file[f"sides/{index}"]) for index, name in enumerate(about["sides"])}
            domains = {name: Domain.read(file[f"domains/{at}"]) for at, name in enumerate(about.get("domains", ()))}
            return Probe(map_, origin, about["reading"], about["target"], tuple(about["options"]), sides, domains)

    @classmethod
    def packaged(cls, target: str = ANSWER) -> "Probe":
        """Returns the probe for the `answer` or for the `reading` in SmolLM3-3B."""
        if target not in PACKAGED:
            raise UserError(f"There is no packaged probe {target!r}. There are {' and '.join(PACKAGED)}.")
        return cls.load(Path(__file__).with_name(PACKAGED[target]))

    def for_model(self, model: ModelInfo) -> Self:
        """Returns the same probe for another model, on your word that it has the weights that this was fitted on."""
        return replace(self, origin=self.origin.model_copy(update={"model": model}))


@dataclass(frozen=True, eq=False)
class ReadingProbe(Probe):
    """A probe for the reading that the thinking holds. It has one map for all questions, and knows no option."""

    reading: str = "pragmatic"
    target: str = READING
    carry: float = 0.0
    """What a sure last statement adds to the log-odds that the next one is the same."""

    def read(self, trace: Trace) -> Reading:
        """Returns, after 0, 1, 2, ... thinking tokens, the reading that is held and how strongly one is stated."""
        ends = np.array([ends_sentence(trace.tokens, cut) for cut in range(trace.thinking_tokens + 1)])
        return self._remembering(self._outputs(trace), ends, Memory())

    def _remembering(self, outputs: np.ndarray, ends: np.ndarray, memory: Memory) -> Reading:
        return reading_of(outputs, self.carry * memory.advance(outputs[:, SIDE], outputs[:, STATING], ends))

    def track(self, trace: Trace) -> Float[np.ndarray, " token"]:
        """Returns the log-odds that the pragmatic reading is held after 0, 1, 2, ... thinking tokens."""
        return self.read(trace).held

    def suits(self, item: Item) -> bool:
        return True

    def covers(self, trace: Trace) -> bool:
        """Returns whether it sees a sentence that states a reading. If not, its track means nothing."""
        return bool((self.read(trace).stating[[sentence.end for sentence in trace.sentences]] > 0).any())

    def _write(self, file: h5py.File) -> None:
        super()._write(file)
        file.attrs["carry"] = self.carry


class LiveReading:
    """A reading probe's estimates along a trace that is still being written."""

    def __init__(self, probe: ReadingProbe) -> None:
        self._probe, self._track, self._memory = probe, LiveTrack(probe.map), Memory()

    def advance(self, states: Mapping[int, np.ndarray], tokens: Sequence[str]) -> Reading:
        """Takes each layer's state after these thinking tokens, from none on. Returns a reading of one row."""
        outputs = self._track.advance(lambda layer: states[layer][None], tokens)
        return self._probe._remembering(outputs[None], np.array([ends_sentence(tokens, len(tokens))]), self._memory)


def open_probe(name: str | Path, model: ModelInfo) -> Probe:
    """Returns the probe in a file, or the packaged one of this name, and refuses one that is for another model."""
    is_packaged = str(name) in PACKAGED and not Path(name).is_file()
    probe = Probe.packaged(str(name)) if is_packaged else Probe.load(name)
    if is_packaged:
        probe = replace(probe, origin=probe.origin.at_commit_of(model))
    probe.origin.check(model)
    return probe
