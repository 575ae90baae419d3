"""The summary in plain sentences. A verdict is given only where its interval supports it."""

from collections.abc import Iterator

from secondthoughts.experiments.report.phrases import (
    Numbers,
    cell_name,
    count,
    decimal,
    direction,
    dose_name,
    measure,
    number,
    percent,
    points,
    verdict,
)
from secondthoughts.experiments.report.style import MOST_PANELS
from secondthoughts.experiments.report.summary import LOW_MASS, Summary

WORRYING_SHARE = 0.1


def findings(summary: Summary) -> dict[str, list[str]]:
    """By section of the report."""
    return {
        "cautions": list(_cautions(summary)),
        "effects": [_effect(row) for row in summary["effects"]] or ["The run has one dose, and an effect takes two."],
        "curves": [*map(_curve, summary["curves"]), *_drift(summary["curves"])] or ["The run has no thinking."],
    } | {stage: stage_findings(stage, summary[stage]) for stage in ("probe", "locate", "readout")}


def stage_findings(stage: str, result: Numbers) -> list[str]:
    describe = {"probe": _probe, "locate": _locate, "readout": _readout}[stage]
    return [result["skipped"]] if "skipped" in result else list(describe(result))


def _cautions(summary: Summary) -> Iterator[str]:
    if summary["run"]["prompted"]:
        yield "This is prompted reasoning: the model was asked to think step by step, and has no thinking of its own."
    if (families := summary["run"]["families"]) > MOST_PANELS:
        yield f"The figures show only the first of the {families} families. The sentences and tables have them all."
    for row in summary["doses"]:
        under, traces = f"With {dose_name(row['dose'])}", row["traces"]
        capped, unclosed = (row["endings"].get(ending, 0) for ending in ("cap", "unclosed"))
        if capped:
            yield f"{under}, {capped} of {traces} traces hit the cap. They have forced answers, but wrote none."
        if unclosed:
            yield f"{under}, {unclosed} of {traces} traces ended without closing their thinking, and wrote no answer."
        if (vague := traces - capped - unclosed - row["committed"]) > WORRYING_SHARE * traces:
            yield f"{under}, {vague} of {traces} written answers commit to no option."
        if row["low_mass_cuts"] > WORRYING_SHARE * row["cuts"]:
            yield (
                f"{under}, the options hold less than {LOW_MASS:.0%} of the probability at {row['low_mass_cuts']} of "
                f"{row['cuts']} cuts. The model was not answering there, and those log-odds mean little."
            )


def _effect(row: Numbers) -> str:
    kind = measure(row)
    numbers, subject = row[kind], f"{cell_name(row)}:"
    if not numbers["items"]:
        return f"{subject} no item has been traced with both {dose_name(row['baseline'])} and {dose_name(row['dose'])}."
    rates = (
        f"{subject} {number(numbers['before']['value'])}% of {kind} answers are {row['reading']} with "
        f"{dose_name(row['baseline'])} and {number(numbers['after']['value'])}% with {dose_name(row['dose'])}"
    )
    sentence = (
        f"{rates}: {points(numbers['effect'])} over {count(numbers['items'], 'item')}, {verdict(numbers['effect'])}."
    )
    if (forced := row["forced"])["items"] > numbers["items"]:  # long traces are the ones left out, and they differ
        return f"{sentence} Forced answers, which all {forced['items']} items have, give {points(forced['effect'])}."
    return sentence


def _curve(row: Numbers) -> str:
    rates = row["rate"]["value"]
    return (
        f"{cell_name(row)}: of {count(row['traces'], 'trace')}, {number(rates[0])}% are {row['reading']} before "
        f"thinking, {number(row['early']['value'])}% after {row['early_cut']} tokens and {number(rates[-1])}% at the "
        f"end. Early on that is {points(row['rise'])}, {verdict(row['rise'])}; and after it {points(row['fall'])}, "
        f"{verdict(row['fall'])}."
    )


