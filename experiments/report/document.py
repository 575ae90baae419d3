"""Putting the report together."""

import base64
import json

import matplotlib

from secondthoughts.activations import Run
from secondthoughts.activations.files import write_text
from secondthoughts.experiments.report import ablation_findings, phrases, style
from secondthoughts.experiments.report.figures import FIGURES
from secondthoughts.experiments.report.findings import findings
from secondthoughts.experiments.report.summary import Summary, summarise
from secondthoughts.experiments.report.templates import render
from secondthoughts.experiments.report.viewer import viewer_data
from secondthoughts.experiments.stages import write_tables
from secondthoughts.probes import changes

REPORT = "report.html"


def report(run: Run) -> Summary:
    """Writes `report.html`, `summary.json`, `figures/` and the tables of answers, curves and effects."""
    summary = summarise(run)
    write_tables(run)
    write_text(run.path / "summary.json", json.dumps(summary, indent=1, ensure_ascii=False) + "\n")
    page = render(
        "report.html",
        **summary,
        findings=findings(summary),
        images=_draw(run, summary),
        viewer=viewer_data(run),
        say=phrases,
        ablation=ablation_findings,
        changes=changes,
    )
    write_text(run.path / REPORT, page)
    return summary


def _draw(run: Run, summary: Summary) -> dict[str, str]:
    images = {}
    with matplotlib.rc_context(style.STYLE):
        for name, draw in FIGURES.items():
            stem = run.path / "figures" / name
            if figure := draw(summary):
                images[name] = base64.b64encode(style.save(figure, stem)).decode()
            else:  # one left from an earlier report would pass for current
                for suffix in (".png", ".pdf"):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
    return images
