"""Models side by side: by size, and by how far they were trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from scipy.stats import spearmanr

from secondthoughts.activations.settings import STAGES, Lineage
from secondthoughts.experiments.stages.effects.answers import Answers
from secondthoughts.experiments.stages.hypotheses.answers import GENERALISED, Rates, effect, item_rates
from secondthoughts.experiments.statistics import Effect, Estimate, Result, share
from secondthoughts.experiments.statistics.effects import Pairs, groups, mean_of

LARGE = 32e9
SCORED = "few-shot"


@dataclass(frozen=True)
class Model:
    """One of the runs that are compared."""

    name: str
    lineage: Lineage
    answers: Answers

    @property
    def generalised(self) -> Answers:
        return self.answers.unwatched.usual.where(kind=GENERALISED)

    @property
    def scored(self) -> Rates:
        """Its rates under the few-shot prompt, which a base model can be given too."""
        return item_rates(self.generalised.at("off", SCORED))

    @property
    def stage(self) -> str:
        return (self.lineage.stage or "").lower()


class Checkpoint(Result):
    model: str
    stage: str | None
    step: int | None
    rate: Estimate
    effect: Effect | None


class Trend(Result):
    rho: float
    p: float


class Training(Result):
    """A series of checkpoints in the order of training, and how the literal rate goes with the step of RL."""

    series: str
    stages: list[Checkpoint]
    rl_steps: Trend | None


def effects_by_size(models: Sequence[Model]) -> tuple[Pairs, Pairs]:
    """Returns each item's mean effect in the smaller models and in the larger. Intervals are not over models."""
    sizes = [(model, model.lineage.parameters >= LARGE) for model in models if model.lineage.parameters]
    small, large = (
        mean_of([model.generalised.thinking() for model, big in sizes if big == side]) for side in (False, True)
    )
    return small, large


def shifts_in_rl(models: Sequence[Model]) -> tuple[Rates, Rates]:
    """Returns the change in RL, and that less the change from the base model up to RL, as means over series."""
    in_rl, beyond = [], []
    for line in series(models).values():
        before = [model for model in line if model.stage != "rl"]
        if line[0].stage == "base" and line[-1].stage == "rl":
            in_rl.append(line[-1].scored - before[-1].scored)
            beyond.append(in_rl[-1] - (before[-1].scored - line[0].scored))
    return _mean(in_rl), _mean(beyond)


def series(models: Sequence[Model]) -> dict[str, list[Model]]:
    """Returns each series in the order of training. A checkpoint with no step ends its stage."""
    lines: dict[str, list[Model]] = {}
    staged = [model for model in models if model.stage in STAGES and len(model.scored)]
    for model in sorted(staged, key=lambda m: (STAGES.index(m.stage), m.lineage.step is None, m.lineage.step)):
        lines.setdefault(model.lineage.series or "", []).append(model)
    return lines


def training(models: Sequence[Model]) -> Iterator[Training]:
    for name, line in series(models).items():
        numbered = [model for model in line if model.stage == "rl" and model.lineage.step is not None]
        steps = [(model.lineage.step, 100 - model.scored.mean()) for model in numbered]
        trend = spearmanr(steps) if len(steps) > 2 and len({rate for _, rate in steps}) > 1 else None
        stages = [
            Checkpoint(
                model=model.name,
                stage=model.lineage.stage,
                step=model.lineage.step,
                rate=share(model.scored.to_numpy() / 100, groups(model.scored)),
                effect=effect(model.generalised.thinking()),
            )
            for model in line
        ]
        yield Training(series=name, stages=stages, rl_steps=Trend(rho=trend[0], p=trend[1]) if trend else None)


def _mean(several: Sequence[Rates]) -> Rates:
    known = [rates for rates in several if len(rates)]
    return pd.concat(known, axis=1).mean(axis=1) if known else pd.Series(dtype=float)
