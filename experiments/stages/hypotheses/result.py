"""What the stage `hypotheses` finds. Rates are in percent, and changes in points."""

from typing import Literal

from secondthoughts.experiments.statistics import Array, Effect, Estimate, Number, Result
from secondthoughts.experiments.statistics.effects import Measure

Outcome = Literal["holds", "refuted", "open", "not run"]
Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]


class FamilyEffect(Result):
    """A family's row in `effects.csv`, for the plain condition and its top dose."""

    family: str
    format: str
    dose: str
    items: int
    measure: Measure
    effect: Effect
    before: Estimate
    after: Estimate


class ConditionEffect(Result):
    """A condition against the plain one, at the same dose and on the same items."""

    family: str
    condition: str
    dose: str
    measure: Measure
    tokens: Number
    against_plain: Effect | None
    rate: Effect | Estimate | None
    plain: Estimate | None
    items: int
    p_holm: float | None


class Drift(Result):
    """The checks against a mere drift towards one answer, for one family."""

    family: str
    effect: Effect
    flipped: Effect | None
    no_utterance: Effect | None
    beyond: Effect | None
    """The effect less that with no utterance."""


class Sensitivity(Result):
    """How much more often the inference is drawn from a speaker who knows the whole story."""

    before: Estimate | None
    after: Estimate | None
    dose: str = ""
    change: Effect


class HumanAgreement(Result):
    """Spearman's rho between the model's and people's rates, across a family's items. The arrays are [item]."""

    family: str
    dose: str
    items: int
    rho: Effect
    log_odds_rho: Estimate | None
    human: Array
    model: Array
    log_odds: Array


class DoseRate(Result):
    family: str
    condition: str
    dose: str
    rate: Effect
    tokens: Number
    measure: Measure
    left_out: int


class EffortEffect(Result):
    family: str
    lowest: str
    highest: str
    change: Effect


class Accuracy(Result):
    """The accuracy on particularised implicatures, and the share of the errors that are literal."""

    dose: str
    accuracy: Effect
    literal_errors: Effect | None


class Slopes(Result):
    """The change for each doubling of the budget, by a mixed-effects model."""

    generalised: Estimate
    particularised: Estimate | None = None
    interaction: Estimate | None = None
    converged: bool


class NoSlopes(Result):
    skipped: str
    excluded: bool = False
    """The paper's design leaves out a model that is at the floor or the ceiling without thinking."""


class DoseResponse(Result):
    rates: list[DoseRate]
    efforts: list[EffortEffect]
    particularised: list[Accuracy]
    model: Slopes | NoSlopes | None


class Markers(Result):
    """How often a word such as "technically" leads into a cancellation of the reading, and how often elsewhere."""

    window: int
    before: Estimate | None
    elsewhere: Estimate | None
    excess: Estimate


class JudgedClaim(Result):
    claim: str
    estimate: Effect | Estimate | None
    size: int | float
    premise: bool
    p_zero: float | None
    p_size: float | None
    """The corrected p-values, for the estimate being 0 and for its being `size`."""
    outcome: Outcome


class JudgedHypothesis(Result):
    id: str
    prediction: str
    paper: str
    verdict: Verdict
    claims: list[JudgedClaim]


class HypothesesResult(Result):
    baseline: str
    top: str
    measure: str
    classes: dict[str, dict[str, int]]
    """For generalised and for particularised implicatures, how many items each family has."""
    families: list[FamilyEffect]
    arms: list[ConditionEffect]
    drift: list[Drift]
    knowledge: Sensitivity | None
    people: list[HumanAgreement]
    dose_response: DoseResponse | None
    markers: Markers | None
    hypotheses: list[JudgedHypothesis]
