"""Fig-QA: pairs of metaphors with opposite meanings."""

from collections.abc import Iterator

from secondthoughts.experiments.items.downloads import table_rows
from secondthoughts.experiments.items.formats import Format, Scenario

_QUESTIONS = ("What does that mean?", "Which of these is being conveyed?", "Which is the better paraphrase?")
FORMATS = {
    "choice": Format(
        ("A", "B"),
        None,
        None,
        tuple(
            '{speaker} says: "{utterance}"\n' + question + "\nA. {first}\nB. {second}\nAnswer with one letter, A or B."
            for question in _QUESTIONS
        ),
        right={"0": "A", "1": "B"},
    )
}


def figqa() -> Iterator[Scenario]:
    """Yields the metaphors. A pair is a group, so that a sample holds as many of either answer."""
    for part in ("dev", "train"):
        for number, row in enumerate(table_rows(f"figqa/{part}.csv"), start=1):
            texts = {"utterance": row["startphrase"], "first": row["ending1"], "second": row["ending2"]}
            group = f"figqa-{part}-pair-{row['qid']}"
            yield Scenario(f"figqa-{part}-{number:04}", "figqa", texts, group, None, row["labels"], {"study": part})
