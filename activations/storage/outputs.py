"""The pages and tables that are made from a run. When it changes they are moved away, so that none looks current."""

import logging
from collections.abc import Iterable
from pathlib import Path

OUTDATED = "outdated"
REPORT = ("report.html", "summary.json", "hypotheses.csv", "figures/*.png", "figures/*.pdf")
TABLES = (
    *("answers.csv", "curves.csv", "effects.csv", "formats.csv"),
    *("cancellations.csv", "ablations.csv", "readout.csv"),
)


def move_outdated(folder: Path, patterns: Iterable[str]) -> None:
    """Into `outdated/`, where each takes the place of an earlier one of its name."""
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        (place := folder / OUTDATED / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        path.replace(place)
        if path.name == "report.html":
            logging.getLogger(__name__).warning("The report is now %s. `secondthoughts report` makes a new one.", place)
