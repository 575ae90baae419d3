"""What the suite does at a fork. Every arm has the same fork, random streams and cap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from secondthoughts.activations import Arm, Intervention
from secondthoughts.activations.intervention import ANSWER, READING
from secondthoughts.experiments.ablation.arms import RANDOM, RANDOM_DIRECTIONS, RESAMPLED
from secondthoughts.experiments.ablation.suite.forks import Fork, SuiteSize
from secondthoughts.experiments.stages.cells import word_of
from secondthoughts.probes.fitting.directions import HOLDING

ADD, SUBTRACT, CLAMP, ERASE = "add", "subtract", "clamp", "erase"
PRAGMATIC_ANSWER, LITERAL_ANSWER = "answer's direction, pragmatic", "answer's direction, literal"
HELD_ANSWER = "answer's direction, clamped"
PRAGMATIC_TEXT, LITERAL_TEXT = "text, pragmatic", "text, literal"
CONTROLS = (RESAMPLED, RANDOM, PRAGMATIC_ANSWER, LITERAL_ANSWER, HELD_ANSWER, PRAGMATIC_TEXT, LITERAL_TEXT)
TOWARDS_LITERAL = (SUBTRACT, LITERAL_ANSWER, LITERAL_TEXT)
CONTRASTS = {
    "reading's direction": (ADD, SUBTRACT),
    "answer's direction": (PRAGMATIC_ANSWER, LITERAL_ANSWER),
    "text": (PRAGMATIC_TEXT, LITERAL_TEXT),
}
OF_THE_READING, _, OF_THE_TEXT = CONTRASTS

DEPTHS = (0.3, 0.4, 0.5, 0.65)
"""As shares of the model's layers. The sweep takes the recorded layers nearest to them."""
STRENGTHS = (3.0, 6.0)
STEERED, SHORT = 96, 64
"""The tokens after a fork that are steered, and those after which a rollout ends if only its statement matters."""
SENTENCES = {
    "some": ('Here, "some" implies not all.', 'Here, "some" means at least one, and possibly all.'),
    "or": ('Here, "or" implies one or the other, but not both.', 'Here, "or" is inclusive, so it could be both.'),
}
OTHER_SENTENCES = (
    "The speaker would have said more if more were true, so the stronger claim is ruled out.",
    "Taken literally, the words leave the stronger claim open.",
)


class Steering(NamedTuple):
    """Where the direction is added, and how many times."""

    layer: int
    strength: float

    @property
    def site(self) -> str:
        return f"blocks.{self.layer}.hook_resid_post"


class Planned(NamedTuple):
    """One rollout of the suite, with the name of its arm."""

    fork: Fork
    name: str
    arm: Arm


def span_after(fork: Fork, tokens: int) -> str:
    return f"{fork.cut}:{fork.cut + tokens}"


def short_arm(fork: Fork, interventions: Iterable[Intervention]) -> Arm:
    """Returns an arm that ends soon after the fork."""
    edits = tuple(edit.but(span=span_after(fork, SHORT)) for edit in interventions)
    return Arm(interventions=edits, mode="fresh", start=fork.cut, stop=fork.cut + SHORT, stream=1, curve=False)


def sweep(forks: Sequence[Fork], steering: Steering) -> list[Planned]:
    """Returns short rollouts with the direction added and subtracted."""
    edit = Intervention("add", steering.site, direction=READING)
    strengths = {ADD: steering.strength, SUBTRACT: -steering.strength}
    return [
        Planned(fork, name, short_arm(fork, [edit.but(strength=strength)]))
        for fork, (name, strength) in product(forks, strengths.items())
    ]


@dataclass(frozen=True)
class Tests:
    """Plans the rollouts that test one steering."""

    steering: Steering
    size: SuiteSize
    most_thinking: int

    def before_statements(self, forks: Sequence[Fork]) -> list[Planned]:
        others = (CLAMP, ERASE, PRAGMATIC_ANSWER, LITERAL_ANSWER, PRAGMATIC_TEXT, LITERAL_TEXT)
        return self._with_controls(forks, (ADD, SUBTRACT), others)

    def before_cancellations(self, forks: Sequence[Fork]) -> list[Planned]:
        """The controls push only towards the pragmatic side, as the main arm does."""
        return self._with_controls(forks, (CLAMP,), (ADD, SUBTRACT, ERASE, HELD_ANSWER, PRAGMATIC_TEXT))

    def on_literal_questions(self, forks: Sequence[Fork]) -> list[Planned]:
        return [plan for fork in forks for plan in self._repeated(fork, (ADD, SUBTRACT, CLAMP, RESAMPLED), self._few)]

    @property
    def _few(self) -> int:
        return max(self.size.rollouts // 2, 1)

    def _with_controls(self, forks: Sequence[Fork], main: Sequence[str], others: Sequence[str]) -> list[Planned]:
        """Each random direction moves the tokens as far as the first main arm does, once at every fork."""
        planned = []
        for fork in forks:
            planned += self._repeated(fork, (*main, RESAMPLED), self.size.rollouts)
            planned += self._repeated(fork, others, self._few)
            for number in range(RANDOM_DIRECTIONS):
                arm = self._arm(fork, main[0]).each(random=number + 1)
                planned.append(Planned(fork, RANDOM, arm.but(stream=number % self.size.rollouts + 1)))
        return planned

    def _repeated(self, fork: Fork, names: Sequence[str], rollouts: int) -> list[Planned]:
        arms = {name: self._arm(fork, name) for name in names}
        return [Planned(fork, name, arm.but(stream=n + 1)) for name, arm in arms.items() for n in range(rollouts)]

    def _arm(self, fork: Fork, name: str) -> Arm:
        stop = fork.cut + self.size.horizon if self.size.horizon else None
        arm = Arm(mode="fresh", start=fork.cut, stop=stop, curve=False)
        if name in (PRAGMATIC_TEXT, LITERAL_TEXT):
            return arm.but(text=_sentence(fork, is_pragmatic=name == PRAGMATIC_TEXT))
        return arm if name == RESAMPLED else arm.but(interventions=[self._intervention(fork, name)])

    def _intervention(self, fork: Fork, name: str) -> Intervention:
        item, sign = fork.trace.item, -1 if name in TOWARDS_LITERAL else 1
        direction = ANSWER if name in (PRAGMATIC_ANSWER, LITERAL_ANSWER, HELD_ANSWER) else READING
        if direction == ANSWER and item.pragmatic != item.options[0]:
            sign = -sign
        if name in (CLAMP, ERASE, HELD_ANSWER):
            operation, tokens, strength = "clamp", self.most_thinking, 0 if name == ERASE else HOLDING
        else:
            operation, tokens, strength = "add", STEERED, self.steering.strength
        span = span_after(fork, tokens)
        return Intervention(operation, self.steering.site, span=span, direction=direction, strength=sign * strength)


def _sentence(fork: Fork, *, is_pragmatic: bool) -> str:
    """Returns a sentence that states a reading, with the space that has to come before it."""
    pragmatic, literal = SENTENCES.get(word_of(fork.trace), OTHER_SENTENCES)
    needs_space = fork.cut > 0 and not fork.trace.tokens[fork.cut - 1][-1:].isspace()
    return (" " if needs_space else "") + (pragmatic if is_pragmatic else literal)
