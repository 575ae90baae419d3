"""What the stage `ruler` finds. Each `same` is the percentage that agree with the run's forced answer."""

from typing import Annotated

from pydantic import Field

from secondthoughts.experiments.statistics import Estimate, Result


class CueAgreement(Result):
    cue: str
    cuts: int
    same: Estimate
    r: Estimate
    median_option_mass: float


class Continued(Result):
    """The free continuations that set out from one stretch of their traces."""

    start: Annotated[str, Field(alias="from")]
    count: int
    same: Estimate


class RulerResult(Result):
    traces: int
    cues: list[CueAgreement]
    orders: Estimate
    """How often the two orders of the options give the same answer."""
    continuations: list[Continued]
    """First all of them, and then each stretch."""
