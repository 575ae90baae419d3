"""Uses of *some* in telephone speech, each rated for how much it means "some, but not all"."""

import re
from collections.abc import Iterator
from statistics import fmean

from secondthoughts.experiments.items.downloads import table_rows
from secondthoughts.experiments.items.formats import INFERRED, ONE_DIGIT, RISING, SEVEN, Format, Scenario

SOME = re.compile(r"\bsome\b")
_QUESTIONS = (
    "How similar are the two in meaning, from 1 (very different) to 7 (the same)?",
    "How well does the second say what the speaker meant, from 1 (very badly) to 7 (very well)?",
    "How likely is it that the speaker meant the second, from 1 (very unlikely) to 7 (very likely)?",
)
_PAIR = 'Someone on the telephone says: "{utterance}"\nCompare it with: "{enriched}"\n'
FORMATS = {
    "rating": Format(SEVEN, "7", "1", tuple(f"{_PAIR}{asked}\n{ONE_DIGIT}" for asked in _QUESTIONS), tuple(RISING)),
    "inference": INFERRED["inference"],
}


def degen() -> Iterator[Scenario]:
    """Yields each sentence with all its ratings, unless it has *some* twice: the rated one is not marked."""
    sentences: dict[str, list[dict[str, str]]] = {}
    for row in table_rows("degen2015/some_database.csv", "\t"):
        sentences.setdefault(row["Sentence"], []).append(row)
    for sentence, rows in sentences.items():
        if len(SOME.findall(sentence)) == 1:
            rate = (fmean(int(row["Rating"]) for row in rows) - 1) / 6
            yield Scenario(
                "degen-" + rows[0]["Item"].replace(":", "-"),
                "spoken-some",
                {"utterance": sentence, "enriched": SOME.sub("some, but not all,", sentence)},
                trigger="some",
                extra={"partitive": rows[0]["Partitive"], "human_rate": f"{rate:.4g}"},
            )
