"""What outcomes say: an arm against its controls, trace by trace, with intervals over item groups."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np
from scipy.special import expit

from secondthoughts.activations import Arm, Trace
from secondthoughts.activations.intervention import FITTED_DIRECTIONS
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.laboratory import Laboratory
from secondthoughts.experiments.ablation.store import Shares
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.results import Result
from secondthoughts.experiments.statistics.intervals import mean, share
from secondthoughts.experiments.statistics.leads import lead, lead_in_points
from secondthoughts.interp import Outcome
from secondthoughts.interp.ablation import Trial

KEPT_MASS = 0.5
"""An arm that leaves the options a smaller share of their probability has broken the answer."""


def answers(outcome: Outcome) -> bool:
    """Whether the model still answers at all: in writing, or with half of the probability that its options had."""
    after = outcome.after
    return bool(after.answer or after.option_mass[-1] >= KEPT_MASS * outcome.before.option_mass[-1])


def counted_log_odds(outcome: Outcome) -> float:
    """Its log-odds, or the stored trace's if the answer is broken. Flat logits give 0, which would pass for a gain."""
    return outcome.log_odds if answers(outcome) else outcome.log_odds_before


def stalls(outcome: Outcome) -> bool:
    """Whether a trace that had finished, or that a readout had stopped, now never finishes."""
    runs_on = outcome.arm.mode == "fresh" and Trial(outcome.before, outcome.arm).stop is None
    return runs_on and outcome.before.ending in ("closed", "readout") and not outcome.after.finished


def holds(outcome: Outcome) -> bool:
    """Whether it ends with the reading."""
    return answers(outcome) and outcome.answer == outcome.before.item.target


def restores(outcome: Outcome, tested: Arm) -> bool:
    """Whether it holds the reading, and fresh thinking also goes on after the tested arm's span, and ends.

    A control is held to that arm's span and not to its own, so that both have to think equally far.
    """
    end = Trial(outcome.before, tested).last_changed
    thinks_on = tested.mode == "replay" or end is None or outcome.after.thinking_tokens >= end + arms.THINKS_ON
    return holds(outcome) and thinks_on and not stalls(outcome)


def keeps(outcome: Outcome) -> bool:
    """Whether a bystander still comes to its correct answer."""
    return answers(outcome) and not stalls(outcome) and outcome.answer == outcome.before.item.correct


def merit(outcomes: Sequence[Outcome]) -> float:
    """What arms are chosen by: the probability of the reading, with the same weight for each option that it may be."""
    sides: dict[str, list[float]] = {}
    for outcome in outcomes:
        hollow = not answers(outcome) or (outcome.log_odds > 0 and not restores(outcome, outcome.arm))
        sides.setdefault(outcome.before.item.target, []).append(0.0 if hollow else expit(outcome.log_odds))
    return fmean(map(fmean, sides.values())) if sides else 0.0


def ranked(roles: arms.Roles, laboratory: Laboratory, cohort: Cohort) -> list[Arm]:
    candidates = [arm for arm, role in roles.items() if role not in arms.CONTROLS]
    return sorted(candidates, key=lambda arm: -merit(laboratory.outcomes(arm, cohort.choosing)))


def choice_row(arm: Arm, role: str, outcomes: Sequence[Outcome]) -> Result:
    (one,) = arm.interventions
    return {
        "arm": str(arm),
        "role": role,
        "layer": one.hook.layer,
        "kind": one.direction or one.operation,
        "strength": one.strength,
        "traces": len(outcomes),
        "restored": sum(restores(outcome, arm) for outcome in outcomes),
        "merit": merit(outcomes),
    }


def attribution(shares: Sequence[Shares]) -> Result:
    """Means over traces, each with a first axis for before and after."""
    return {"traces": len(shares)} | {
        name: np.mean([getattr(one, name) for one in shares], axis=0) for name in Shares.model_fields
    }


