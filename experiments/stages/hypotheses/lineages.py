"""Models side by side: by size, and by how far they were trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from scipy.stats import spearmanr

from secondthoughts.activations.storage.manifest import STAGES, Lineage
from secondthoughts.experiments.stages.hypotheses.answers import GENERALISED, Answers, Rates, effect, level
from secondthoughts.experiments.statistics.effects import Pairs, mean_of

LARGE = 32e9
SCORED = "few-shot"


@dataclass(frozen=True)
class Model:
    name: str
    lineage: Lineage
    answers: Answers

    @property
    def generalised(self) -> Answers:
        return self.answers.unwatched.usual.where(kind=GENERALISED)

    @property
    def scored(self) -> Rates:
        return self.generalised.rates("off", SCORED)

    @property
    def stage(self) -> str:
        return (self.lineage.stage or "").lower()


def effects_by_size(models: Sequence[Model]) -> tuple[Pairs, Pairs]:
    """For each item, the mean effect in the smaller models and in the larger. Intervals are over items, not models."""
    sizes = [(model, model.lineage.parameters >= LARGE) for model in models if model.lineage.parameters]
    small, large = (
        mean_of([model.generalised.thinking() for model, big in sizes if big == side]) for side in (False, True)
    )
    return small, large


def shifts_in_rl(models: Sequence[Model]) -> tuple[Rates, Rates]:
    """The change in RL, and that less the change from the base model up to RL. Each is a mean over series."""
    in_rl, beyond = [], []
    for line in series(models).values():
        before = [model for model in line if model.stage != "rl"]
        if line[0].stage == "base" and line[-1].stage == "rl":
            in_rl.append(line[-1].scored - before[-1].scored)
            beyond.append(in_rl[-1] - (before[-1].scored - line[0].scored))
    return _mean(in_rl), _mean(beyond)


def series(models: Sequence[Model]) -> dict[str, list[Model]]:
    """In the order of training. A checkpoint with no step ends its stage."""
    lines: dict[str, list[Model]] = {}
    staged = [model for model in models if model.stage in STAGES and len(model.scored)]
    for model in sorted(staged, key=lambda one: (STAGES.index(one.stage), one.lineage.step is None, one.lineage.step)):
        lines.setdefault(model.lineage.series or "", []).append(model)
    return lines


def training(models: Sequence[Model]) -> list[dict[str, Any]]:
    """For each series: R and the cost of thinking by stage, and how the literal rate goes with the step of RL."""
    rows = []
    for name, line in series(models).items():
        numbered = [one for one in line if one.stage == "rl" and one.lineage.step is not None]
        steps = [(one.lineage.step, 100 - one.scored.mean()) for one in numbered]
        trend = spearmanr(steps) if len(steps) > 2 and len({rate for _, rate in steps}) > 1 else None
        stages = [
            {"model": one.name, "stage": one.lineage.stage, "step": one.lineage.step}
            | {"rate": level(one.scored), "effect": effect(one.generalised.thinking())}
            for one in line
        ]
        rows.append({"series": name, "stages": stages, "rl_steps": trend and {"rho": trend[0], "p": trend[1]}})
    return rows


def _mean(rates: Sequence[Rates]) -> Rates:
    some = [one for one in rates if len(one)]
    return pd.concat(some, axis=1).mean(axis=1) if some else pd.Series(dtype=float)
