"""Category sentences in the manner of Bott and Noveck, such as "Some salmon are fish"."""

import re
from collections.abc import Iterator

from secondthoughts.experiments.items.downloads import table_rows
from secondthoughts.experiments.items.formats import Scenario

VERDICTS = {"1": None, "2": "true", "3": "false", "4": "true", "5": "false", "6": "false"}
AMPHIBIANS = ("frogs", "newts", "salamanders")
"""The file takes them for reptiles, so the sentences about them that should be true are not."""
PLURALS = re.compile(r"\b(sheep|salmon|cod|trout|carp|haddock)s\b")


def categories() -> Iterator[Scenario]:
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
