"""What `resample` finds. Shares are in percent, and differences in points."""

from typing import Any

from secondthoughts.activations import Run
from secondthoughts.activations.digests import file_digest
from secondthoughts.experiments.stages.label.compute import labels_hash
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.stages.tracks import IMPORTANCES, READINGS
from secondthoughts.experiments.statistics import Estimate, Result
from secondthoughts.experiments.statistics.results import UNDEFINED


class SentenceScore(Result):
    """The rollouts from one sentence's start. The `groups` of an estimate here count rollouts."""

    start: int
    end: int
    answers: dict[str, int]
    """How many of them end with each option. Those that give none are under ""."""
    outcome: Estimate
    """The share that end with the pragmatic or correct option."""
    same: int
    different: int
    """The rollouts that keep the sentence or state the same in its place, and those that state something else."""
    importance: Estimate | None
    """The outcome of the first less that of the second. It is None if every rollout states the same."""
    answer_jump: float
    """How far the forced answer's probability rises across the sentence."""
    reading_jump: float | None
    """The same for the reading probe's, if that has been run."""


class ResampleResult(StoredResult):
    """Each resampled trace's sentences, and how well two cheap measures follow their importance."""

    stage = "resample"
    tables = ("resample.csv", IMPORTANCES)

    traces: dict[str, list[SentenceScore]]
    """By trace id."""
    rollouts: int
    tokens: int
    budget: int
    answer_agreement: Estimate = UNDEFINED
    reading_agreement: Estimate | None = None
    """The correlation of each jump with importance, over sentences."""
    reliability: Estimate = UNDEFINED
    """The correlation between importances from two halves of the rollouts, which shows how noisy they are."""

    @classmethod
    def _stamp(cls, run: Run) -> dict[str, Any]:
        readings = (run.path / READINGS).exists() and file_digest(run.path / READINGS)
        return super()._stamp(run) | {"labels": labels_hash(run), "readings": readings}
