"""*Some* and *or* from a speaker who knows the whole story, or only a part."""

import re
from collections.abc import Iterator
from statistics import fmean

from secondthoughts.experiments.items.downloads import fetch, table_rows
from secondthoughts.experiments.items.formats import Scenario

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