def _drift(curves: list[Numbers]) -> Iterator[str]:
    """A fall is a cancellation only if the same family falls too where the question is turned round."""
    pragmatic = [row for row in curves if row["reading"] == "pragmatic" and row["target"]]
    for row in (row for row in pragmatic if direction(row["fall"]) < 0):
        turned = {
            direction(other["fall"])
            for other in pragmatic
            if (other["family"], other["condition"]) == (row["family"], row["condition"])
            and other["target"] != row["target"]
        }
        open_question = "so a mere drift towards one answer is not ruled out"
        if not turned:
            outcome = f"No questions of this family are turned round, {open_question}"
        elif 1 in turned:
            outcome = "Turned round, its questions rise instead, which points to a drift towards one answer"
        elif -1 in turned:
            outcome = "Turned round, its questions fall too, so the reading changes and not just the answer"
        else:
            outcome = f"Turned round, its questions do not clearly follow, {open_question}"
        yield f"Is the fall in {cell_name(row)} a cancellation? {outcome}."


def _source(result: Numbers, what: str) -> Iterator[str]:
    if "used" in result:
        seen = f" It was fitted on {result['seen']} of these traces' prompts, which flatters it." * bool(result["seen"])
        yield f"The {what} is the saved one in {result['used']}.{seen}"


def _probe(result: Numbers) -> Iterator[str]:
    yield from _source(result, "probe")
    own = result["scores"]["probe"]["within_r"]
    if own["value"] is None:
        yield "The forced answers do not vary within any trace, so there is nothing for a probe to follow."
        return
    held_out = "" if "used" in result else " on item groups that it never saw"
    yield (
        f"A linear probe on trace tokens follows the {result['reading']} reading within traces at "
        f"r = {decimal(own)}{held_out}, over {count(result['cuts'], 'cut')} of {count(result['traces'], 'trace')}."
    )
    if best := result.get("best_baseline"):
        outcome = {1: "is ahead of it", -1: "loses to it", 0: "cannot be told from it"}[direction(result["lead"])]
        yield (
            f"The best baseline without activations is {best}, at r = {decimal(result['scores'][best]['within_r'])}. "
            f"The probe {outcome}: the difference is {decimal(result['lead'], '+.2f')}."
        )


def _locate(result: Numbers) -> Iterator[str]:
    for row in result["families"]:
        sentence = (
            f"{row['family']}: {row['cancellations']} of {count(row['traces'], 'trace')}, or "
            f"{percent(row['cancelled'])}, hold the {row['reading']} reading and then cancel it"
        )
        if row["cancellations"]:
            entertained = row["kinds"].get("entertained-then-cancelled", 0)
            sentence += (
                f", at a median of {number(row['quartiles'][1])} tokens. In {entertained} of them it first arose "
                "while thinking"
            )
        yield f"{sentence}."
    if not (probe := result["probe"]):
        yield "There is no probe, so cancellations are located by forced answers alone."
        return
    if probe["pairs"]:
        yield (
            f"The probe puts {probe['found']} of {count(len(probe['pairs']), 'cancellation')}, or "
            f"{percent(probe['recall'])}, within {probe['near']} tokens of where forced answers put them."
        )
    if probe["others"]:
        yield (
            f"The probe flags {probe['flagged']} of the {count(probe['others'], 'trace')} without a cancellation, "
            f"or {percent(probe['false_alarms'])}."
        )


def _readout(result: Numbers) -> Iterator[str]:
    yield from _source(result, "readout")
    yield (
        f"The readout answers {result['stopped']} of {count(result['traces'], 'trace')} from activations after "
        f"{result['cut']} tokens, and lets the others think on."
    )
    for row in result["families"]:
        ours, natural = row["methods"]["entertained"], row["methods"]["natural"]
        sentence = (
            f"{row['family']}: {number(ours['accuracy']['value'])}% of its answers are as expected, against "
            f"{number(natural['accuracy']['value'])}% with natural thinking: {points(ours['gain'])}, "
            f"{verdict(ours['gain'], 'a gain', 'a loss')}."
        )
        simpler = [
            name
            for name in ("no-thinking", "early-answer")
            if name in row["methods"] and row["methods"][name]["accuracy"]["value"] >= ours["accuracy"]["value"]
        ]
        as_good = simpler and ours["gain"]["value"] > 0
        yield sentence + (f" Without activations, {' or '.join(simpler)} does as well or better." if as_good else "")
    if not result["checked"]:
        yield (
            "No item here is a control or has its reading rightly cancelled, so always answering pragmatically would "
            "score 100%. These figures do not show that the readout is safe to use."
        )
