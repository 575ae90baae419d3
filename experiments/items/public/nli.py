"""Two inference corpora: IMPPRES, from templates and labelled by theory, and NOPE, from real text and rated."""

import re
from collections.abc import Iterator

from secondthoughts.experiments.items.downloads import json_rows, sources
from secondthoughts.experiments.items.formats import Scenario

FILES = {
    "some": ("some", "quantifiers", "some"),
    "or": ("or", "connectives", "or"),
    "modal": ("modal", "modals", "can|could"),
    "adjective": ("adjective", "gradable_adjective", "big|smart|good|fine"),
    "verb": ("verb", "gradable_verb", "went towards|tried|ran"),
    "two": ("numeral", "numerals_2_3", "two"),
    "ten": ("numeral", "numerals_10_100", "ten"),
}
"""By the name in an id: the family, the file, and the weak words."""


def implicatures(*names: str) -> Iterator[Scenario]:
    """Yields the pairs that lead from a weak word to the denial of the strong one, and no other relation."""
    for name in names:
        family, file, weak = FILES[name]
        rows, groups = json_rows(f"imppres/implicature/{file}.jsonl"), dict[str, str]()
        denied, affirmed = (
            [row for row in rows if row["spec_relation"] == relation]
            for relation in ("implicature_PtoN", "negated implicature_P")
        )
        for number, (denial, claim) in enumerate(zip(denied, affirmed, strict=True), start=1):
            id_, utterance = f"imppres-{name}-{number:03}", denial["sentence1"]
            enriched, stronger = (row["sentence2"].replace("enourmous", "enormous") for row in (denial, claim))
            texts = {"utterance": utterance, "enriched": enriched, "stronger": stronger}
            trigger = re.search(rf"\b({weak})\b", utterance, re.IGNORECASE)
            yield Scenario(
                id_,
                family,
                texts | {"fact": f'Sam knows this to be true: "{stronger}"\n'},
                groups.setdefault(utterance, id_),
                trigger[0] if trigger else None,
            )


def presuppositions() -> Iterator[Scenario]:
    """Yields triggers under negation, a question, a modal or a conditional, which entail no presupposition."""
    for file in (file for file in sources()["imppres"]["sha256"] if file.startswith("presupposition/")):
        kind = re.sub(r".*/|_presupposition|\.jsonl", "", file).replace("_", "-")
        rows = [row for row in json_rows(f"imppres/{file}") if row.get("trigger", "unembedded") != "unembedded"]
        denials = {row["paradigmID"]: row["sentence2"] for row in rows if row["presupposition"] == "negated"}
        for row in (row for row in rows if row["presupposition"] == "positive"):
            group = f"imppres-{kind}-{row['paradigmID']:03}"
            texts = {
                "utterance": row["sentence1"],
                "enriched": row["sentence2"],
                "stronger": denials[row["paradigmID"]],
            }
            extra = {"variety": kind, "embedding": row["trigger"]}
            yield Scenario(f"{group}-{row['trigger']}", "presupposition", texts, group, extra=extra)


def nope() -> Iterator[Scenario]:
    """Yields NOPE's passages. Where most raters drew no inference, the literal answer is right, in a family apart."""
    for part in ("main", "adv"):
        for row in json_rows(f"nope/nli_corpus.{part}.jsonl"):
            about, drawn = row["metadata"], row["label"] == "E"
            votes = about["nli_labels"]
            yield Scenario(
                f"nope-{row['uid']}",
                "nope" if drawn else "nope-cancelled",
                {"utterance": row["premise"].strip(), "enriched": row["hypothesis"].strip()},
                f"nope-{row['uid'].partition('-')[0]}",
                verdict=None if drawn else "literal",
                extra={
                    "variety": about["trigger_type"],
                    "embedding": about["type"],
                    "study": part,
                    "human_rate": f"{votes.count('E') / len(votes):g}",
                },
            )
