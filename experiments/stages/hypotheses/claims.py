"""The paper's hypotheses, each as claims about numbers."""

from collections.abc import Sequence

from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.stages.effects.answers import Answers
from secondthoughts.experiments.stages.hypotheses import contrasts, lineages
from secondthoughts.experiments.stages.hypotheses.answers import (
    GENERALISED,
    PARTICULARISED,
    effect,
    item_rates,
    mean_change,
)
from secondthoughts.experiments.stages.hypotheses.result import Markers
from secondthoughts.experiments.stages.hypotheses.verdicts import Claim, Hypothesis
from secondthoughts.experiments.stages.label.courses import ReadingCourse
from secondthoughts.experiments.statistics import Estimate, change
from secondthoughts.experiments.statistics.effects import Pairs, mean_of

LEAST_RHO, LEAST_SENSITIVITY = 0.3, 10.0


def of_one_model(answers: Answers, courses: Sequence[ReadingCourse], markers: Markers | None) -> list[Hypothesis]:
    """Returns those that one run can test. Traces that a readout may have stopped have no part in them."""
    answers = answers.unwatched
    general, particular = (answers.usual.where(kind=kind) for kind in (GENERALISED, PARTICULARISED))
    base, top, overall = answers.baseline, answers.top, effect(general.thinking())
    falls, known = Claim("Generalised implicatures fall", overall, -1), contrasts.knowledge(answers)
    loaded = general.pairs((answers.unthinking, PLAIN), (answers.unthinking, "load"))
    rho = {row.dose: row.rho for row in contrasts.people(general.where(family="scale"))}
    within = item_rates(general.at(top), "within")
    return [
        Hypothesis(
            "H1 effort",
            "Thinking raises R on generalised implicatures",
            "No",
            [Claim("Generalised implicatures rise", overall, 1)],
        ),
        Hypothesis("H1 cancel", "Thinking lowers it by 5 points or more", "Not for IMPPRES in all at 14B", [falls]),
        Hypothesis(
            "H1 cancel, some and or",
            "The same, for these two words",
            "Yes",
            [Claim("Some and or fall", effect(general.where(family=("some", "or")).thinking()), -1)],
        ),
        Hypothesis(
            "H2",
            "Context-driven sets improve while generalised ones fall",
            "Yes",
            [Claim("Context-driven sets rise", effect(particular.thinking()), 1), falls],
        ),
        Hypothesis(
            "H2b",
            "Thinking changes sensitivity to speaker knowledge",
            "In gpt-oss-120b, not in Qwen3 or OLMo",
            [Claim("Sensitivity changes by 10 points", known.change if known else None, 0, LEAST_SENSITIVITY)],
        ),
        Hypothesis(
            "H2c",
            "Truth framing denies both classes; meaning framing lets context-driven ones improve",
            "Not run",
            [
                Claim("Framed as truth, generalised ones fall", effect(general.thinking("truth")), -1),
                Claim("Framed as truth, context-driven ones fall", effect(particular.thinking("truth")), -1),
                Claim("Framed as meaning, context-driven ones rise", effect(particular.thinking("meaning")), 1),
            ],
        ),
        Hypothesis(
            "H4",
            "Load lowers R without thinking",
            "No consistent direction",
            [Claim("R is lower under load", effect(loaded), -1)],
        ),
        Hypothesis(
            "H5",
            "R for each lexical scale follows human rates",
            "Not run",
            [
                Claim(f"Rho is 0.3 or more at the dose {dose}", rho.get(dose), 1, LEAST_RHO)
                for dose in dict.fromkeys((base, answers.top_for("scale")))
            ],
        ),
        Hypothesis(
            "H6",
            "An intent seed restores half the shift; a neutral one does not",
            "Specific to intent, but under half",
            _seeded(general),
        ),
        Hypothesis(
            "H7",
            "The literal preference appears inside the trace, after a marker word",
            "Inside, but not after markers",
            [
                Claim("Forced answers fall from cut 0 to the end", mean_change(within), -1),
                Claim("Pragmatic readings fall from a trace's first to its last", _net_turn(courses), -1),
                Claim("Markers are commoner before a cancellation", markers.excess if markers else None, 1),
            ],
        ),
    ]


def _net_turn(courses: Sequence[ReadingCourse]) -> Estimate | None:
    """Returns the change from the traces' first readings to their last ones, in points. Two turns undo each other."""
    moves = [100 * sum(turn.to for turn in course.turns) for course in courses]
    return change(moves, [course.trace.item.group for course in courses]) if courses else None


def _seeded(answers: Answers) -> list[Claim]:
    intent, neutral = (_above_halfway(answers, f"seeded-{about}") for about in ("intent", "neutral"))
    seeded = answers.where(item=list(answers.at(answers.top, "seeded-intent")["item"]))
    return [
        Claim("R falls on the seeded items", effect(seeded.thinking()), -1, premise=True),
        Claim("With an intent seed, R is above halfway back", effect(intent), 1, 0),
        Claim("With a neutral seed, R is below halfway back", effect(neutral), -1, 0),
    ]


def _above_halfway(answers: Answers, condition: str) -> Pairs:
    """The distance from the midpoint of the two plain doses is the mean of the distances from each."""
    first, second = (answers.pairs((dose, PLAIN), (answers.top, condition)) for dose in (answers.baseline, answers.top))
    both = first.index.intersection(second.index) if answers.top != answers.baseline else []
    return mean_of([first.loc[both], second.loc[both]], skipna=False)


def across_models(models: Sequence[lineages.Model]) -> list[Hypothesis]:
    """Returns those that take models of several sizes, or at several stages of training."""
    (small, large), (in_rl, beyond) = lineages.effects_by_size(models), lineages.shifts_in_rl(models)
    return [
        Hypothesis(
            "H1b",
            "The sign flips in models of 32B and up",
            "No",
            [Claim("R falls below 32B", effect(small), -1), Claim("R rises from 32B on", effect(large), 1)],
        ),
        Hypothesis(
            "H3",
            "The shift arrives with RL",
            "Mixed: with SFT in OLMo-3, with DPO in Tülu-3",
            [
                Claim("R falls in RL", mean_change(in_rl), -1),
                Claim("It falls more there than in all stages before", mean_change(beyond), -1, 0),
            ],
        ),
    ]
