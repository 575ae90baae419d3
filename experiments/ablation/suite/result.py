"""What the standard suite finds. Rates are in percent, and leads in points unless they are in log-odds."""

from secondthoughts.experiments.ablation.suite.arms import ADD, CLAMP, OF_THE_READING, OF_THE_TEXT, SUBTRACT
from secondthoughts.experiments.ablation.suite.forks import SuiteSize
from secondthoughts.experiments.display.phrases import direction
from secondthoughts.experiments.statistics import Array, Estimate, Number, Result, Skipped


class Measures(Result):
    """How often the next stated reading, and the final answer, are pragmatic, or a lead in each."""

    reading: Estimate
    answer: Estimate


class Leads(Measures):
    """One arm less another at the same forks: at all of them, and by the option that is pragmatic."""

    sides: dict[str, Measures]


class ArmScore(Result):
    """One arm at one kind of fork."""

    rollouts: int
    rates: Measures
    unstated: float
    """The share of its rollouts that state no reading after the fork."""
    unfinished: float
    """The share that do not end their thinking, and count by their forced answer."""
    tokens: float
    over_resampling: Leads | None
    over_random: Leads | None
    """For the main arms, and corrected for their number."""


class ForkTest(Result):
    """Every arm at one kind of fork."""

    forks: int
    arms: dict[str, ArmScore]
    contrasts: dict[str, Leads]
    """Steering towards the pragmatic side less steering away from it, by what is steered."""

    def beats_controls(self, arm: str, measure: str, sign: int) -> bool:
        """Returns whether an arm is clearly beyond both resampling and random directions, on the side of `sign`."""
        leads = self.arms[arm].over_resampling, self.arms[arm].over_random
        return all(lead and direction(getattr(lead, measure)) == sign for lead in leads)

    def moves(self, measure: str) -> bool:
        """Returns whether adding is ahead of subtracting, and either of them beats both controls."""
        is_ahead = direction(getattr(self.contrasts[OF_THE_READING], measure)) > 0
        return is_ahead and (self.beats_controls(ADD, measure, 1) or self.beats_controls(SUBTRACT, measure, -1))


class Swept(Result):
    """Adding less subtracting, soon after the forks that choose. The answer there is a forced one."""

    layer: int
    strength: float
    contrast: Measures

    @property
    def merit(self) -> float:
        return (self.contrast.reading.value + self.contrast.answer.value) / 2


class Confirmation(Result):
    """The top sites of one kind, and how far ablating them does more than ablating as many others."""

    top: list[tuple[int, ...]]
    others: list[tuple[int, ...]]
    """Each is a layer and a head, or the layer of an MLP."""
    forks: int
    lead: Estimate


class Sites(Result):
    """A ranking of heads [layer, head] and MLPs [layer] on development traces, with tests on others."""

    traces: int
    heads: Array
    mlps: Array
    confirmations: dict[str, Confirmation]


class LiteralCheck(Result):
    """Accuracy on questions with no pragmatic reading under resampling, and each arm's change from that."""

    forks: int
    accuracy: Estimate
    changes: dict[str, Estimate]


class Suite(Result):
    """Whether steering the reading changes what is stated and answered, and by which parts of the model."""

    size: SuiteSize
    layer: int
    strength: float
    fitted_on: int
    detectable: Number
    """The contrast, in points, that it was expected to find 80% of the time."""
    labels: str
    """A hash of the labels that it rests on."""
    labelled_by: list[str]
    sweep: list[Swept]
    statement: ForkTest
    cancellation: ForkTest | None
    literal: LiteralCheck | None
    writers: Sites | Skipped
    carriers: Sites | Skipped
    sentence_effect: Estimate | None
    """How far the forced log-odds fall across the cancelling sentences on which the carriers are tested."""

    @property
    def forks(self) -> int:
        return self.statement.forks

    @property
    def steers_reading(self) -> bool:
        """Whether the direction steers what is stated next. Every other claim waits for this one."""
        return self.statement.moves("reading")

    @property
    def causes_answer(self) -> bool:
        """Whether the answer follows too, whichever option is pragmatic. A mere push towards Yes would not do."""
        sides = self.statement.contrasts[OF_THE_READING].sides.values()
        on_each_side = len(sides) > 1 and all(direction(side.answer) > 0 for side in sides)
        return self.steers_reading and self.statement.moves("answer") and on_each_side

    @property
    def holding_keeps_answer(self) -> bool:
        """Whether holding the reading before a cancelling sentence keeps more pragmatic answers than the controls."""
        return bool(self.steers_reading and self.cancellation and self.cancellation.beats_controls(CLAMP, "answer", 1))

    @property
    def text_works(self) -> bool:
        """Whether the positive control moved what is stated next, without which a null result means little."""
        return direction(self.statement.contrasts[OF_THE_TEXT].reading) > 0
