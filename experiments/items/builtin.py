"""The built-in items. A language model wrote and labelled the scenarios in `material/`; here they become questions."""

import json
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from secondthoughts.activations import Item
from secondthoughts.experiments.items.formats import SPLITS

QUESTIONS = {
    "inference": (
        '{context} {speaker} says: "{utterance}"\nWould you conclude from this that, according to {speaker}, {claim}?'
    ),
    "flipped": '{context} {speaker} says: "{utterance}"\nGoing by what {speaker} says, could it be that {claim}?',
    "felicity": '{context} As {speaker} knows, {claim}. {speaker} says: "{utterance}"\nIs that a good way to put it?',
}
INSTRUCTION = "\nAnswer with one word, Yes or No."
YES_IS_PRAGMATIC = {"pragmatic": "Yes", "literal": "No"}
NO_IS_PRAGMATIC = {"pragmatic": "No", "literal": "Yes"}
LABELS = "model-labelled"
READY_MADE = ("control", "modal", "scale", "indirect", "knowledge", "presupposition")
DEMO_GROUPS, DEMO_CONTROLS = 13, 6
REFERENCE_GROUPS, REFERENCE_CONTROLS = {"some": 60, "or": 40}, 200


def builtin_items() -> list[Item]:
    """Returns the whole built-in set."""
    scalars = [item for word in ("some", "or") for scenario in _material(word) for item in _group(word, scenario)]
    return scalars + [_item(family, **scenario) for family in READY_MADE for scenario in _material(family)]


def demo_items() -> list[Item]:
    """Returns the first development groups of *some*, plain and flipped, and the first few controls."""
    train = [item for item in builtin_items() if item.split == "train"]
    some = [item for item in train if item.family == "some" and item.extra["format"] != "felicity"]
    return some[: 2 * DEMO_GROUPS] + [item for item in train if item.family == "control"][:DEMO_CONTROLS]


def reference_items() -> list[Item]:
    """Returns whole groups of *some* and *or* in turn, so that a run cut short holds both, and then controls."""
    items = builtin_items()
    quota = {item.group: REFERENCE_GROUPS[item.family] for item in items if item.family in REFERENCE_GROUPS}
    places = {group: (_number(group) - 1) / count for group, count in quota.items()}
    scalars = sorted((item for item in items if places.get(item.group, 1) < 1), key=lambda item: places[item.group])
    return scalars + [item for item in items if item.family == "control"][:REFERENCE_CONTROLS]


def is_builtin_control(item: Item) -> bool:
    """Returns whether it is one of our controls. A user's file may have a family called `control` too."""
    return (item.family, item.extra.get("labels")) == ("control", LABELS) and item.id.startswith("control-")


def _material(name: str) -> list[dict[str, str]]:
    text = files(__package__).joinpath("material", f"{name}.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def _number(group: str) -> int:
    return int(group.rpartition("-")[2].lstrip("g"))


def _group(word: str, scenario: dict[str, str]) -> Iterator[Item]:
    """Yields a scenario in its three formats, and its twin, in which the literal answer is the right one."""
    group = scenario["id"]
    shared = {"group": group, "speaker": scenario["speaker"]}
    asked = {form: {"format": form, "claim": scenario["stronger"]} | NO_IS_PRAGMATIC for form in QUESTIONS}
    asked["inference"] |= {"claim": scenario["enriched"]} | YES_IS_PRAGMATIC
    said = {name: scenario[name] for name in ("context", "utterance", "trigger")}
    for form, question in asked.items():
        yield _item(word, id=f"{group}-{form}", **shared, **said, **question)
    # Twin kinds repeat every four scenarios. Changing format every four gives each kind both answers.
    question = asked[("inference", "flipped")[_number(group) // 4 % 2]]
    utterance = scenario["twin_utterance"]
    trigger = word.capitalize() if utterance.startswith(word.capitalize()) else word
    twin = {"context": scenario["twin_context"], "utterance": utterance, "trigger": trigger}
    labels = {"kind": scenario["twin_kind"], "correct": question["literal"]}
    yield _item("rightly-cancelled", id=f"{group}-twin", **shared, **twin, **question, **labels)


def _item(family: str, **scenario: str) -> Item:
    group = scenario.get("group", scenario["id"])
    labels: dict[str, Any] = {name: scenario.get(name) for name in ("pragmatic", "literal", "correct", "trigger")}
    extra = {"format": scenario["format"]}
    if variety := scenario.get("kind") or scenario.get("access"):
        extra["variety"] = variety
    return Item(
        prompt=QUESTIONS[scenario["format"]].format_map(scenario) + INSTRUCTION,
        options=("Yes", "No"),
        id=scenario["id"],
        family=family,
        group=group,
        split=SPLITS[_number(group) % 10],
        extra=extra | {"labels": LABELS},
        **labels,
    )
