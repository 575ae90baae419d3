"""What `ablate` finds. Rates are in percent, and leads in points unless they are in log-odds."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation.suite.result import Suite
from secondthoughts.experiments.stages.label.compute import labels_hash
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Estimate, Number, Result, Skipped


class Behaviour(Result):
    """How the model behaves under an arm, apart from which answer it gives."""

    committed: float | None
    """The share that write an answer. A replay writes none."""
    broken: float
    thinking_tokens: float
    option_mass: Number
    """It is NaN with free answers."""


class Control(Behaviour):
    """One kind of control, and how far the arm is ahead of it on the same traces."""

    traces: int
    holds: Estimate
    restored: Estimate
    lead: Estimate
    """The arm's `holds` less this control's."""
    restored_lead: Estimate
    """The same for `restored`. An arm can win this by the mere length of its thinking, so it is a second hurdle."""
    log_odds_lead: Estimate


class Subset(Result):
    """An arm on some of the tested traces. A control that has none of them is None."""

    traces: int
    holds: Estimate
    restored: Estimate
    controls: dict[str, Control | None]


class Untreated(Behaviour):
    kept: Estimate


class SideEffect(Behaviour):
    """How many of one family's correct answers an arm keeps, beside the no-op, which is `idle`."""

    family: str
    traces: int
    change: Estimate
    kept: Estimate
    idle: Untreated


class NamedArm(Result):
    arm: str
    key: str
    """Changes with whatever the arm is fitted on."""
    mode: str
    start: int | None


class ArmTest(NamedArm, Behaviour):
    """One arm on the tested traces, beside its controls."""

    span: str
    traces: int
    left_out: int
    arms_tested: int
    """The arms that were tested together, for which every lead is corrected."""
    reading: str
    cancelled: bool
    """Whether the traces abandon their answer. A run with too few gives all that it has."""
    stops_early: bool
    has_place: bool
    """Whether the same intervention elsewhere is among the controls."""
    own_direction: bool
    """Whether the user gave the direction."""
    turned: bool
    """Whether some of the questions are flipped."""
    holds: Estimate
    """The share of the traces that end with the pragmatic or correct answer."""
    restored: Estimate
    """The share that end with it, having thought on after the span."""
    holds_before: Estimate
    shift: Estimate
    """The mean change in log-odds."""
    controls: dict[str, Control]
    each_random: list[float]
    sides: dict[str, Subset]
    formats: dict[str, Subset]
    side_effects: list[SideEffect]
    divergence: float | None
    random_divergence: float | None
    """The KL divergence that the arm, and on average a random direction, cause on unrelated text."""


class OutdatedTest(NamedArm):
    """An arm of format 1. Its verdict came from an invalid sign test, so only its name is kept."""

    outdated: bool

    @model_validator(mode="before")
    @classmethod
    def _only_named(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "arms_tested" in stored:
            raise ValueError("this is no test of format 1")
        return {name: stored[name] for name in NamedArm.model_fields if name in stored} | {"outdated": True}


class AblationResult(StoredResult):
    """What `ablate` returns: the standard suite, or a test of each of the given arms."""

    stage = "ablate"
    tables = ("ablations.csv",)
    reads_written_answers = True

    suite: Suite | None = None
    arms: Annotated[list[ArmTest | OutdatedTest], Field(alias="own")] = []

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """The suite of that format chose some arms and then tested them as any others, so they now stand as such."""
        suite = stored.get("suite") if isinstance(stored, dict) else None
        if not (isinstance(suite, dict) and "finalists" in suite):
            return stored
        return {"own": [*suite["tests"], *stored.get("own", ())]}

    @classmethod
    def load(cls, run: Run) -> Self | Skipped:
        """Returns the run's current result. A suite that rests on other labels than today's is left out."""
        result = super().load(run)
        if isinstance(result, Skipped) or not result.suite or result.suite.labels == labels_hash(run):
            return result
        changed = Skipped(skipped="The labels have changed since. `secondthoughts ablate` updates it.")
        return result.but(suite=None) if result.arms else changed

    def tests(self, *, at_answer: bool) -> list[ArmTest]:
        """Returns the valid tests of given arms at the answer position, or those before it."""
        return [test for test in self.arms if isinstance(test, ArmTest) and (test.span == "answer") == at_answer]
