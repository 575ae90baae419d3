"""What outcomes say: an arm against its controls, trace by trace, with intervals over item groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from secondthoughts.activations import Arm, Trace
from secondthoughts.activations.intervention import FITTED_DIRECTIONS
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.result import (
    ArmTest,
    Behaviour,
    Control,
    SideEffect,
    Subset,
    Untreated,
)
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.rollouts.store import still_answers
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.statistics import mean, share
from secondthoughts.experiments.statistics.leads import lead, lead_in_points
from secondthoughts.interp import Outcome
from secondthoughts.interp.ablation import Trial


def answers(outcome: Outcome) -> bool:
    return still_answers(outcome.before, outcome.after)


def counted_log_odds(outcome: Outcome) -> float:
    """Returns its log-odds, or the stored trace's if the answer is broken. Flat logits would pass for a gain."""
    return outcome.log_odds if answers(outcome) else outcome.log_odds_before


def stalls(outcome: Outcome) -> bool:
    """Whether a trace that had finished, or that a readout had stopped, now never finishes."""
    runs_on = outcome.arm.mode == "fresh" and Trial(outcome.before, outcome.arm).stop is None
    return runs_on and outcome.before.ending in ("closed", "readout") and not outcome.after.finished


def holds(outcome: Outcome) -> bool:
    """Whether it ends with the pragmatic or correct answer."""
    return answers(outcome) and outcome.answer == outcome.before.item.target


def restores(outcome: Outcome, tested: Arm) -> bool:
    """Whether it holds that answer, and fresh thinking also goes on after the tested arm's span, and ends.

    A control is held to that arm's span and not to its own, so that both have to think equally far.
    """
    end = Trial(outcome.before, tested).last_changed
    thinks_on = tested.mode == "replay" or end is None or outcome.after.thinking_tokens >= end + arms.THINKS_ON
    return holds(outcome) and thinks_on and not stalls(outcome)


def keeps(outcome: Outcome) -> bool:
    """Whether a bystander still comes to its correct answer."""
    return answers(outcome) and not stalls(outcome) and outcome.answer == outcome.before.item.correct


def evaluate(arm: Arm, runner: TrialRunner, cohort: Cohort, tested: int) -> ArmTest:
    """Sets an arm's stored outcomes against its controls'. Every lead is corrected for `tested` arms."""
    treated = {outcome.before: outcome for outcome in runner.outcomes(arm, cohort.testing)}
    traces, groups, roles = list(treated), groups_of(treated), arms.controls(arm)
    controls: dict[str, dict[Trace, list[Outcome]]] = {}
    for control, role in roles.items():
        for outcome in runner.outcomes(control, traces):
            # One that has to end at a later cut than the arm would differ from it by that alone.
            if Trial(outcome.before, control).stop == Trial(outcome.before, arm).stop:
                controls.setdefault(role, {}).setdefault(outcome.before, []).append(outcome)

    def among(some: Sequence[Trace]) -> Subset:
        return Subset(
            traces=len(some),
            holds=share([holds(treated[trace]) for trace in some], groups_of(some)),
            restored=share([restores(treated[trace], arm) for trace in some], groups_of(some)),
            controls={role: _against(arm, treated, theirs, some, tested) for role, theirs in controls.items()},
        )

    sides, formats = by(lambda t: t.item.side, treated), by(lambda t: t.item.extra.get("format", ""), treated)
    randoms = [control for control, role in roles.items() if role == arms.RANDOM]
    random_divergences = [known for known in map(runner.divergence, randoms) if known is not None]
    return ArmTest(
        arm=str(arm),
        key=runner.key(arm),
        mode=arm.mode,
        start=arm.start,
        span=arms.span_of(arm),
        left_out=len(cohort.testing) - len(treated),
        arms_tested=tested,
        reading=cohort.reading,
        cancelled=cohort.abandoned,
        stops_early=any(Trial(trace, arm).stop is not None for trace in traces),
        has_place=arms.ELSEWHERE in roles.values(),
        own_direction=any(edit.direction not in (None, *FITTED_DIRECTIONS) for edit in arm.interventions),
        turned=bool({trace.item.target for trace in traces} & {trace.item.literal for trace in traces}),
        **dict(among(traces)),
        **dict(_behaviour(list(treated.values()))),
        holds_before=share([o.answer_before == trace.item.target for trace, o in treated.items()], groups),
        shift=mean([counted_log_odds(outcome) - outcome.log_odds_before for outcome in treated.values()], groups),
        each_random=[100 * fmean(map(holds, runner.outcomes(random, traces))) for random in randoms],
        sides={name: among(sides[name]) for name in sorted(sides)},
        formats={name: among(formats[name]) for name in sorted(formats) if name and len(formats) > 1},
        side_effects=list(_side_effects(arm, runner, cohort.bystanders)) if arms.has_side_effects(arm) else [],
        divergence=runner.divergence(arm),
        random_divergence=fmean(random_divergences) if random_divergences else None,
    )


def _against(
    arm: Arm,
    treated: Mapping[Trace, Outcome],
    controls: Mapping[Trace, Sequence[Outcome]],
    traces: Sequence[Trace],
    tested: int,
) -> Control | None:
    """Sets the arm against one kind of control, of which a trace may have several. Every rule is the same for both."""
    if not (paired := [trace for trace in traces if trace in controls]):
        return None
    groups = groups_of(paired)

    def measured(measure: Callable[[Outcome], float]) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.array([measure(treated[trace]) for trace in paired]),
            np.array([list(map(measure, controls[trace])) for trace in paired]),
        )

    arm_holds, control_holds = measured(holds)
    arm_restores, control_restores = measured(partial(restores, tested=arm))
    return Control(
        **dict(_behaviour([outcome for trace in paired for outcome in controls[trace]])),
        traces=len(paired),
        holds=share(control_holds.mean(axis=1), groups),
        restored=share(control_restores.mean(axis=1), groups),
        lead=lead_in_points(arm_holds, control_holds, groups, tested),
        restored_lead=lead_in_points(arm_restores, control_restores, groups, tested),
        log_odds_lead=lead(*measured(counted_log_odds), groups, tested),
    )


def _behaviour(outcomes: Sequence[Outcome]) -> Behaviour:
    fresh = outcomes[0].arm.mode == "fresh"
    return Behaviour(
        committed=100 * fmean(bool(outcome.after.answer) for outcome in outcomes) if fresh else None,
        broken=100 * fmean(not answers(outcome) for outcome in outcomes),
        thinking_tokens=fmean(outcome.after.thinking_tokens for outcome in outcomes),
        option_mass=float(np.median([outcome.after.option_mass[-1] for outcome in outcomes])),
    )


def _side_effects(arm: Arm, runner: TrialRunner, bystanders: Sequence[Trace]) -> Iterator[SideEffect]:
    for family, members in sorted(by(lambda trace: trace.item.family, bystanders).items()):
        if not (treated := runner.outcomes(arm, members)):
            continue
        traces = [outcome.before for outcome in treated]
        untreated, groups = runner.outcomes(arms.no_op(arm), traces), groups_of(traces)
        kept, kept_anyway = (np.array(list(map(keeps, outcomes))) for outcomes in (treated, untreated))
        yield SideEffect(
            **dict(_behaviour(treated)),
            family=family,
            traces=len(traces),
            change=lead_in_points(kept, kept_anyway[:, None], groups),
            kept=share(kept, groups),
            idle=Untreated(**dict(_behaviour(untreated)), kept=share(kept_anyway, groups)),
        )
