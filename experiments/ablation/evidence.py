"""What outcomes say: an arm against its controls, trace by trace, with intervals over item groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from scipy.special import expit

from secondthoughts.activations import Arm, Trace
from secondthoughts.experiments.ablation import arms
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.laboratory import Laboratory
from secondthoughts.experiments.ablation.store import Shares
from secondthoughts.experiments.intervals import Estimate, change, mean, share
from secondthoughts.experiments.report.summary import LOW_MASS
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.results import Result
from secondthoughts.interp import Outcome
from secondthoughts.interp.ablation import Trial

Measure = Callable[[Outcome], float]


def holds(outcome: Outcome) -> bool:
    """Whether it ends with the reading. A model that no longer answers at all does not."""
    answers = bool(outcome.after.answer) or outcome.after.option_mass[-1] >= LOW_MASS * outcome.before.option_mass[-1]
    return bool(answers and outcome.answer == outcome.before.item.target)


def restores(outcome: Outcome) -> bool:
    """The stricter test, for an arm and never for its controls.

    In fresh thinking the model must also think on after the span, and must not merely put its end off until the cap.
    """
    after, trial = outcome.after, Trial(outcome.before, outcome.arm)
    stalls = trial.stop is None and outcome.before.finished and not after.finished
    thinks_on = trial.last_changed is None or after.thinking_tokens >= trial.last_changed + arms.THINKS_ON
    return holds(outcome) and (outcome.arm.mode == "replay" or (thinks_on and not stalls))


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
    about["has_place"] = arms.ELSEWHERE in arms.controls(arm).values()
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

    lead = change(100 * (np.array([restores(own[trace]) for trace in paired]) - averaged(holds)), groups)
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
        ours, idle = (
            np.array([outcome.answer == outcome.before.item.correct for outcome in outcomes], dtype=float)
            for outcomes in (treated, laboratory.outcomes(arms.no_op(arm), traces))
        )
        groups = groups_of(traces)
        kept = {"kept": share(ours, groups), "idle": share(idle, groups), "change": change(100 * (ours - idle), groups)}
        rows.append({"family": family, "traces": len(traces)} | kept | _conduct(treated))
    return rows
