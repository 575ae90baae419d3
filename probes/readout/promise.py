"""A user's tolerance, and the threshold that keeps to it."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import ConfigDict, Field
from scipy.special import rel_entr
from scipy.stats import binom

from secondthoughts.activations.settings import Frozen
from secondthoughts.probes.readout.signals import Signal

THRESHOLDS = 200


class Promise(Frozen):
    """At most `tolerance` percent of answers are `changed`, or of correct answers `lost`. Item groups weigh alike."""

    measure: Literal["changed", "lost"] = "changed"
    tolerance: float = Field(default=5, ge=0.001, lt=100)
    confidence: float = Field(default=0.95, gt=0, lt=1)

    @property
    def groups_needed(self) -> int:
        """The fewest item groups on which even a flawless record gives the guarantee."""
        return math.ceil(math.log(1 - self.confidence) / math.log1p(-self.tolerance / 100))

    def losses(self, signals: Sequence[Signal], thresholds: np.ndarray) -> Float[np.ndarray, "group threshold"]:
        """Returns for each threshold the share of each item group's traces that go against the promise."""
        groups: dict[str, list[np.ndarray]] = {}
        for signal in signals:
            answers, final = signal.answers[signal.ending(thresholds)], signal.answers[-1]
            counts = self.measure == "changed" or final == signal.trace.item.correct
            groups.setdefault(signal.trace.item.group, []).append((answers != final) & counts)
        return np.array([np.mean(broken, axis=0) for broken in groups.values()]).reshape(-1, len(thresholds))

    def threshold(self, signals: Sequence[Signal], thresholds: np.ndarray, *, guaranteed: bool) -> float:
        """Returns the last of the falling thresholds before one fails, or infinity, which never stops, if none passes.

        Testing them in an order that was fixed beforehand needs no correction for their number (Learn then Test,
        Angelopoulos and others 2021).
        """
        losses, allowed = self.losses(signals, thresholds), self.tolerance / 100
        if guaranteed:
            passes = chance_of_so_few(losses.sum(axis=0), len(losses), allowed) <= 1 - self.confidence
        else:
            passes = losses.sum(axis=0) <= allowed * len(losses)
        return float(np.append(np.inf, thresholds)[np.cumprod(passes).sum()])


def chance_of_so_few(totals: np.ndarray, groups: int, rate: float) -> np.ndarray:
    """Returns the Hoeffding-Bentkus bound on the chance of so small a sum of losses in [0, 1] with the mean `rate`."""
    mean = np.minimum(totals / max(groups, 1), rate)
    hoeffding = np.exp(-groups * (rel_entr(mean, rate) + rel_entr(1 - mean, 1 - rate)))
    return np.minimum(hoeffding, math.e * binom.cdf(np.ceil(totals - 1e-9), groups, rate))


def thresholds_of(signals: Sequence[Signal], least: float = -np.inf) -> Float[np.ndarray, " threshold"]:
    """Returns falling thresholds that are spread over these signals' scores."""
    scores = np.concatenate([[], *(signal.scores for signal in signals)])
    if not len(scores := scores[np.isfinite(scores) & (scores >= least)]):
        return np.array([np.inf])
    return np.unique(np.quantile(scores, np.linspace(0, 1, THRESHOLDS), method="lower"))[::-1]


class Calibration(Frozen):
    """A readout's threshold, and the promise that it keeps. As text it is that promise in words."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    promise: Promise = Promise()
    literal_only: bool = False
    """It covers only questions whose correct answer is not the pragmatic one, rightly cancelled ones among them."""
    groups: int = 0
    """How many item groups it was calibrated on."""
    wordings: int = 0
    """If each of those was scored by a fit that never saw its wording, how many wordings there were."""
    guaranteed: bool = False
    threshold: float = math.inf
    plain_threshold: float = math.inf

    def __str__(self) -> str:
        promise, where = self.promise, " to literal questions" if self.literal_only else ""
        what = "change" if promise.measure == "changed" else "turn from right to wrong"
        said = f"at most {promise.tolerance:g}% of answers{where} {what}"
        if self.wordings:
            said += f", on average over {self.wordings} wordings that were each held out of the fit,"
        elif self.guaranteed:
            said += ","
        if self.guaranteed:
            return (
                f"With {promise.confidence:.0%} confidence {said} on items like its {self.groups} calibration groups."
            )
        if not self.groups:
            return "It promises nothing, since the run has no literal question on which to check it."
        return f"Not guaranteed: {said} in cross-validation on {self.groups} item groups."
