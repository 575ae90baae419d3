"""What the stage `effects` finds. Rates are in percent, and changes in points."""

from secondthoughts.experiments.display.phrases import cell_name
from secondthoughts.experiments.statistics import Effect, Estimate, Result
from secondthoughts.experiments.statistics.effects import Measure


class PairedAnswers(Result):
    """Written or forced answers at the baseline and at one dose, over the items that have both."""

    items: int
    before: Estimate
    after: Estimate
    effect: Effect
    seed_sd: float | None
    """The standard deviation of the effects that each seed gives alone."""
    committed_before: Estimate
    committed: Estimate
    """The share of traces that have an answer."""
    p_holm: float | None


class DoseEffect(Result):
    """The thinking effect of one dose, on one family and condition."""

    family: str
    format: str
    condition: str
    dose: str
    baseline: str
    reading: str
    measure: Measure
    """Which of the two kinds of answer is the effect."""
    checks: int
    """The items in a public set's other formats and wordings, which stand apart."""
    written: PairedAnswers
    forced: PairedAnswers
    p_holm: float | None

    @property
    def counted(self) -> PairedAnswers:
        return self.written if self.measure == "written" else self.forced

    @property
    def name(self) -> str:
        return cell_name(self.family, self.format, self.condition)


class EffectsResult(Result):
    effects: list[DoseEffect]
    effects_by_format: list[DoseEffect]
