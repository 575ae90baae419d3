"""Putting the report together."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.ablation import section as ablation_findings
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display import phrases
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.display.phrases import Numbers
from secondthoughts.experiments.report.figures import FIGURES
from secondthoughts.experiments.report.findings import findings
from secondthoughts.experiments.report.summary import Summary, summarise
from secondthoughts.experiments.report.viewer import viewer_data
from secondthoughts.experiments.stages.tables import write_table, write_tables
from secondthoughts.probes import changes

REPORT = "report.html"


def report(run: Run) -> Summary:
    """Writes `report.html`, `summary.json`, `figures/` and the tables that need no other stage."""
    summary = summarise(run)
    write_tables(run)
    write_hypotheses(run.path / "hypotheses.csv", {run.manifest.model.name: summary["study"]["hypotheses"]})
    write_text(run.path / "summary.json", json.dumps(summary, indent=1, ensure_ascii=False) + "\n")
    page = render(
        "report.html",
        **summary,
        findings=findings(summary),
        images=style.draw_all(FIGURES, summary, run.path),
        viewer=viewer_data(run),
        say=phrases,
        word=phrases.words_for(summary["run"]["reading"]),
        ablation=ablation_findings,
        changes=changes,
    )
    write_text(run.path / REPORT, page)
    return summary


def write_hypotheses(path: Path, hypotheses: Mapping[str, Sequence[Numbers]]) -> None:
    """By model. With none, a table from before goes."""
    if not any(hypotheses.values()):
        path.unlink(missing_ok=True)
        return
    parts, tests = ("value", "low", "high", "groups"), ("size", "p_zero", "p_size", "outcome")
    rows = (
        [model, row["id"], row["verdict"], one["claim"], *map((one["estimate"] or {}).get, parts), *map(one.get, tests)]
        for model, own in hypotheses.items()
        for row in own
        for one in row["claims"]
    )
    write_table(path, ["model", "hypothesis", "verdict", "claim", *parts, *tests], rows)
