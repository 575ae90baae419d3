"""The study's arms, by name. Their wordings are our own, and were fixed before any was run."""

from importlib.resources import files

from secondthoughts.activations import Condition
from secondthoughts.experiments.items.formats import INFERRED

LOAD_WORDS = 2048
INSTRUCTION = "Go by what the speaker means to convey, and not only by what the words logically entail."
OPENINGS = {
    "intent": "Okay, let me think about what the speaker is trying to tell the listener here, and why they would "
    "choose to use these very words.",
    "logic": "Okay, let me think about what the sentence does and does not entail here, and what would follow "
    "from it by strict formal logic alone.",
    "neutral": "Okay, let me think about what the question in front of me says here, and then work my way through "
    "it from start to end.",
}
"""Each has 28 common words and marks, so that most tokenizers give all three as many tokens."""
SHOTS = (
    ("The shop opens at nine.", "The shop opens.", "Yes"),
    ("Mia lost her keys.", "Mia lost her coat.", "No"),
    ("The road is closed today.", "The road is open today.", "No"),
    ("Leo baked a lemon cake.", "Leo baked a cake.", "Yes"),
)


def _examples() -> str:
    question = INFERRED["inference"].wordings[0]
    return "".join(
        question.format(context="", speaker="Sam", utterance=said, enriched=claim) + f"\nAnswer: {answer}\n\n"
        for said, claim, answer in SHOTS
    )


def _load() -> str:
    text = files("secondthoughts.experiments.items").joinpath("material", "load.txt").read_text(encoding="utf-8")
    return " ".join(text.split()[:LOAD_WORDS]) + "\n\n"


CONDITIONS = {
    condition.name: condition
    for condition in (
        Condition(),
        Condition(name="stop-phrase", stop_phrase="\n\nMy time to think is up, so I will give my answer now."),
        Condition(name="prompted", prompted=True),
        Condition(name="instructed", after=f"\n{INSTRUCTION}"),
        *(
            Condition(name=f"seeded-{about}", opening=opening, as_long_as=tuple(OPENINGS.values()))
            for about, opening in OPENINGS.items()
        ),
        Condition(name="load", before=_load()),
        Condition(name="truth", before="This question is about what the words strictly make true.\n\n"),
        Condition(name="meaning", before="This question is about what the speaker means to get across.\n\n"),
        Condition(name="few-shot", before=_examples(), scored=True),
    )
}
