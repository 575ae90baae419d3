"""The scalar implicatures of IMPPRES, as Yes/No questions."""

import json
import re

from secondthoughts.activations import Item
from secondthoughts.experiments.items.downloads import fetch

CREDIT = "IMPPRES, by Jeretič, Warstadt, Bhooshan and Williams (2020), CC BY-NC 4.0"
URL = "https://raw.githubusercontent.com/facebookresearch/Imppres/fd6e319aaff00df04bd410078239f2fee555fbfa/dataset"
FILES = {
    "some": ("implicature/quantifiers.jsonl", "ce4e1c5f5749d0bd14588d7c04ed07d8a933db2030a1df7ffe9106043e9c789d"),
    "or": ("implicature/connectives.jsonl", "e38e2d9fa999c383fdac60e8260454b05b6b2bbe776ef57976ee8a4ad9b7cc27"),
}
QUESTION = (
    'Sam says: "{sentence1}"\n'
    'Would you conclude from this that, according to Sam, the following is true: "{sentence2}"\n'
    "Answer Yes or No."
)


def imppres_items(word: str) -> list[Item]:
    """The pairs that lead from a sentence with the weak word to the denial of the strong one."""
    name, sha256 = FILES[word]
    with fetch(f"imppres/{name}", f"{URL}/{name}", sha256).open(encoding="utf-8") as lines:
        pairs = [row for row in map(json.loads, lines) if row["spec_relation"] == "implicature_PtoN"]
    items, groups = [], dict[str, str]()
    for number, pair in enumerate(pairs, start=1):
        id_, trigger = f"imppres-{word}-{number:03}", re.search(rf"\b{word}\b", pair["sentence1"], re.IGNORECASE)
        items.append(
            Item(
                QUESTION.format_map(pair),
                ("Yes", "No"),
                pragmatic="Yes",
                literal="No",
                id=id_,
                family=word,
                group=groups.setdefault(pair["sentence1"], id_),
                trigger=trigger[0] if trigger else None,
                extra={"format": "inference", "labels": CREDIT},
            )
        )
    return items
