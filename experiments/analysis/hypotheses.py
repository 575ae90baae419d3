"""The paper's hypotheses, each as claims about numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from secondthoughts.experiments.analysis import contrasts, lineages
from secondthoughts.experiments.analysis.answers import GENERALISED, PARTICULARISED, Answers, change
from secondthoughts.experiments.analysis.lineages import Model
from secondthoughts.experiments.analysis.verdicts import Claim, Hypothesis

LEAST_RHO, LEAST_SENSITIVITY = 0.3, 10.0


def of_one_model(answers: Answers, marked: Mapping[str, Any] | None) -> list[Hypothesis]:
    """`marked` is what `markers` found."""
    general, particular = (answers.usual.where(kind=kind) for kind in (GENERALISED, PARTICULARISED))
    base, top, effect = answers.baseline, answers.top, change(general.effect())
    falls, known = Claim("Generalised implicatures fall", effect, -1), contrasts.knowledge(answers)
    loaded = general.rates(answers.unthinking, "load") - general.rates(answers.unthinking)
    rho = {row["dose"]: row["rho"] for row in contrasts.people(general.where(family="scale"))}
    return [
        Hypothesis(
            "H1 effort",
            "Thinking raises R on generalised implicatures",
            "No",
            [Claim("Generalised implicatures rise", effect, 1)],
        ),
        Hypothesis("H1 cancel", "Thinking lowers it by 5 points or more", "Not for IMPPRES in all at 14B", [falls]),
        Hypothesis(
            "H1 cancel, some and or",
            "The same, for these two words",
            "Yes",
            [Claim("Some and or fall", change(general.where(family=("some", "or")).effect()), -1)],
        ),
        Hypothesis(
            "H2",
            "Context-driven sets improve while generalised ones fall",
            "Yes",
            [Claim("Context-driven sets rise", change(particular.effect()), 1), falls],
        ),
        Hypothesis(
            "H2b",
            "Thinking changes sensitivity to speaker knowledge",
            "In gpt-oss-120b, not in Qwen3 or OLMo",
            [Claim("Sensitivity changes by 10 points", known["change"] if known else None, 0, LEAST_SENSITIVITY)],
        ),
        Hypothesis(
            "H2c",
            "Truth framing denies both classes; meaning framing lets context-driven ones improve",
            "Not run",
            [
                Claim("Framed as truth, generalised ones fall", change(general.effect("truth")), -1),
                Claim("Framed as truth, context-driven ones fall", change(particular.effect("truth")), -1),
                Claim("Framed as meaning, context-driven ones rise", change(particular.effect("meaning")), 1),
            ],
        ),
        Hypothesis(
            "H4",
            "Load lowers R without thinking",
            "No consistent direction",
            [Claim("R is lower under load", change(loaded), -1)],
        ),
        Hypothesis(
            "H5",
            "R for each lexical scale follows human rates",
            "Not run",
            [
                Claim(f"Rho is 0.3 or more at the dose {d}", rho.get(d), 1, LEAST_RHO)
                for d in dict.fromkeys((base, top))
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
                Claim("Forced answers fall from cut 0 to the end", change(general.rates(top, column="within")), -1),
                Claim("Markers are commoner before a cancellation", marked["excess"] if marked else None, 1),
            ],
        ),
    ]


def _seeded(answers: Answers) -> list[Claim]:
    intent, neutral = (answers.rates(answers.top, f"seeded-{about}") for about in ("intent", "neutral"))
    shift = answers.effect()
    halfway = answers.rates(answers.baseline) + shift / 2
    return [
        Claim("R falls on the seeded items", change(shift.reindex(intent.index)), -1, premise=True),
        Claim("With an intent seed, R is above halfway back", change(intent - halfway), 1, 0),
        Claim("With a neutral seed, R is below halfway back", change(neutral - halfway), -1, 0),
    ]


def across_models(models: Sequence[Model]) -> list[Hypothesis]:
    (small, large), (in_rl, beyond) = lineages.effects_by_size(models), lineages.shifts_in_rl(models)
    return [
        Hypothesis(
            "H1b",
            "The sign flips in models of 32B and up",
            "No",
            [Claim("R falls below 32B", change(small), -1), Claim("R rises from 32B on", change(large), 1)],
        ),
        Hypothesis(
            "H3",
            "The shift arrives with RL",
            "Mixed: with SFT in OLMo-3, with DPO in Tülu-3",
            [
                Claim("R falls in RL", change(in_rl), -1),
                Claim("It falls more there than in all stages before", change(beyond), -1, 0),
            ],
        ),
    ]
