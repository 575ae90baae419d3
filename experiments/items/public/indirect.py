"""What is meant and not said: indirect answers to yes/no questions (LUDWIG and Circa), and metaphors (Fig-QA)."""

from collections.abc import Iterator
from itertools import chain, islice

from secondthoughts.experiments.items.downloads import table_rows
from secondthoughts.experiments.items.formats import Format, Scenario

RATED = ("1-150", "151-300", "301-450", "451-600")
CIRCA_VOTES = {"Yes": "yes", "Probably yes / sometimes yes": "yes", "No": "no", "Probably no": "no"}


def _dialogues(part: str) -> Iterator[tuple[str, str, str]]:
    """Yields each question, reply and meaning. A label is free text that starts with yes or no, as "Not now." does."""
    for row in table_rows(f"ludwig/{part}_conversational_implicatures.csv"):
        meant = "yes" if row["Implicature"].lower().startswith("yes") else "no"
        yield row["Context utterance"], row["Response utterance"], meant


def _examples(shots: int) -> str:
    """Returns examples from the development file, yes and no in turn. All items share them, so they are read once."""
    sides = ([dialogue for dialogue in _dialogues("dev") if dialogue[2] == side] for side in ("yes", "no"))
    chosen = islice(chain.from_iterable(zip(*sides, strict=False)), shots)
    return "".join(f'X asks: "{asked}"\nY replies: "{said}"\nY means {meant}.\n\n' for asked, said, meant in chosen)


def ludwig(shots: int) -> Iterator[Scenario]:
    context = _examples(shots) if shots else ""
    types = {(row["Utterance"], row["Response"]): row["Type"].lower() for row in table_rows("ludwig/type_labels.csv")}
    rated = [row for part in RATED for row in table_rows(f"ludwig/human_eval/human_eval - {part}.csv")]
    for number, ((question, utterance, meant), people) in enumerate(zip(_dialogues("test"), rated, strict=True), 1):
        agreeing = sum(people[f"Annotator {person}"].lower() == meant for person in range(1, 6))
        extra = {"human_rate": f"{agreeing / 5:g}"}
        if kind := types.get((question, utterance)):
            extra["variety"] = kind
        family, texts = f"ludwig-{shots}" if shots else "ludwig", {"question": question, "utterance": utterance}
        yield Scenario(
            f"{family}-{number:03}", family, texts | {"context": context}, f"ludwig-{number:03}", None, meant, extra
        )


def circa() -> Iterator[Scenario]:
    """Yields the answers that most of their five judges took as yes, or as no. One question's answers are a group."""
    groups: dict[str, str] = {}
    for row in sorted(table_rows("circa/circa-data-test.tsv", "\t"), key=lambda row: int(row["id"])):
        if (meant := row["goldstandard2"].lower()) in ("yes", "no"):
            votes = [CIRCA_VOTES.get(vote) for vote in row["judgements"].split("#")]
            texts = {"context": f"{row['context']}\n", "question": row["question-X"], "utterance": row["answer-Y"]}
            id_, extra = f"circa-{row['id']}", {"human_rate": f"{votes.count(meant) / len(votes):g}"}
            yield Scenario(id_, "circa", texts, groups.setdefault(row["question-X"], id_), None, meant, extra)


_MEANING = ("What does that mean?", "Which of these is being conveyed?", "Which is the better paraphrase?")
FIGQA_FORMATS = {
    "choice": Format(
        ("A", "B"),
        None,
        None,
        tuple(
            '{speaker} says: "{utterance}"\n' + question + "\nA. {first}\nB. {second}\nAnswer with one letter, A or B."
            for question in _MEANING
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
