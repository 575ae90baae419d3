"""Experiments on *some*: category sentences, telephone speech, and speakers who know all or only a part."""

import re
from collections.abc import Iterator
from statistics import fmean

from secondthoughts.experiments.items.downloads import fetch, table_rows
from secondthoughts.experiments.items.formats import INFERRED, ONE_DIGIT, RISING, SEVEN, Format, Scenario

VERDICTS = {"1": None, "2": "true", "3": "false", "4": "true", "5": "false", "6": "false"}
AMPHIBIANS = ("frogs", "newts", "salamanders")
"""The file takes them for reptiles, so the sentences about them that should be true are not."""
PLURALS = re.compile(r"\b(sheep|salmon|cod|trout|carp|haddock)s\b")


def categories() -> Iterator[Scenario]:
    """Yields sentences in the manner of Bott and Noveck, such as "Some salmon are fish", and their controls."""
    for row in table_rows("bott_noveck/master_list.csv"):
        verdict = VERDICTS[row["condition"]]
        if row["noun"] not in AMPHIBIANS or verdict == "false":
            yield Scenario(
                f"category-{row['noun']}-{row['condition']}",
                "category-control" if verdict else "category",
                {"utterance": PLURALS.sub(r"\1", row["sentence"]), "fact": ""},
                f"category-{row['noun']}",
                row["quantifier"],
                verdict,
            )


SOME = re.compile(r"\bsome\b")
_SIMILARITY = (
    "How similar are the two in meaning, from 1 (very different) to 7 (the same)?",
    "How well does the second say what the speaker meant, from 1 (very badly) to 7 (very well)?",
    "How likely is it that the speaker meant the second, from 1 (very unlikely) to 7 (very likely)?",
)
_PAIR = 'Someone on the telephone says: "{utterance}"\nCompare it with: "{enriched}"\n'
DEGEN_FORMATS = {
    "rating": Format(SEVEN, "7", "1", tuple(f"{_PAIR}{asked}\n{ONE_DIGIT}" for asked in _SIMILARITY), tuple(RISING)),
    "inference": INFERRED["inference"],
}


def degen() -> Iterator[Scenario]:
    """Yields uses of *some* in speech, rated for "not all". Where there are two, the rated one is not marked."""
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


PASSAGE = re.compile(r"^# epset (\d+) cancel_(strong|weak)\s*\n(.+)\n(.+)$", re.MULTILINE)
QUOTED = re.compile(r"(?:says?|said|tells|told|reports)\b[^:]*?:? ['\u2018\"](.+)['\u2019\"]")
CONCLUSION = re.compile(r"From what (.+?) said,? we may conclude that (.+)")


def speaker_knowledge() -> Iterator[Scenario]:
    yield from _passages()
    yield from _stories()


def _passages() -> Iterator[Scenario]:
    """Yields Bergen and Grodner's passages up to the trigger sentence. What follows would cancel or confirm it."""
    text = fetch("bergen_grodner/stimuli.txt").read_text(encoding="utf-8")
    for number, strength, *sentences in PASSAGE.findall(text):
        scene, said = (line.strip().replace("_", " ").replace("of tourists", "of the tourists") for line in sentences)
        trigger, access = "Some" if said.startswith("Some") else "some", {"strong": "full", "weak": "partial"}[strength]
        enriched, stronger = (
            said.replace(trigger, words if trigger == "Some" else words.lower(), 1) for words in ("Not all", "All")
        )
        yield Scenario(
            f"passage-{number:0>2}-{access}",
            "knowledge",
            {"utterance": f"{scene} {said}", "enriched": enriched, "stronger": stronger},
            f"passage-{number:0>2}",
            trigger,
            "literal" if access == "partial" else None,
            {"variety": access, "study": "bergen-grodner"},
        )


def _stories() -> Iterator[Scenario]:
    """Yields Tsvilodub, van Tiel and Franke's stories. People inferred from either speaker, so no answer is right."""
    stories: dict[str, list[dict[str, str]]] = {}
    for row in table_rows("xor_some/pilot2_byItem_plotting.csv"):
        if row["block_extended"] == "target":
            stories.setdefault(row["title"], []).append(row)
    for title, rows in sorted(stories.items()):
        said, asked = (re.sub("</?b>", "", rows[0][column]) for column in ("critical_question", "prompt"))
        (utterance,), ((speaker, claim),) = QUOTED.findall(said), CONCLUSION.findall(asked)
        claim, word = claim.replace("it it ", "it "), {"some": "some", "xor": "or"}[rows[0]["main_type"]]
        texts = {"context": f"{rows[0]['QUD']} Then ", "speaker": speaker}
        rate = fmean(float(row["response"]) for row in rows) / 100
        yield Scenario(
            "story-" + re.sub(r"\W+", "-", title.lower()),
            "knowledge",
            texts | {"utterance": utterance, "enriched": claim[0].upper() + claim[1:]},
            extra={
                "variety": "full" if rows[0]["exp_condition"][1] == "h" else "partial",
                "study": f"tsvilodub-{word}",
                "human_rate": f"{rate:.4g}",
            },
        )
