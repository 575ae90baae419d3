"""Readouts: rules that watch a model's activations, and then answer from them or steer the thinking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Dose, Item, ModelInfo, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.files import reading_h5, writing_h5
from secondthoughts.probes.changes import MARGIN
from secondthoughts.probes.domain import Domain, FirstState, Origin, why_outside
from secondthoughts.probes.features import as_stored
from secondthoughts.probes.linear import LinearMap
from secondthoughts.probes.readout.hold import Hold
from secondthoughts.probes.readout.promise import Calibration
from secondthoughts.probes.readout.signals import Signal, Stop, signal_along

Method = Literal["entertained", "settled", "steered"]
METHODS: tuple[Method, ...] = get_args(Method)
EARLY_SHARE = 1 / 8
UNKNOWN = ""


def early_cut(traces: Sequence[Trace]) -> int:
    """Returns the first shared cut from an eighth of the median length on. No answer has a say in it."""
    lengths = np.sort([trace.thinking_tokens for trace in traces])
    wanted = max(EARLY_SHARE * float(np.median(lengths)), 1)
    cuts, counts = np.unique(np.concatenate([trace.cuts for trace in traces]), return_counts=True)
    # Ends, sentences and refinement add cuts that few traces share.
    running = len(lengths) - np.searchsorted(lengths, cuts)
    return int(next(iter(cuts[(cuts >= wanted) & (counts == running)]), lengths[-1]))


@dataclass(frozen=True, eq=False)
class Readout:
    """A rule that scores a trace every `stride` tokens, and acts at the first high score.

    `settled` and `entertained` stop the thinking, and give the answer that they estimate. `settled` scores that
    answer's lead in log-odds, times how sure the model seems. `entertained` scores a firm answer by three chances:
    that the pragmatic reading is held, that this option is the rightly pragmatic one, and that thinking on will lose
    it. `steered` scores the chance that the context keeps an implicature, and then holds that reading. For free
    answers, `settled` scores the chance that the short answer is the final one for good, and has the model write it.
    """

    method: Method
    options: tuple[str, ...]
    """What its outputs stand for. Where the items' options differ in their texts, these are places: #1, #2, ...
    `steered` has none, and nor has `settled` for free answers."""
    map: LinearMap
    """With no options, its one chance. Else each option's log-odds against the last; for `entertained` then the chances
    that each but the last is the final answer, and that each is the rightly pragmatic one; and last how sure the model
    is, or whether it holds the reading. A file of format 1 lacks that last factor."""
    stride: int
    origin: Origin
    calibration: Calibration
    forced: bool = False
    """Once it has stopped, one forced suffix answers, and not the activations."""
    domain: Domain | None = None
    """The questions that it may stop. A file of format 1 has none, and stops only prompts that it was fitted on."""
    hold: Hold | None = None
    """What `steered` does in the place of stopping."""

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that a trace must have recorded."""
        return tuple(sorted({*self.map.layers, *([self.domain.layer] if self.domain else [])}))

    @property
    def threshold(self) -> float:
        """The score at which it acts."""
        return self.calibration.threshold

    @cached_property
    def dose(self) -> Dose:
        """The dose under which the traces that it watches are stored."""
        settings = [self.map.weight.astype(np.float32).tobytes().hex(), self.threshold, self.stride, self.forced]
        holding = [self.hold.layer, self.hold.unit.tobytes().hex(), self.hold.level] if self.hold else []
        return Dose(f"{self.method}-{digest([*settings, self.domain and self.domain.limit, *holding])[:6]}")

    def unguaranteed(self) -> Self:
        """Returns it with the cross-validated threshold, which stops sooner and keeps the promise only on average."""
        plain = {"guaranteed": False, "threshold": self.calibration.plain_threshold}
        return replace(self, calibration=self.calibration.model_copy(update=plain))

    @classmethod
    def for_model(cls, given: "Readout | str | Path", model: ModelInfo | None, d_model: int) -> "Readout":
        """Returns the readout, which may be given as a file or a name.

        It refuses another model: by its commit, or if that is unknown by its width.
        """
        readout = given if isinstance(given, Readout) else cls.load(given)
        fitted = readout.origin.model
        if model and given in METHODS:
            readout = replace(readout, origin=readout.origin.at_commit_of(model))
        if model:
            readout.origin.check(model)
        elif d_model != fitted.d_model:
            raise UserError(f"This readout was fitted on {fitted.name}, whose residuals have another width.")
        return readout

    def options_of(self, item: Item) -> Sequence[str] | None:
        """Returns the item's options in the order of the outputs, or None if it has others."""
        if self.hold:
            return item.options or None
        if self.options == places(len(item.options)):
            return item.options
        return self.options if set(item.options) == set(self.options) else None

    def why_left_alone(self, item: Item, first_state: FirstState) -> str:
        """Returns why it never stops this item, or "" if it may."""
        if self.options_of(item) is None:
            return "it does not know these options"
        return why_outside(self.domain, self.origin, item, first_state)

    def covers(self, trace: Trace) -> bool:
        """Returns whether a stored trace is like those that it was calibrated on, so that it may stop it."""
        self.origin.check(trace.model)
        return not self.why_left_alone(trace.item, trace.first_state)

    def judge(self, outputs: Float[np.ndarray, "check output"]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the score at each check, and the number of the option that it would answer with."""
        count, checks = len(self.options), np.arange(len(outputs))
        if not self.options:
            return outputs[:, 0], 0 * checks
        current = np.column_stack([outputs[:, : count - 1], np.zeros(len(outputs))])
        chosen, ranked = current.argmax(axis=1), np.sort(current, axis=1)
        lead = ranked[:, -1] - ranked[:, -2]
        if self.method == "settled":
            return lead * outputs[:, count - 1 :].clip(0).prod(axis=1), chosen
        final, wanted, held = np.split(outputs[:, count - 1 :], [count - 1, 2 * count - 1], axis=1)
        lost = 1 - np.column_stack([final, 1 - final.sum(axis=1)])[checks, chosen]
        score = held.clip(0, 1).prod(axis=1) * wanted[checks, chosen] * lost.clip(0, 1)
        return np.where(lead >= MARGIN, score, -np.inf), chosen

    def signal(self, trace: Trace) -> Signal:
        """Returns its checks along a stored trace, or none if it leaves it alone. They use no label or later token."""
        if (options := self.options_of(trace.item)) is None or not self.covers(trace):
            return signal_along(trace)
        cuts = np.arange(0, trace.thinking_tokens + 1, self.stride)
        outputs = self.map.along(lambda layer: as_stored(trace.residuals(layer)), trace.tokens)
        scores, chosen = self.judge(outputs[cuts])
        if self.hold:
            # What steering makes of an answer is not known beforehand, so the promise counts every one as changed.
            ahead = cuts < trace.thinking_tokens
            return signal_along(trace, cuts[ahead], scores[ahead], [UNKNOWN] * int(ahead.sum()))
        if self.forced:
            if not np.isin(cuts, trace.cuts).all():
                raise UserError(
                    f"This readout answers by a forced suffix, which trace {trace.id} lacks at some checks. "
                    f"`secondthoughts record --cut-every {self.stride}` adds them."
                )
            return signal_along(trace, cuts, scores, list(map(trace.forced_answer_at, cuts.tolist())), suffixes=1)
        return signal_along(trace, cuts, scores, [options[option] for option in chosen])

    def stop(self, trace: Trace) -> Stop | None:
        """Returns where it would have stopped a stored trace or begun to steer it, or None if it does nothing."""
        return self.signal(trace).stop(self.threshold)

    def save(self, path: str | Path) -> None:
        """Writes the readout to an HDF5 file."""
        with writing_h5(Path(path), "readout") as file:
            file.attrs.update(method=self.method, options=list(self.options), stride=self.stride, forced=self.forced)
            file.attrs.update(origin=self.origin.model_dump_json(), calibration=self.calibration.model_dump_json())
            self.map.write(file.create_group("map"))
            if self.domain:
                self.domain.write(file.create_group("domain"))
            if self.hold:
                self.hold.write(file.create_group("hold"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a file. The name of a method stands for the packaged readout, unless there is such a file."""
        if path in METHODS and not Path(path).exists():
            return cls.packaged(str(path))
        with reading_h5(Path(path), "readout") as file:
            about = file.attrs
            return cls(
                about["method"],
                tuple(about["options"]),
                LinearMap.read(file["map"]),
                int(about["stride"]),
                Origin.model_validate_json(about["origin"]),
                Calibration.model_validate_json(about["calibration"]),
                bool(about["forced"]),
                Domain.read(file["domain"]) if "domain" in file else None,
                Hold.read(file["hold"]) if "hold" in file else None,
            )

    @classmethod
    def packaged(cls, method: str) -> Self:
        """Returns the readout for Yes or No questions to SmolLM3-3B, which was calibrated on held-out wordings."""
        return cls.load(Path(__file__).with_name(f"SmolLM3-3B-{as_method(method)}.h5"))


def as_method(name: str) -> Method:
    if name not in METHODS:
        raise UserError(f"There is no readout {name!r}. There are {', '.join(METHODS)}.")
    return name


def places(count: int) -> tuple[str, ...]:
    """Returns the names of options that are known by their place: #1, #2, ..."""
    return tuple(f"#{place + 1}" for place in range(count))
