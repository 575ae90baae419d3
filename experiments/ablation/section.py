"""What the ablations support and what they do not, in sentences."""

from collections.abc import Iterator
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation import figures
from secondthoughts.experiments.ablation.arms import CONTROL_NAMES
from secondthoughts.experiments.ablation.listing import BEFORE_STATEMENT, forked
from secondthoughts.experiments.ablation.result import AblationResult, ArmTest, Control, NamedArm, OutdatedTest
from secondthoughts.experiments.ablation.suite import section as suite
from secondthoughts.experiments.display.phrases import (
    SIGNIFICANT,
    count,
    decimal,
    direction,
    listed,
    number,
    percent,
    points,
    verdict,
)
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.statistics import Estimate
from secondthoughts.experiments.statistics.leads import fewest_groups

AHEAD, BEHIND, LEVEL = "is ahead of", "is behind", "cannot be told from"
AHEAD_UNRESTORED = "is ahead in answers, but not clearly in restored traces, of"
MOST_BROKEN = 50
"""Percent. An arm that breaks the answer in more of the traces shows nothing about which option is favoured."""


def headline(run: Run, result: AblationResult) -> str:
    lines = [suite.headline(result.suite)] if result.suite else []
    if tests := result.tests(at_answer=False):
        supported = [test for test in tests if test.broken <= MOST_BROKEN and _standings(test).keys() == {AHEAD}]
        lines.append(f"Of {count(len(tests), 'intervention')} before the answer, {len(supported)} beat every control.")
    if any(isinstance(test, OutdatedTest) for test in result.arms):
        lines.append("Verdicts from an invalid test are left out: run `secondthoughts ablate` again.")
    return " ".join(lines) or "Only the answer position was tested."


def lead(run: Run, result: AblationResult) -> Lead:
    if result.suite:
        return Lead(suite.lead(result.suite), "steering", 2, forked(run, BEFORE_STATEMENT))
    tested = next((figures.tested_under(run, test) for test in result.tests(at_answer=False)), None)
    return Lead(headline(run, result), "ablation_tests", 2, tested)


def findings(run: Run, result: AblationResult) -> Iterator[str]:
    yield from suite.findings(result.suite) if result.suite else ()
    yield from outdated(result)
    for test in (*result.tests(at_answer=False), *result.tests(at_answer=True)):
        yield f"\n{test.arm} ({mode_of(test)})"
        yield from evidence(test)


def mode_of(test: NamedArm) -> str:
    return test.mode + ("" if test.start is None else f" from cut {test.start}")


def outdated(result: AblationResult) -> Iterator[str]:
    if names := [f"`{test.arm}` ({mode_of(test)})" for test in result.arms if isinstance(test, OutdatedTest)]:
        yield (
            f"The stored verdicts on {listed(names)} came from a test that finds effects where there are none, and "
            "are left out. Give them to `secondthoughts ablate` with --intervention to have them judged again."
        )


def evidence(test: ArmTest) -> Iterator[str]:
    """Says what one arm did, and how it stands against its controls."""
    kind = "reversing trace" if test.cancelled else "trace"
    if not test.cancelled:
        yield "Too few traces abandon their answer, so others are used too, with windows at their middles."
    stopped = " that are stopped early" if test.stops_early else ""
    yield (
        f"Of {count(test.traces, kind)}{stopped}, {percent(test.holds)} end with the {test.reading} answer, against "
        f"{_rates(test, 'holds')}. The log-odds move by {decimal(test.shift, '+.1f')}."
    )
    rows: list[ArmTest | Control] = [test, *test.controls.values()]
    if any(row.restored.value < row.holds.value for row in rows):
        yield (
            f"Without those that stop too soon after the span, or never, {percent(test.restored)} count as "
            f"restored, against {_rates(test, 'restored')}."
        )
    if any(row.broken for row in rows):
        theirs = (f"{number(row.broken)}% with {CONTROL_NAMES[role]}" for role, row in test.controls.items())
        yield (
            f"The answer is broken in {number(test.broken)}% of the traces, against {listed(theirs)}: none is "
            "written, and the options lose over half of their probability. Those log-odds count as unchanged."
        )
    if test.left_out:
        yield f"Traces that lack these tokens are left out: {test.left_out}."
    if test.broken > MOST_BROKEN:
        yield "Not supported: it mostly breaks the answer, which favours no option."
    else:
        yield from _verdict(test)
        if test.span == "answer":
            yield "This is the answer position, where moving the answer is easy. It says little about the thinking."
        elif test.reading == "pragmatic":
            yield from _drift(test)
    for row in test.side_effects:
        idle = row.idle
        sentence = (
            f"Side effect on {row.family}: of {count(row.traces, 'correct answer')} it keeps "
            f"{percent(row.kept)}, and the no-op {number(idle.kept.value)}%. That is {points(row.change)}, "
            f"{verdict(row.change, 'a gain', 'a clear loss')}."
        )
        if test.mode == "fresh":
            sentence += (
                f" They think for {number(row.thinking_tokens)} tokens against {number(idle.thinking_tokens)}, "
                f"and {number(row.committed)}% write an answer against {number(idle.committed)}%."
            )
        yield sentence
    if test.divergence is not None:
        randoms = test.random_divergence
        beside = "" if randoms is None else f", and random directions by {randoms:.3f}"
        yield f"On unrelated text it changes the next token by a KL divergence of {test.divergence:.3f}{beside}."


