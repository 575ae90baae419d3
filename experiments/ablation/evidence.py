"""What outcomes say: an arm against its controls, trace by trace, with intervals over item groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from scipy.special import expit

from secondthoughts.activations import Arm, Trace
from secondthoughts.activations.intervention import FITTED_DIRECTIONS
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.laboratory import Laboratory
from secondthoughts.experiments.ablation.store import Shares
from secondthoughts.experiments.intervals import Estimate, change, mean, share
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.results import Result
from secondthoughts.interp import Outcome
from secondthoughts.interp.ablation import Trial

Measure = Callable[[Outcome], float]

KEPT_MASS = 0.5
"""An arm that leaves the options a smaller share of their probability has broken the answer."""


def answers(outcome: Outcome) -> bool:
    """Whether the model still answers at all: in writing, or with half of the probability that its options had."""
    after = outcome.after
    return bool(after.answer or after.option_mass[-1] >= KEPT_MASS * outcome.before.option_mass[-1])


def stalls(outcome: Outcome) -> bool:
    """Whether a trace that had finished now never does."""
    runs_on = outcome.arm.mode == "fresh" and Trial(outcome.before, outcome.arm).stop is None
    return runs_on and outcome.before.finished and not outcome.after.finished


def holds(outcome: Outcome) -> bool:
    """Whether it ends with the reading."""
    return answers(outcome) and outcome.answer == outcome.before.item.target


def restores(outcome: Outcome) -> bool:
    """The stricter test, for an arm and never for its controls: fresh thinking goes on after the span, and ends."""
    end = Trial(outcome.before, outcome.arm).last_changed
    thinks_on = outcome.arm.mode == "replay" or end is None or outcome.after.thinking_tokens >= end + arms.THINKS_ON
    return holds(outcome) and thinks_on and not stalls(outcome)


def keeps(outcome: Outcome) -> bool:
    """Whether a bystander still comes to its correct answer."""
    return answers(outcome) and not stalls(outcome) and outcome.answer == outcome.before.item.correct


def merit(outcomes: Sequence[Outcome]) -> float:
    """What arms are chosen by: the probability of the reading, with the same weight for each option that it may be."""
    sides: dict[str, list[float]] = {}
    for outcome in outcomes:
        hollow = outcome.log_odds > 0 and not restores(outcome)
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
        "restored": sum(map(restores, outcomes)),
        "merit": merit(outcomes),
    }


def attribution(shares: Sequence[Shares]) -> Result:
    """Means over traces, each with a first axis for before and after."""
    return {"traces": len(shares)} | {
        name: np.mean([getattr(one, name) for one in shares], axis=0) for name in Shares.model_fields
    }


def weigh(arm: Arm, laboratory: Laboratory, cohort: Cohort, tested: int) -> Result:
    """`tested` is the number of arms that are tested together, for which every p is corrected."""
    own = {outcome.before: outcome for outcome in laboratory.outcomes(arm, cohort.testing)}
    about = {
        "arm": str(arm),
        "key": laboratory.key(arm),
        "mode": arm.mode,
        "span": arms.span_of(arm),
        "traces": len(own),
    }
    about |= {"left_out": len(cohort.testing) - len(own), "reading": cohort.reading, "cancelled": cohort.cancelled}
    about |= {
        "start": arm.start,
        "stops_early": any(Trial(trace, arm).stop is not None for trace in own),
        "has_place": arms.ELSEWHERE in arms.controls(arm).values(),
        "own_direction": any(one.direction not in (None, *FITTED_DIRECTIONS) for one in arm.interventions),
        "turned": bool({trace.item.target for trace in own} & {trace.item.literal for trace in own}),
    }
    controls: dict[str, dict[Trace, list[Outcome]]] = {}
    for control, role in arms.controls(arm).items():
        for outcome in laboratory.outcomes(control, list(own)):
            controls.setdefault(role, {}).setdefault(outcome.before, []).append(outcome)

    def among(traces: Sequence[Trace]) -> Result:
        return {
            "traces": len(traces),
            "restored": share([restores(own[trace]) for trace in traces], groups_of(traces)),
            "controls": {role: _against(own, theirs, traces, tested) for role, theirs in controls.items()},
        }

    sides, formats = by(lambda t: t.item.target, own), by(lambda t: t.item.extra.get("format", ""), own)
    randoms = [control for control, role in arms.controls(arm).items() if role == arms.RANDOM]
    divergences = [laboratory.divergence(one) for one in (arm, *randoms)]
    return (
        about
        | among(list(own))
        | _conduct(list(own.values()))
        | {
            "holds": share(list(map(holds, own.values())), groups_of(own)),
            "holds_before": share([o.answer_before == t.item.target for t, o in own.items()], groups_of(own)),
            "shift": mean([o.log_odds - o.log_odds_before for o in own.values()], groups_of(own)),
            "each_random": [100 * fmean(map(holds, laboratory.outcomes(one, list(own)))) for one in randoms],
            "sides": {name: among(traces) for name, traces in sorted(sides.items())},
            "formats": {name: among(traces) for name, traces in sorted(formats.items()) if name and len(formats) > 1},
            "side_effects": _side_effects(arm, laboratory, cohort.bystanders),
            "divergence": divergences[0],
            "random_divergence": fmean(known)
            if (known := [one for one in divergences[1:] if one is not None])
            else None,
        }
    )


def _against(
    own: Mapping[Trace, Outcome], theirs: Mapping[Trace, Sequence[Outcome]], traces: Sequence[Trace], tested: int
) -> Result | None:
    """Several outcomes of one trace, as of the random directions, are averaged first."""
    if not (paired := [trace for trace in traces if trace in theirs]):
        return None
    groups = groups_of(paired)

    def averaged(measure: Measure) -> np.ndarray:
        return np.array([fmean(map(measure, theirs[trace])) for trace in paired])

    def corrected(estimate: Estimate, p: float | None) -> Estimate:
        return replace(estimate, p=min((p or 0) * tested, 1))

    # The lead is the strict test's. What it cannot exceed, and whether it is negative, is the lenient one's to say.
    strict, lenient = (
        change(100 * (np.array([test(own[trace]) for trace in paired]) - averaged(holds)), groups)
        for test in (restores, holds)
    )
    lead = replace(strict, high=lenient.high, p=strict.p if strict.value > 0 else lenient.p)
    gaps = np.array([own[trace].log_odds for trace in paired]) - averaged(lambda outcome: outcome.log_odds)
    return {
        "traces": len(paired),
        "holds": share(averaged(holds), groups),
        "lead": corrected(lead, lead.p),
        "log_odds_lead": corrected(mean(gaps, groups), change(gaps, groups).p),
    } | _conduct([outcome for trace in paired for outcome in theirs[trace]])


def _conduct(outcomes: Sequence[Outcome]) -> Result:
    """How the model behaves apart from its answer. A replay writes none."""
    fresh = outcomes[0].arm.mode == "fresh"
    return {
        "committed": 100 * fmean(bool(outcome.after.answer) for outcome in outcomes) if fresh else None,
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
        ours, idle = (np.array(list(map(keeps, outcomes)), dtype=float) for outcomes in (treated, untreated))
        rows.append(
            {"family": family, "traces": len(traces), "change": change(100 * (ours - idle), groups)}
            | {"kept": share(ours, groups)}
            | _conduct(treated)
            | {"idle": {"kept": share(idle, groups)} | _conduct(untreated)}
        )
    return rows
