"""The summary in plain sentences. A verdict is given only where its interval supports it."""

from collections.abc import Iterator

from secondthoughts.experiments.ablation.section import ablations
from secondthoughts.experiments.display.figures import MOST_PANELS
from secondthoughts.experiments.display.phrases import (
    Numbers,
    cell_name,
    count,
    direction,
    dose_name,
    leading,
    left_out,
    number,
    points,
    verdict,
)
from secondthoughts.experiments.report.summary import LOW_MASS, Summary
from secondthoughts.experiments.stages.hypotheses.section import study_findings
from secondthoughts.experiments.stages.locate.section import locate
from secondthoughts.experiments.stages.probe.section import other_probes, probe
from secondthoughts.experiments.stages.readout.section import readouts
from secondthoughts.experiments.stages.results import CLOSED
from secondthoughts.experiments.stages.ruler.section import ruler

WORRYING_SHARE = 0.1


def findings(summary: Summary) -> dict[str, list[str]]:
    """By section of the report."""
    effects, curves = leading(summary["effects"], summary["study"]["top"]), leading(summary["curves"])
    no_curves = CLOSED["skipped"] if summary["run"]["closed"] else "The run has no thinking with forced answers."
    return {
        "cautions": list(_cautions(summary)),
        "effects": list(map(_effect, effects)) or ["The run has one dose, and an effect takes two."],
        **study_findings(summary["study"]),
        "curves": [*map(_curve, curves), *_drift(curves)] or [no_curves],
        "probe": stage_findings("probe", summary["probe"]),
        "other_probes": list(other_probes(summary["probe"])),
    } | {stage: stage_findings(stage, summary[stage]) for stage in ("locate", "ablate", "readout", "ruler")}


def stage_findings(stage: str, result: Numbers) -> list[str]:
    describe = {"probe": probe, "locate": locate, "ablate": ablations, "readout": readouts, "ruler": ruler}[stage]
    return [result["skipped"]] if "skipped" in result else list(describe(result))


def _cautions(summary: Summary) -> Iterator[str]:
    if summary["run"]["prompted"]:
        yield "This is prompted reasoning: the model was asked to think step by step, and has no thinking of its own."
    if (missing := summary["run"]["incomplete"]) and not summary["run"]["closed"]:
        yield (
            f"In {count(missing, 'trace')} the server left an option out at some cut. They have no part in the curves "
            "or in `locate`, until `secondthoughts record` measures what is missing."
        )
    if (open_ := summary["run"]["open"])["coded"]:
        yield f"Which option {count(open_['coded'], 'open answer')} amount to is {open_['by']}, and no person checked."
    if uncoded := open_["answers"] - open_["coded"]:
        yield f"No rater has coded {count(uncoded, 'open answer')}. `secondthoughts rate` does it."
    if (families := summary["run"]["families"]) > MOST_PANELS:
        yield f"The figures show only the first of the {families} families. The sentences and tables have them all."
    for row in summary["doses"]:
        under, traces = f"With {dose_name(row['dose'])}", row["traces"]
        capped, unclosed = (row["endings"].get(ending, 0) for ending in ("cap", "unclosed"))
        if capped:
            answers = (
                "They have no answer." if summary["run"]["closed"] else "They have forced answers, but wrote none."
            )
            yield f"{under}, {capped} of {traces} traces hit the cap. {answers}"
        if unclosed and summary["run"]["closed"]:
            yield f"{under}, the provider refused or aborted {unclosed} of {traces} replies. They have no answer."
        elif unclosed:
            yield f"{under}, {unclosed} of {traces} traces ended without closing their thinking, and wrote no answer."
        if (vague := traces - capped - unclosed - row["committed"]) > WORRYING_SHARE * traces:
            yield f"{under}, {vague} of {traces} written answers commit to no option."
        if row["low_mass_cuts"] > WORRYING_SHARE * row["cuts"]:
            yield (
                f"{under}, the options hold less than {LOW_MASS:.0%} of the probability at {row['low_mass_cuts']} of "
                f"{row['cuts']} cuts. The model was not answering there, and those log-odds mean little."
            )


def _effect(row: Numbers) -> str:
    numbers, before, after = row[row["measure"]], dose_name(row["baseline"]), dose_name(row["dose"])
    effect, subject = numbers["effect"], f"{cell_name(row)}:"
    if not effect["traces"]:
        return f"{subject} no item has been traced with both {before} and {after}."
    if not numbers["items"]:
        return f"{subject} no item has an answer with both {before} and {after} ({left_out(effect)})."
    if effect["value"] is None:
        return (
            f"{subject} {effect['left_out']} of {effect['traces']} traces have no answer, and the rest give no fair "
            f"figure. Whatever they might have answered, the change in {row['reading']} answers from {before} to "
            f"{after} is {points(effect, noted=False)}, {verdict(effect)}."
        )
    sentences = [
        f"{subject} {number(numbers['before']['value'])}% of {row['measure']} answers are {row['reading']} with "
        f"{before} and {number(numbers['after']['value'])}% with {after}: {points(effect, noted=False)} over "
        f"{count(numbers['items'], 'item')}, {verdict(effect)}."
    ]
    if numbers["seed_sd"] is not None:
        sentences.append(f"Over seeds its standard deviation is {number(numbers['seed_sd'], '.1f')}.")
    sentences += _unanswered(row)
    if row["checks"]:
        sentences.append(f"The set's {count(row['checks'], 'item')} in other formats or wordings stand apart.")
    return " ".join(sentences)


def _unanswered(row: Numbers) -> Iterator[str]:
    """Long traces and long answers are the ones that are left out, and they differ from the rest."""
    effect, written, forced = row[row["measure"]]["effect"], row["written"]["effect"], row["forced"]
    if row["measure"] == "forced":
        yield (
            f"Forced answers count here, since {written['left_out']} of {written['traces']} traces have no written "
            "one, which could change the result."
        )
    if effect["left_out"]:
        doubt = ", so the interval covers whatever they might have answered" if effect["widened"] else ""
        yield f"That leaves out {effect['left_out']} of {effect['traces']} traces, for want of an answer{doubt}."
    if row["measure"] == "written" and forced["items"] > row["written"]["items"]:
        yield f"Forced answers, which {forced['items']} items have, give {points(forced['effect'])}."


def _curve(row: Numbers) -> str:
    rates = row["rate"]["value"]
    return (
        f"{cell_name(row)}: of {count(row['traces'], 'trace')}, {number(rates[0])}% are {row['reading']} before "
        f"thinking, {number(row['early']['value'])}% after {row['early_cut']} tokens and {number(rates[-1])}% at the "
        f"end. Early on that is {points(row['rise'])}, {verdict(row['rise'])}; and after it {points(row['fall'])}, "
        f"{verdict(row['fall'])}."
    )


def _drift(curves: list[Numbers]) -> Iterator[str]:
    """A fall is a cancellation only if the same family falls too where the question is flipped."""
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
            outcome = f"No questions of this family are flipped, {open_question}"
        elif {1, -1} <= turned:
            outcome = "Flipped, its questions fall in one format and rise in another, so it depends on the wording"
        elif 1 in turned:
            outcome = "Flipped, its questions rise instead, which points to a drift towards one answer"
        elif -1 in turned:
            outcome = "Flipped, its questions fall too, so the reading changes and not just the answer"
        else:
            outcome = f"Flipped, its questions do not clearly follow, {open_question}"
        yield f"Is the fall in {cell_name(row)} a cancellation? {outcome}."