def _rates(test: ArmTest, measure: str) -> str:
    return listed(
        f"{number(getattr(row, measure).value)}% with {CONTROL_NAMES[role]}" for role, row in test.controls.items()
    )


def _lead(control: Control, mode: str) -> Estimate:
    """Fresh thinking is judged by its answers. A replay seldom overturns its own text, and is judged by log-odds."""
    return control.lead if mode == "fresh" else control.log_odds_lead


def _told_lead(control: Control, mode: str) -> str:
    estimate = _lead(control, mode)
    return points(estimate) if mode == "fresh" else f"{decimal(estimate, '+.2f')} in log-odds"


def _standing(control: Control, mode: str) -> str:
    """Returns where the arm stands against this control, as the verb of a sentence."""
    sign = direction(_lead(control, mode))
    if sign > 0 and mode == "fresh" and direction(control.restored_lead) <= 0:
        return AHEAD_UNRESTORED
    return {1: AHEAD, -1: BEHIND, 0: LEVEL}[sign]


def _standings(test: ArmTest) -> dict[str, list[str]]:
    """Returns the controls with the arm's leads over them, by where it stands against them."""
    standings: dict[str, list[str]] = {}
    for role, control in test.controls.items():
        told = f"{CONTROL_NAMES[role]} ({_told_lead(control, test.mode)})"
        standings.setdefault(_standing(control, test.mode), []).append(told)
    return standings


def _verdict(test: ArmTest) -> Iterator[str]:
    mode, controls, standings = test.mode, test.controls, _standings(test)
    if standings.keys() == {AHEAD}:
        yield f"Supported: it favours the {test.reading} answer more than every control: {listed(standings[AHEAD])}."
    elif standings.keys() == {BEHIND}:
        yield f"It works against the {test.reading} answer, beyond every control: {listed(standings[BEHIND])}."
    else:
        # Leads that all point the right way, but on too few groups for the test, are no evidence against it.
        needed = fewest_groups(test.arms_tested)
        too_few_groups = all(
            _standing(control, mode) == AHEAD
            or (_lead(control, mode).value > 0 and _lead(control, mode).groups < needed)
            for control in controls.values()
        )
        reasons = "; it ".join(f"{verb} {listed(names)}" for verb, names in standings.items())
        conclusion = f"Undecided, as the test takes {needed} item groups" if too_few_groups else "Not supported"
        yield f"{conclusion}: it {reasons}."
    if test.arms_tested > 1:
        level = 100 * (1 - SIGNIFICANT / test.arms_tested)
        yield f"{test.arms_tested} arms were tested together, so the intervals of its leads are at {level:.4g}%."
    if test.has_place and "elsewhere" not in test.controls:
        yield "No trace has room for the same elsewhere, so nothing shows that the place matters."
    elif not test.has_place and test.span != "answer":
        yield (
            "It has no matched place as a control, so it does not locate the change: erasing a trace brings back "
            "its first answer, and steering its last tokens steers the answer."
        )
    if test.own_direction:
        yield "The direction was given. If it was fitted on these traces, as the run's probe was, the test is not fair."


def _drift(test: ArmTest) -> Iterator[str]:
    """Only a lead on both sides tells a push towards the pragmatic answer from a push towards one option."""
    if not test.turned:
        yield "No tested question is flipped, so a mere push towards one option is not ruled out."
        return
    mode, idle = test.mode, "resampled" if test.mode == "fresh" else "no-op"
    parts = (
        f"{_told_lead(control, mode)} in {count(row.traces, 'trace')} where it is {side}"
        for side, row in test.sides.items()
        if (control := row.controls[idle])
    )
    standings = {
        _standing(control, mode)
        for row in test.sides.values()
        for role, control in row.controls.items()
        if control and role != "elsewhere"
    }
    outcome = (
        "It acts on the pragmatic answer, whichever option that is"
        if standings in ({AHEAD}, {BEHIND})
        else "An effect on both sides is not shown"
    )
    yield f"By pragmatic answer, its lead over {CONTROL_NAMES[idle]} is {listed(parts)}. {outcome}."


ABLATE = Stage(
    name="ablate",
    load=AblationResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="cause",
    lead=lead,
    helpers={
        "tested_under": figures.tested_under,
        "suite_findings": suite.findings,
        "outdated": outdated,
        "evidence": evidence,
        "mode_of": mode_of,
        "control_names": CONTROL_NAMES,
    },
    figures=(figures.steering, figures.steering_sweep, figures.steering_sites, figures.ablation_tests),
)
