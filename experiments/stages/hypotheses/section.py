"""The study's statistics in sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from secondthoughts.activations import Run
from secondthoughts.experiments.display.phrases import count, decimal, direction, dose_name, left_out, listed, points
from secondthoughts.experiments.stages.hypotheses import figures
from secondthoughts.experiments.stages.hypotheses.compute import analyse, write_hypotheses
from secondthoughts.experiments.stages.hypotheses.result import (
    DoseResponse,
    HypothesesResult,
    JudgedHypothesis,
    NoSlopes,
    Slopes,
    Verdict,
)
from secondthoughts.experiments.stages.stage import Stage
from secondthoughts.experiments.statistics.effects import MOST_SHIFT


def headline(run: Run, result: HypothesesResult) -> str:
    """Names the hypotheses that are decided, and counts the others."""
    return " ".join(
        f"{verdict.capitalize()}: {'; '.join(ids) if verdict in ('supported', 'contradicted') else len(ids)}."
        for verdict, ids in _by_verdict(result.hypotheses).items()
    )


def findings(run: Run, result: HypothesesResult) -> Iterator[str]:
    yield from verdicts(result.hypotheses)
    yield from drift(result)
    if result.dose_response:
        yield from dose_response(result.dose_response)
    yield from people(result)


def verdicts(hypotheses: Sequence[JudgedHypothesis]) -> list[str]:
    return [f"Hypotheses {verdict}: {'; '.join(ids)}." for verdict, ids in _by_verdict(hypotheses).items()]


def _by_verdict(hypotheses: Sequence[JudgedHypothesis]) -> dict[str, list[str]]:
    ids = {verdict: [row.id for row in hypotheses if row.verdict == verdict] for verdict in get_args(Verdict)}
    return {verdict: found for verdict, found in ids.items() if found}


def drift(result: HypothesesResult) -> Iterator[str]:
    meanings = {1: ", so it is no mere drift towards one option", -1: ", which points to a drift"}
    for row in result.drift:
        parts = [f"{row.family}: in the inference format the effect is {points(row.effect)}."]
        sign = direction(row.effect)
        if row.flipped:
            meaning = meanings.get(sign * direction(row.flipped), ", which does not rule out a drift" if sign else "")
            parts.append(f"Where No is pragmatic it is {points(row.flipped)}{meaning}.")
        if row.no_utterance:
            parts.append(
                f"With the utterance dropped, Yes changes by {points(row.no_utterance)}, and the effect beyond that is "
                f"{points(row.beyond)}."
            )
        yield " ".join(parts)


def dose_response(response: DoseResponse) -> Iterator[str]:
    if response.model:
        yield slopes(response.model)
    if forced := dict.fromkeys(row.family for row in response.rates if row.measure == "forced"):
        yield f"Forced answers count for {listed(forced)}, since the missing written ones could change the result."
    missing = Counter[str]()
    for row in response.rates:
        missing[row.dose] += row.left_out
    if missing.total():
        each = listed(f"{count(traces, 'trace')} with {dose_name(dose)}" for dose, traces in missing.items() if traces)
        yield f"For want of an answer, the rates leave out {each}."
    if any(math.isnan(row.rate.value) for row in response.rates):
        yield f"A rate that those could move by over {MOST_SHIFT} points has only a bar, which covers both extremes."
    for effort in response.efforts:
        yield f"{effort.family}: from {effort.lowest} to {effort.highest} effort, R changes by {points(effort.change)}."


def slopes(model: Slopes | NoSlopes) -> str:
    if isinstance(model, NoSlopes):
        return f"No dose-response model was fitted. {model.skipped}"
    kinds = {"generalised": model.generalised, "particularised": model.particularised}
    each = listed(f"{decimal(slope, '+.1f')} points on {kind} implicatures" for kind, slope in kinds.items() if slope)
    interaction = f" The interaction is {decimal(model.interaction, '+.1f')}." if model.interaction else ""
    doubt = "" if model.converged else " The fit did not converge, so take its intervals with care."
    return f"Each doubling of the budget changes R by {each}.{interaction}{doubt}"


def people(result: HypothesesResult) -> Iterator[str]:
    known = result.knowledge
    if known and not known.before:
        yield f"The change in sensitivity to what the speaker knows is {points(known.change)}."
    elif known:
        yield (
            f"Sensitivity to what the speaker knows is {points(known.before)} with {dose_name(result.baseline)} and "
            f"{points(known.after)} with {dose_name(known.dose)}: a change of {points(known.change)}."
        )
    for row in result.people:
        if not math.isnan(row.rho.value):
            rates = f"follow people's at rho = {decimal(row.rho)}"
        elif row.rho.widened:
            rates = "give no rho" + ("" if math.isnan(row.rho.low) else f": it may be anything from {decimal(row.rho)}")
        else:
            rates = "do not vary"
        if note := left_out(row.rho):
            rates += f" ({note})"
        odds = f" Its log-odds follow people at {decimal(row.log_odds_rho)}." if row.log_odds_rho else ""
        items = count(row.items, "item")
        yield f"{row.family}: with {dose_name(row.dose)}, the model's rates on {items} {rates}.{odds}"


HYPOTHESES = Stage(
    name="hypotheses",
    load=analyse,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    lead=lambda run, result: None,
    helpers={"drift": drift, "dose_response": dose_response, "people": people},
    figures=(figures.arms, figures.budgets, figures.people),
    write_result=lambda run, result: write_hypotheses(run.path, {run.manifest.model.name: result.hypotheses}),
)
