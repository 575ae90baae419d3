"""The page's questions. Each opens with what its stages found, and folds the rest away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from secondthoughts.activations import Run
from secondthoughts.experiments.display.links import Links
from secondthoughts.experiments.report.words import words_in
from secondthoughts.experiments.stages.stage import Lead, Question, Stage
from secondthoughts.experiments.statistics import Result, Skipped

TITLES: dict[Question, tuple[str, str]] = {
    "change": ("Effect", "Does thinking change the answer?"),
    "probes": ("Probes", "What does a probe see?"),
    "turn": ("Turns", "Where does the reading turn?"),
    "cause": ("Causes", "What causes it?"),
    "remedy": ("Remedy", "Does the remedy work?"),
    "checks": ("Checks", "Can these numbers be trusted?"),
}
"""Each question's tab and title."""
WITHOUT_READINGS: dict[Question, tuple[str, str]] = {
    "change": ("Effect", "What changes the answer?"),
    "turn": ("Settling", "Where does the answer settle?"),
    "cause": ("Causes", "What decides the answer?"),
    "remedy": ("Early answers", "Can it answer early?"),
}
"""The same in a run whose questions have no pragmatic option."""
MOST_LEADS = 2
FEWEST_FINDINGS = 3


@dataclass
class Section:
    """One question with its answer."""

    id: Question
    tab: str
    title: str
    leads: list[Lead] = field(default_factory=list)
    figure: Markup = field(default_factory=Markup)
    lacking: list[str] = field(default_factory=list)
    """What was not run, with the command that adds it."""
    folds: list[Markup] = field(default_factory=list)

    @property
    def words(self) -> dict[str, str]:
        return words_in(self.title, *(lead.text for lead in self.leads), self.figure.striptags())


def sections(run: Run, stages: Sequence[Stage[Any]], results: Mapping[str, Result], links: Links) -> list[Section]:
    """Draws the stages' figures, and returns a section for each question."""
    has_readings, made = any(item.pragmatic for item in run.items), []
    for question, titles in (TITLES if has_readings else TITLES | WITHOUT_READINGS).items():
        section = Section(question, *titles)
        own = [(stage, results[stage.name]) for stage in stages if stage.question == question]
        _fill(section, run, [pair for pair in own if has_readings or not _lacks_readings(*pair)], links)
        made.append(section)
    return made


def _lacks_readings(stage: Stage[Any], result: Result) -> bool:
    return stage.is_about_readings and isinstance(result, Skipped)


def _fill(section: Section, run: Run, own: Sequence[tuple[Stage[Any], Result]], links: Links) -> None:
    images = {stage.name: stage.draw(run, result) for stage, result in own}
    found = [(stage, result) for stage, result in own if not isinstance(result, Skipped)]
    leads = [(stage.name, lead) for stage, result in found if (lead := stage.lead_of(run, result))]
    findings = sorted((pair for pair in leads if pair[1].weight), key=lambda pair: -pair[1].weight)[:MOST_LEADS]
    main = next(((name, lead.figure) for name, lead in findings if lead.figure in images[name]), None)
    section.leads = [lead for _, lead in findings]
    reasons = [lead.text for _, lead in leads if not lead.weight]
    reasons += [result.skipped for _, result in own if isinstance(result, Skipped) and result.skipped]
    section.lacking = list(dict.fromkeys(reasons))

    weights = {name: lead.weight for name, lead in leads}
    for stage, result in sorted(found, key=lambda pair: -weights.get(pair[0].name, 0)):

        def place_figure(name: str, drawn: Markup, stage_name: str = stage.name) -> Markup:
            if (stage_name, name) != main:
                return drawn
            section.figure = drawn
            return Markup()

        section.folds.append(stage.section(run, result, images[stage.name], links, place_figure))


def first_screen(made: Sequence[Section]) -> list[tuple[Section, Lead]]:
    """Returns each question's main finding and, if those are too few, further ones."""
    asked = [section for section in made if section.id != "checks"]
    spare = max(FEWEST_FINDINGS - sum(bool(section.leads) for section in asked), 0)
    fuller = [section.id for section in asked if len(section.leads) > 1][:spare]
    return [(section, lead) for section in asked for lead in section.leads[: 1 + (section.id in fuller)]]
