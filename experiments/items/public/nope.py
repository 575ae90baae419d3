"""NOPE: presuppositions in corpus passages, each rated by five people."""

from collections.abc import Iterator

from secondthoughts.experiments.items.downloads import json_rows
from secondthoughts.experiments.items.formats import Scenario


def nope() -> Iterator[Scenario]:
    """Yields the passages. Where most raters drew no inference the literal answer is right, in a family of its own."""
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
