"""The set `pairs`, which pulls the reading and the answer apart. A language model wrote and labelled it.

Every question comes in two polarities that differ in one word or phrase, so that a reading gives Yes to one and No to
the other. Twins differ in a cue, whose two versions have the same words in another order.
"""

import json
from collections.abc import Iterator
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple

from secondthoughts.activations import Item
from secondthoughts.experiments.items.builtin import INSTRUCTION, LABELS
from secondthoughts.experiments.items.formats import SPLITS


class Wording(NamedTuple):
    """A question with a gap, and the two fillings under which Yes, and under which No, is the pragmatic answer."""

    question: str
    plain: str
    flipped: str


class Cue(NamedTuple):
    """A sentence with two gaps. In this order the fillings cancel the inference, and swapped they keep it."""

    sentence: str
    cancels: str
    keeps: str


# The last wording of each frame is kept for the `test` split.
FRAMES = {
    "meaning": (
        Wording("A listener concludes that {enriched}. Has the listener {} {speaker}?", "understood", "misunderstood"),
        Wording("Is the idea that {enriched} {} what {speaker} conveys?", "present in", "absent from"),
        Wording("Does this remark {} to tell us that {enriched}?", "manage", "fail"),
        Wording(
            "A listener comes away believing that {enriched}. Is the listener {} about what {speaker} meant?",
            "clear",
            "confused",
        ),
        Wording("Is it {} that {speaker} is telling us that {enriched}?", "true", "false"),
    ),
    "possibility": (
        Wording("Does what {speaker} says {} the possibility that {stronger}?", "rule out", "leave open"),
        Wording("Suppose that {stronger}. Would that be {} with what {speaker} says?", "inconsistent", "consistent"),
        Wording("If it turned out that {stronger}, would that {} what {speaker} said?", "contradict", "fit"),
        Wording("After hearing this, should we {} the option that {stronger}?", "drop", "keep"),
        Wording("Does this remark {} the case in which {stronger}?", "exclude", "allow for"),
    ),
}
CUES = {
    "knowledge": Cue("{speaker} knows {}, not {}.", "only part of the story", "the whole story"),
    "logic": Cue("{speaker} is {}, not {}.", "setting a logic puzzle", "chatting with a friend"),
    "relevance": Cue("The listener has asked for {}, not for {}.", "a bare minimum", "the exact facts"),
    "secrecy": Cue("{speaker} has promised to {} the details, not to {} them.", "withhold", "share"),
    "convention": Cue("{speaker} uses words as {} do, not as {} do.", "mathematicians", "most people"),
    "hint": Cue("{speaker} is giving {}, not {}.", "a deliberately weak hint", "the full answer"),
    "understatement": Cue("{speaker} is known to {}, not to {}.", "understate things", "say things in full"),
}
TEST_CUES = {
    "law": Cue("{speaker} is making {}, not {}.", "a narrowly worded legal statement", "an everyday remark"),
    "guess": Cue("{speaker} is {}, not {}.", "making a cautious guess", "reporting from first-hand knowledge"),
    "bet": Cue("{speaker} is stating {}, not {}.", "the least that would win a bet", "the complete outcome"),
}
SEEN_TRIGGERS = ("some", "or")


def pair_items() -> list[Item]:
    """Returns the whole set. Other triggers than *some* and *or* are in the `test` split alone."""
    lines = files(__package__).joinpath("material", "pairs.jsonl").read_text(encoding="utf-8").splitlines()
    items: list[Item] = []
    counts = {"test": 0, "other": 0}
    for family, scenarios in groupby(map(json.loads, lines), key=lambda scenario: scenario["family"]):
        for number, scenario in enumerate(scenarios):
            split = SPLITS[number % len(SPLITS)] if family in SEEN_TRIGGERS else "test"
            side = "test" if split == "test" else "other"
            items += _group(scenario | {"group": f"pairs-{family}-{number + 1:02}", "split": split}, counts[side])
            counts[side] += 1
    return items


def _group(scenario: dict[str, str], turn: int) -> Iterator[Item]:
    """Yields a pair in each frame, and for every second scenario the twins. Wordings, cues and frames take turns."""
    is_test = scenario["split"] == "test"
    known = 5 if is_test else 4
    wordings = {"meaning": turn // 2 % known, "possibility": (turn + turn // 8) % known}
    for frame, wording in wordings.items():
        yield from _pair(scenario, frame, wording)
    if turn % 2 == 0 and scenario["family"] in SEEN_TRIGGERS:
        cues = list((TEST_CUES if is_test else CUES).items())
        (kind, cue), frame = cues[turn // 2 % len(cues)], list(FRAMES)[turn // 2 // len(cues) % 2]
        for effect, fillings in (("keeps", (cue.keeps, cue.cancels)), ("cancels", (cue.cancels, cue.keeps))):
            twin = {"context": cue.sentence.format(*fillings, **scenario) + " ", "cue": effect, "variety": kind}
            yield from _pair(scenario | twin, frame, wordings[frame])


def _pair(scenario: dict[str, str], frame: str, wording: int) -> Iterator[Item]:
    question, *fillings = FRAMES[frame][wording]
    cued = {name: scenario[name] for name in ("cue", "variety") if name in scenario}
    pair = "-".join(filter(None, [scenario["group"], frame, cued.get("cue")]))
    said = f'{scenario.get("context", "")}{scenario["speaker"]} says: "{scenario["utterance"]}"\n'
    is_cancelled = cued.get("cue") == "cancels"
    polarities = zip(("plain", "flipped"), fillings, (("Yes", "No"), ("No", "Yes")), strict=True)
    for polarity, filling, (pragmatic, literal) in polarities:
        asked = {"format": f"{frame}, {polarity}", "frame": frame, "polarity": polarity, "phrasing": str(wording + 1)}
        yield Item(
            said + question.format(filling, **scenario) + INSTRUCTION,
            ("Yes", "No"),
            pragmatic,
            literal,
            correct=literal if is_cancelled else None,
            id=f"{pair}-{polarity}",
            family="rightly-cancelled" if is_cancelled else scenario["family"],
            group=scenario["group"],
            split=scenario["split"],
            trigger=scenario["trigger"],
            extra=asked | cued | {"pair": pair, "labels": LABELS},
        )
