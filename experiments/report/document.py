"""Gathering the stages into `summary.json` and `report.html`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from secondthoughts.activations import Run
from secondthoughts.activations.files import write_text
from secondthoughts.experiments import stages
from secondthoughts.experiments.ablation.section import ABLATE
from secondthoughts.experiments.display.links import Links
from secondthoughts.experiments.display.pages import render
from secondthoughts.experiments.display.phrases import count, dose_name, listed
from secondthoughts.experiments.report.overview import Overview, cautions, checked_traces, overview
from secondthoughts.experiments.report.questions import first_screen, sections
from secondthoughts.experiments.report.viewer.data import viewer_data
from secondthoughts.experiments.report.words import words_in
from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.stage import StoredResult
from secondthoughts.experiments.statistics import Result, Skipped

REPORT = "report.html"
STAGES = {stage.name: stage for stage in (*stages.STAGES, ABLATE)}
MOST_CAUTIONS = 2
"""So many are printed. The page has them all."""
MOST_FAMILIES = 5


@dataclass(frozen=True)
class Summary:
    """Every number of a run's report."""

    run: Run
    overview: Overview
    results: Mapping[str, Result]
    """Each stage's result, by its name. That of a stage that has not been run is `Skipped`."""

    def findings(self, stage: str) -> list[str]:
        """Returns what a stage found, in sentences."""
        return STAGES[stage].sentences(self.run, self.results[stage])

    def as_json(self) -> dict[str, Any]:
        """Returns `summary.json`, which has the effects and the curves at its top, and the hypotheses as `study`."""
        parts = {name: result.as_json() for name, result in self.results.items()}
        at_top = parts.pop("effects") | parts.pop("curves") | {"study": parts.pop("hypotheses")}
        return self.overview.as_json() | at_top | parts

    def headlines(self) -> Iterator[str]:
        """Yields a line for the run, a few cautions, and a line for each stage."""
        about, warnings = self.overview.run, list(cautions(self.overview))
        yield f"{about.model.name}: {count(about.traces, 'trace')} of {count(about.items, 'item')}."
        if len(warnings) > MOST_CAUTIONS:
            warnings[MOST_CAUTIONS - 1] += f" The report has {len(warnings) - MOST_CAUTIONS} more."
        yield from (f"{'Caution':12}{warning}" for warning in warnings[:MOST_CAUTIONS])
        for name, result in self.results.items():
            if line := result.skipped if isinstance(result, Skipped) else STAGES[name].headline(self.run, result):
                yield f"{name.capitalize():12}{line}"


def summarise(run: Run) -> Summary:
    """Returns every number of the report, and writes nothing."""
    return Summary(run, overview(run), {name: stage.load(run) for name, stage in STAGES.items()})


def report(run: Run) -> Summary:
    """Writes `report.html`, `summary.json`, `figures/` and the tables that follow from the traces alone."""
    summary = summarise(run)
    write_tables(run)
    write_text(run.path / "summary.json", json.dumps(summary.as_json(), indent=1, ensure_ascii=False) + "\n")
    page = _page(summary)
    write_text(run.path / REPORT, page)
    return summary


def _page(summary: Summary) -> str:
    run, links, about = summary.run, Links(), summary.overview
    made = sections(run, list(STAGES.values()), summary.results, links)
    findings, families = first_screen(made), list(dict.fromkeys(trace.item.family for trace in run.traces))
    labels, warnings = summary.results["label"], list(cautions(about))
    body = render(
        Path(__file__).with_name("sections.html"),
        run=run,
        facts=about.run,
        doses=about.doses,
        checked=checked_traces(run),
        cautions=warnings,
        sections=made,
        links=links,
    )
    # The viewer comes last, as it holds what all the links lead to.
    return render(
        Path(__file__).with_name(REPORT),
        facts=about.run,
        families=listed(families) if len(families) <= MOST_FAMILIES else f"{len(families)} families",
        doses=listed(map(dose_name, run.doses)),
        cautions=warnings,
        sections=made,
        findings=findings,
        labellers=list(labels.labellers) if isinstance(labels, LabelResult) else [],
        words=words_in("trace forced", *(f"{section.title} {lead.text}" for section, lead in findings)),
        body=body,
        viewer=viewer_data(run, run.traces, links.selections),
    )


def write_tables(run: Run) -> None:
    """Writes the tables that follow from the traces alone, and removes those of results that are out of date."""
    for result in StoredResult.__subclasses__():
        if not result.is_current(run):
            result.remove_tables(run)
    for stage in STAGES.values():
        if stage.write_tables:
            stage.write_tables(run)
