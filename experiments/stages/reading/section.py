"""What the reading probe found, in sentences and figures."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, decimal, listed, number, standing
from secondthoughts.experiments.stages.probe.section import source
from secondthoughts.experiments.stages.reading.compute import probe_reading
from secondthoughts.experiments.stages.reading.result import Contest, ReadingResult, Unspoken
from secondthoughts.experiments.stages.reading.scores import ALL, PROBE, TEST, TEXT
from secondthoughts.experiments.stages.reading.unspoken import OTHER_GROUPS, PROMPT_END, PROMPT_TEXT
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.stages.tracks import load_readings
from secondthoughts.experiments.statistics import Estimate, Skipped

UNSCORED = "The reading probe follows every trace, but it takes labelled statements of both readings to score it."
FEWEST_OPPOSED = 20
CONFOUNDED = "Too few statements go against the forced answer to show that the probe reads the reading, and not that."
CONTESTS = {"stated": "As stated", "opposed": "Against the forced answer", "coming": "The next one stated"}


def _auc(estimate: Estimate) -> str:
    return decimal(estimate, ".3f" if estimate.value > 0.95 else ".2f")


def load(run: Run) -> ReadingResult | Skipped:
    """A run on other kinds of question is told nothing about a reading that it lacks."""
    result = ReadingResult.load(run)
    is_silent = isinstance(result, Skipped) and not any(item.pragmatic for item in run.items)
    return Skipped(skipped="") if is_silent else result


def _is_confounded(result: ReadingResult) -> bool:
    opposed = result.scores[ALL].opposed
    return not result.used and (opposed is None or opposed.sentences < FEWEST_OPPOSED)


def headline(run: Run, result: ReadingResult) -> str:
    if not (result.scores and (stated := result.scores[ALL].stated)):
        return UNSCORED
    if _is_confounded(result):
        return CONFOUNDED
    line = f"A probe tells which reading a sentence states at AUC {_auc(stated.auc[PROBE])}"
    return f"{line}; the text at {_auc(stated.auc[TEXT])}." if TEXT in stated.auc else f"{line}."


def lead(run: Run, result: ReadingResult) -> Lead:
    if not (result.scores and (stated := result.scores[ALL].stated)) or _is_confounded(result):
        return Lead(headline(run, result), weight=0)
    return Lead(f"A probe tells which reading a sentence states {_against(stated)}", "reading", 2, _followed(run))


def _followed(run: Run) -> Selection:
    readings = load_readings(run)
    return Selection("Those that the reading probe follows", [trace for trace in run.traces if trace.id in readings])


def findings(run: Run, result: ReadingResult) -> Iterator[str]:
    yield from source("reading probe", result.kept, result.used, result.seen)
    if not (result.scores and (stated := result.scores[ALL].stated)):
        yield UNSCORED
        return
    if _is_confounded(result):
        yield CONFOUNDED
    scores, unseen = result.scores[ALL], "" if result.used else " of item groups that it never saw"
    sentences = count(stated.sentences, "sentence")
    yield f"The reading probe tells which reading is stated, in {sentences}{unseen}, {_against(stated)}"
    if opposed := scores.opposed:
        yield f"In the {opposed.sentences} where the forced answer points the other way, it does so {_against(opposed)}"
    if coming := scores.coming:
        yield f"From {count(coming.sentences, 'sentence')} that state none, it predicts the next one {_against(coming)}"
    for column in dict.fromkeys(row.column for row in result.transfer):
        worst = min((row for row in result.transfer if row.column == column), key=lambda row: row.probe.value)
        yield (
            f"With each {column} held out, the worst is “{worst.level}”, at AUC {_auc(worst.probe)}. The text gives "
            f"{_auc(worst.text)}."
        )
    for scope, part in result.scores.items():
        if scope not in (ALL, TEST) and part.stated:
            ours, theirs = part.stated.auc[PROBE], part.stated.auc[part.stated.best_text]
            yield (
                f"With other triggers ({scope}), it reads {part.stated.sentences} statements of "
                f"{count(ours.groups, 'group')} at AUC {_auc(ours)}. The {part.stated.best_text} gives {_auc(theirs)}."
            )
    if result.sweep:
        best = max(result.sweep, key=lambda row: row.auc.value)
        yield (
            f"The best single layer is {best.layer}. There the reading's direction lies at {number(best.to_answer)}° "
            f"to the answer's, and at {number(best.between_halves)}° to itself in the other half of the groups."
        )
    if isinstance(result.unspoken, Skipped):
        yield f"The starting reading was not probed. {result.unspoken.skipped}"
    elif result.unspoken:
        yield from _unspoken(result.unspoken)
    yield f"The labels are {listed(result.labellers)}."


def _against(contest: Contest) -> str:
    return (
        f"at AUC {_auc(contest.auc[PROBE])}. The {contest.best_text} gives {_auc(contest.auc[contest.best_text])}, and "
        f"the probe {standing(contest.lead)}: {decimal(contest.lead, '+.2f')}."
    )


def _unspoken(found: Unspoken) -> Iterator[str]:
    sites = [f"{_auc(site.auc[OTHER_GROUPS])} from {name}" for name, site in found.sites.items() if name != PROMPT_TEXT]
    yield (
        f"Before thinking, {found.pragmatic} prompts start on the pragmatic reading and {found.literal} on the literal "
        f"one. In other item groups a probe tells them apart at AUC {listed(sites)}. The prompt's text gives "
        f"{_auc(found.sites[PROMPT_TEXT].auc[OTHER_GROUPS])}."
    )
    end, text = found.sites[PROMPT_END], found.sites[PROMPT_TEXT]
    for test in (test for test in end.auc if test != OTHER_GROUPS):
        ours, theirs = _auc(end.auc[test]), _auc(text.auc[test])
        yield f"With {test} unseen, the prompt's end gives {ours} there, and its text {theirs}."
    yield (
        f"At the prompt's end, the starting reading's direction lies at {number(end.to_stated)}° to the stated one's, "
        f"which tells the starts apart at AUC {decimal(end.along_stated)}."
    )


def reading(run: Run, result: ReadingResult) -> Figure | None:
    if not (result.scores and (stated := result.scores[ALL].stated)):
        return None
    contests = {title: found for name, title in CONTESTS.items() if (found := getattr(result.scores[ALL], name))}
    figure, panels = style.panels(len(contests), height=1.9)
    followed = _followed(run)
    for axes, (title, contest) in zip(panels, contests.items(), strict=True):
        colours = [style.GREEN if name == PROBE else style.GREY for name in stated.auc]
        style.forest(axes, list(contest.auc), list(contest.auc.values()), colours)
        style.link(axes, contest.auc[PROBE].value, list(contest.auc).index(PROBE), followed)
        axes.axvline(0.5, color=style.GREY, linewidth=0.8, linestyle=":")
        axes.set(title=title, xlim=(0, 1), xlabel=f"AUC (n = {contest.sentences})")
    return figure


READING = Stage(
    name="reading",
    load=load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="probes",
    lead=lead,
    helpers={"auc": _auc, "contests": CONTESTS, "other_groups": OTHER_GROUPS},
    figures=(reading,),
    compute=probe_reading,
)