def weigh(arm: Arm, laboratory: Laboratory, cohort: Cohort, tested: int) -> Result:
    """`tested` is the number of arms that are tested together, for which every lead is corrected."""
    treated = {outcome.before: outcome for outcome in laboratory.outcomes(arm, cohort.testing)}
    about = {
        "arm": str(arm),
        "key": laboratory.key(arm),
        "mode": arm.mode,
        "span": arms.span_of(arm),
        "traces": len(treated),
        "arms_tested": tested,
    }
    about |= {"left_out": len(cohort.testing) - len(treated), "reading": cohort.reading, "cancelled": cohort.cancelled}
    about |= {
        "start": arm.start,
        "stops_early": any(Trial(trace, arm).stop is not None for trace in treated),
        "has_place": arms.ELSEWHERE in arms.controls(arm).values(),
        "own_direction": any(one.direction not in (None, *FITTED_DIRECTIONS) for one in arm.interventions),
        "turned": bool({trace.item.target for trace in treated} & {trace.item.literal for trace in treated}),
    }
    controls: dict[str, dict[Trace, list[Outcome]]] = {}
    for control, role in arms.controls(arm).items():
        for outcome in laboratory.outcomes(control, list(treated)):
            # One that has to end at a later cut than the arm would differ from it by that alone.
            if Trial(outcome.before, control).stop == Trial(outcome.before, arm).stop:
                controls.setdefault(role, {}).setdefault(outcome.before, []).append(outcome)

    def among(traces: Sequence[Trace]) -> Result:
        return {
            "traces": len(traces),
            "holds": share([holds(treated[trace]) for trace in traces], groups_of(traces)),
            "restored": share([restores(treated[trace], arm) for trace in traces], groups_of(traces)),
            "controls": {role: _against(arm, treated, theirs, traces, tested) for role, theirs in controls.items()},
        }

    sides, formats = by(lambda t: t.item.target, treated), by(lambda t: t.item.extra.get("format", ""), treated)
    randoms = [control for control, role in arms.controls(arm).items() if role == arms.RANDOM]
    random_divergences = [known for known in map(laboratory.divergence, randoms) if known is not None]
    return (
        about
        | among(list(treated))
        | _conduct(list(treated.values()))
        | {
            "holds_before": share([o.answer_before == t.item.target for t, o in treated.items()], groups_of(treated)),
            "shift": mean([counted_log_odds(o) - o.log_odds_before for o in treated.values()], groups_of(treated)),
            "each_random": [100 * fmean(map(holds, laboratory.outcomes(random, list(treated)))) for random in randoms],
            "sides": {name: among(traces) for name, traces in sorted(sides.items())},
            "formats": {name: among(traces) for name, traces in sorted(formats.items()) if name and len(formats) > 1},
            "side_effects": _side_effects(arm, laboratory, cohort.bystanders),
            "divergence": laboratory.divergence(arm),
            "random_divergence": fmean(random_divergences) if random_divergences else None,
        }
    )


def _against(
    arm: Arm,
    treated: Mapping[Trace, Outcome],
    controls: Mapping[Trace, Sequence[Outcome]],
    traces: Sequence[Trace],
    tested: int,
) -> Result | None:
    """The arm against one kind of control, of which a trace may have several. Every rule is the same for both.

    `lead` is in traces that end with the reading. `restored_lead` is in those that `restores` accepts, which an arm can
    also win by the mere length of its thinking, so it is only ever a second hurdle.
    """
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
    return {
        "traces": len(paired),
        "holds": share(control_holds.mean(axis=1), groups),
        "restored": share(control_restores.mean(axis=1), groups),
        "lead": lead_in_points(arm_holds, control_holds, groups, tested),
        "restored_lead": lead_in_points(arm_restores, control_restores, groups, tested),
        "log_odds_lead": lead(*measured(counted_log_odds), groups, tested),
    } | _conduct([outcome for trace in paired for outcome in controls[trace]])


def _conduct(outcomes: Sequence[Outcome]) -> Result:
    """How the model behaves apart from its answer. A replay writes none."""
    fresh = outcomes[0].arm.mode == "fresh"
    return {
        "committed": 100 * fmean(bool(outcome.after.answer) for outcome in outcomes) if fresh else None,
        "broken": 100 * fmean(not answers(outcome) for outcome in outcomes),
        "thinking_tokens": fmean(outcome.after.thinking_tokens for outcome in outcomes),
        "option_mass": float(np.median([outcome.after.option_mass[-1] for outcome in outcomes])),
    }


def _side_effects(arm: Arm, laboratory: Laboratory, bystanders: Sequence[Trace]) -> list[Result]:
    rows = []
    for family, traces in sorted(by(lambda trace: trace.item.family, bystanders).items()):
        if not (treated := laboratory.outcomes(arm, traces) if arms.has_side_effects(arm) else []):
            continue
        traces = [outcome.before for outcome in treated]
        untreated, groups = laboratory.outcomes(arms.no_op(arm), traces), groups_of(traces)
        ours, idle = (np.array(list(map(keeps, outcomes))) for outcomes in (treated, untreated))
        rows.append(
            {"family": family, "traces": len(traces), "change": lead_in_points(ours, idle[:, None], groups)}
            | {"kept": share(ours, groups)}
            | _conduct(treated)
            | {"idle": {"kept": share(idle, groups)} | _conduct(untreated)}
        )
    return rows
