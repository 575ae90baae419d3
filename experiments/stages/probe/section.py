"""What `probe` found, in sentences."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from secondthoughts.activations import Run
from secondthoughts.experiments.display.phrases import count, decimal, listed, number, percent, standing
from secondthoughts.experiments.stages.probe import figures
from secondthoughts.experiments.stages.probe import result as found
from secondthoughts.experiments.stages.probe.compute import probe
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.statistics import Skipped

Part = TypeVar("Part")
NO_VARIATION = "The forced answers do not vary within any trace, so there is nothing for a probe to follow."
SITES = {"branch": "A one-token branch", "answer": "The forced answer's own position"}


def headline(run: Run, result: ProbeResult) -> str:
    if math.isnan((within_r := result.scores["probe"].within_r).value):
        return NO_VARIATION
    line = f"Within traces it follows the forced answers at r = {decimal(within_r)}"
    return f"{line}; the best baseline at {decimal(result.baseline_r)}." if result.baseline_r else f"{line}."


def lead(run: Run, result: ProbeResult) -> Lead:
    if math.isnan((within_r := result.scores["probe"].within_r).value):
        return Lead(NO_VARIATION, weight=0)
    text = f"A probe follows the coming answer within traces at r = {decimal(within_r)}."
    if result.baseline_r:
        text += f" The best baseline has {decimal(result.baseline_r)}, and the probe {standing(result.lead)}."
    return Lead(text, "probe", 1, figures.tracked(run))


def findings(run: Run, result: ProbeResult) -> list[str]:
    return [*main_probe(result), *other_probes(result)]


def source(what: str, kept: str, used: str, seen: int) -> Iterator[str]:
    """Says where a probe or a readout comes from, unless it has just been fitted."""
    if kept:
        yield kept
    if used:
        flattered = f" It was fitted on {seen} of these traces' prompts, which flatters it." if seen else ""
        yield f"The {what} is the saved one in {used}.{flattered}"


def main_probe(result: ProbeResult) -> Iterator[str]:
    yield from source("answer probe", result.kept, result.used, result.seen)
    if result.target not in ("current", "options"):
        yield f"Its target is `{result.target}`, and it is scored against the forced answers all the same."
    score = result.scores["probe"]
    if math.isnan(score.within_r.value):
        yield NO_VARIATION
        return
    unseen = "" if result.used else " on item groups that it never saw"
    yield (
        f"A {result.method} probe on trace tokens follows the {result.reading} answer within traces at "
        f"r = {decimal(score.within_r)}{unseen}, over {count(result.cuts, 'cut')} of {count(result.traces, 'trace')}."
    )
    if result.best_baseline:
        yield _against_baseline(result)
    yield f"With position and the first answer removed, r = {_adjusted(score, result.reading)}."
    if result.beyond_text:
        yield f"With what the text baselines predict removed, r = {decimal(result.beyond_text)}."
    if result.one_map:
        yield (
            f"The answer probe has separate maps for the {result.reading} answers {listed(result.sides)}. So it may "
            f"read just which option leads. One map for all questions gives r = {decimal(result.one_map.within_r)}."
        )
    if part := result.held_out:
        where = f"On the {count(part.traces, 'trace')} outside the train split"
        yield f"{where}, r = {decimal(part.within_r)}. {_against_baseline(part)}"
    for name, site in result.sites.items():
        cost = count(site.extra_tokens, "extra token")
        yield f"{SITES[name]} gives r = {decimal(site.within_r)}, and costs {cost} for each estimate."


def _against_baseline(scores: ProbeResult | found.HeldOut) -> str:
    return (
        f"The best baseline is {scores.best_baseline}, at r = {decimal(scores.baseline_r)}. "
        f"The answer probe {standing(scores.lead)}: the difference is {decimal(scores.lead, '+.2f')}."
    )


def _adjusted(score: found.Score, label: str) -> str:
    sides = [f"{decimal(r)} where {answer} is {label}" for answer, r in score.adjusted_r_by_answer.items()]
    return f"{decimal(score.adjusted_r)}: {listed(sides)}" if sides else decimal(score.adjusted_r)


def other_probes(result: ProbeResult) -> Iterator[str]:
    yield from _other("The final answer", result.final, _final)
    yield from _other("Abandoned against never held", result.cancelled, _abandoned)
    yield from _other("The answer by its text", result.options, _options)
    yield from _other("From paraphrases", result.paraphrase, _paraphrase)
    yield from _other("At the prompt's trigger word", result.trigger, _trigger)


def _other(subject: str, part: Part | Skipped | None, describe: Callable[[Part], str]) -> Iterator[str]:
    if isinstance(part, Skipped):
        yield f"{subject}: not fitted. {part.skipped}"
    elif part:
        yield f"{subject}: {describe(part)}"


def _final(final: found.FinalProbe) -> str:
    probed, now = final.r["probe"], final.r["current answer"]
    return (
        f"across traces a probe predicts it at r = {decimal(probed[0])} in their first quarter and "
        f"{decimal(probed[-1])} in their last. The answer forced there and then gives {decimal(now[0])} and "
        f"{decimal(now[-1])}."
    )


def _abandoned(abandoned: found.CancelledProbe) -> str:
    auc = {name: number(score.auc, ".2f") for name, score in abandoned.scores.items()}
    return (
        f"at {count(abandoned.cuts, 'matched cut')} of {count(abandoned.traces, 'trace')} a probe tells them apart "
        f"with an AUC of {auc['probe']}, or r = {decimal(abandoned.scores['probe'].r)}. TF-IDF has an AUC of "
        f"{auc['TF-IDF']}, position {auc['position']}, the current log-odds {auc['current answer']} and the first "
        f"answer {auc['first answer']}."
    )


def _options(score: found.OptionsProbe) -> str:
    return (
        f"a probe for {' or '.join(score.options)} names the forced answer at {percent(score.same_answer)} of cuts. "
        f"Turned into log-odds by each item's labels, it has r = {decimal(score.within_r)} within traces."
    )


def _paraphrase(score: found.ParaphraseProbe) -> str:
    return (
        f"a difference of means tells the reading in {percent(score.told_apart)} of {score.paraphrases} held-out "
        f"paraphrases in layer {score.layer}, the best of {score.layers_tried}. The forced answer follows "
        f"{percent(score.answers_follow)} of them. Along real traces it follows the forced answers at "
        f"r = {decimal(score.within_r)}, and with position and the first answer removed "
        f"{_adjusted(score, 'pragmatic')}."
    )


def _trigger(trigger: found.TriggerProbe) -> str:
    first, final = trigger.first, trigger.final
    return (
        f"across {count(trigger.traces, 'trace')} a probe predicts the first answer at r = {decimal(first['probe'])} "
        f"and the final one at {decimal(final['probe'])}. The family alone gives {decimal(first['family'])} and "
        f"{decimal(final['family'])}."
    )


PROBE = Stage(
    name="probe",
    load=ProbeResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="probes",
    lead=lead,
    helpers={"main_probe": main_probe, "other_probes": other_probes},
    figures=(figures.probe, figures.calibration, figures.learning_curve, figures.heat_map),
    compute=probe,
)
