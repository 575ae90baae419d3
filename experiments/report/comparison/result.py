"""What `compare` finds, as `compare.json` holds it."""

from secondthoughts.experiments.stages.hypotheses.lineages import Training
from secondthoughts.experiments.stages.hypotheses.result import DoseResponse, FamilyEffect, JudgedHypothesis
from secondthoughts.experiments.statistics import Array, Band, Effect, Number, Result


class PooledCurve(Result):
    positions: Array
    rate: Band


class ComparedRun(Result):
    """One run, with the figures of its own report."""

    name: str
    run: str
    traces: int
    prompted: bool
    max_thinking: int
    parameters: int | None
    series: str | None
    stage: str | None
    step: int | None
    baseline: str
    top: str
    measure: str
    families: list[FamilyEffect]
    classes: dict[str, dict[str, int]]
    dose_response: DoseResponse | None
    hypotheses: list[JudgedHypothesis]
    effects: dict[str, Effect]
    unpaired: list[str]
    """The families that have no effect, for want of items with both doses."""
    curves: dict[str, PooledCurve]


class PublishedEffect(Result):
    value: float
    low: Number
    high: Number


class PublishedModel(Result):
    name: str
    parameters: float
    effects: dict[str, PublishedEffect]


class Comparison(Result):
    models: list[ComparedRun]
    paper: list[PublishedModel]
    training: list[Training]
    hypotheses: list[JudgedHypothesis]
    """The hypotheses that take several models."""
