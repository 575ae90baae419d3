"""The study's statistics in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from secondthoughts.experiments.display.phrases import (
    Numbers,
    count,
    decimal,
    direction,
    dose_name,
    left_out,
    listed,
    points,
)
from secondthoughts.experiments.statistics.effects import MOST_SHIFT

VERDICTS = ("supported", "contradicted", "inconclusive", "not run")


def study_findings(study: Numbers) -> dict[str, list[str]]:
    return {
        "hypotheses": list(verdicts(study["hypotheses"])),
        "drift": list(map(_drift, study["drift"])),
        "dose_response": list(_dose_response(study["dose_response"])) if study["dose_response"] else [],
        "people": [*_knowledge(study), *map(_people, study["people"])],
    }


def verdicts(hypotheses: Sequence[Numbers]) -> Iterator[str]:
    for verdict in VERDICTS:
        if ids := [row["id"] for row in hypotheses if row["verdict"] == verdict]:
            yield f"Hypotheses {verdict}: {'; '.join(ids)}."


def _drift(row: Numbers) -> str:
    parts = [f"{row['family']}: in the inference format the effect is {points(row['effect'])}."]
    sign = direction(row["effect"])
    if row["flipped"]:
        meaning = {1: ", so the reading changes and not just the answer", -1: ", which points to a drift"}
        agrees = meaning.get(sign * direction(row["flipped"]), ", which does not rule out a drift" if sign else "")
        parts.append(f"Where No is pragmatic it is {points(row['flipped'])}{agrees}.")
    if row["no_utterance"]:
        parts.append(
            f"With the utterance dropped, Yes changes by {points(row['no_utterance'])}, and the effect beyond that is "
            f"{points(row['beyond'])}."
        )
    return " ".join(parts)


def _dose_response(response: Numbers) -> Iterator[str]:
    if response["model"]:
        yield slopes(response["model"])
    if forced := dict.fromkeys(row["family"] for row in response["rates"] if row["measure"] == "forced"):
        yield f"Forced answers count for {listed(forced)}, since the missing written ones could change the result."
    missing = Counter[str]()
    for row in response["rates"]:
        missing[row["dose"]] += row["left_out"]
    if missing.total():
        each = listed(f"{count(traces, 'trace')} with {dose_name(dose)}" for dose, traces in missing.items() if traces)
        yield f"For want of an answer, the rates leave out {each}."
    if any(row["rate"]["value"] is None for row in response["rates"]):
        yield f"A rate that those could move by over {MOST_SHIFT} points has only a bar, which covers both extremes."
    for row in response["efforts"]:
        yield f"{row['family']}: from {row['lowest']} to {row['highest']} effort, R changes by {points(row['change'])}."


def slopes(model: Numbers) -> str:
    if "skipped" in model:
        return f"No dose-response model was fitted. {model['skipped']}"
    kinds = [kind for kind in ("generalised", "particularised") if kind in model]
    each = listed(f"{decimal(model[kind], '+.1f')} points on {kind} implicatures" for kind in kinds)
    interaction = f" The interaction is {decimal(model['interaction'], '+.1f')}." if len(kinds) > 1 else ""
    doubt = "" if model["converged"] else " The fit did not converge, so take its intervals with care."
    return f"Each doubling of the budget changes R by {each}.{interaction}{doubt}"


def _knowledge(study: Numbers) -> Iterator[str]:
    row = study["knowledge"]
    if row and not row["before"]:
        yield f"The change in sensitivity to what the speaker knows is {points(row['change'])}."
    elif row:
        yield (
            f"Sensitivity to what the speaker knows is {points(row['before'])} with {dose_name(study['baseline'])} and "
            f"{points(row['after'])} with {dose_name(row['dose'])}: a change of {points(row['change'])}."
        )


def _people(row: Numbers) -> str:
    odds = f" Its log-odds follow people at {decimal(row['log_odds_rho'])}." if row["log_odds_rho"] else ""
    rho = row["rho"]
    if rho["value"] is not None:
        rates = f"follow people's at rho = {decimal(rho)}"
    elif rho["widened"]:
        rates = "give no rho" + ("" if rho["low"] is None else f": it may be anything from {decimal(rho)}")
    else:
        rates = "do not vary"
    if note := left_out(rho):
        rates += f" ({note})"
    items = count(row["items"], "item")
    return f"{row['family']}: with {dose_name(row['dose'])}, the model's rates on {items} {rates}.{odds}"
