"""What the suite's rollouts say: each arm against its controls, fork by fork, with intervals over item groups."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from secondthoughts.activations import Trace
from secondthoughts.experiments.ablation.arms import RANDOM, RESAMPLED
from secondthoughts.experiments.ablation.suite.arms import CONTRASTS, ERASE, TOWARDS_LITERAL, Planned
from secondthoughts.experiments.ablation.suite.forks import Fork
from secondthoughts.experiments.ablation.suite.result import ArmScore, ForkTest, Leads, LiteralCheck, Measures
from secondthoughts.experiments.rollouts.store import answer_of
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.label.labels import LITERAL, NONE, PRAGMATIC, Labels, place_of
from secondthoughts.experiments.statistics import Estimate, share
from secondthoughts.experiments.statistics.leads import lead, lead_in_points

Values = Float[np.ndarray, "fork rollout measure"]
"""1 for pragmatic and 0 for literal. NaN is for a rollout that states no reading, or gives no answer."""


class Scored(NamedTuple):
    """A planned rollout, the trace that came of it, and the reading that this states first after the fork."""

    planned: Planned
    after: Trace
    next_reading: str

    @property
    def answer(self) -> str:
        """The written answer or else the forced one, or "" if the options have lost most of their probability."""
        return answer_of(self.planned.fork.trace, self.after)

    @property
    def measures(self) -> tuple[float, float]:
        """How pragmatic its next reading and its answer are."""
        answer = float(self.answer == self.after.item.target) if self.answer else np.nan
        return {PRAGMATIC: 1.0, LITERAL: 0.0}.get(self.next_reading, np.nan), answer


def next_reading(planned: Planned, after: Trace, labels: Labels) -> str:
    """Returns the label of the first sentence after the fork that states one reading. Inserted text does not count."""
    sentences = [sentence for sentence in after.sentences if sentence.end > planned.fork.cut]
    if planned.arm.text:
        sentences = sentences[1:]
    stated = (labels[place].reading for sentence in sentences if (place := place_of(after, sentence)) in labels)
    return next((reading for reading in stated if reading in (PRAGMATIC, LITERAL)), NONE)


def by_arm(scored: Sequence[Scored]) -> dict[str, list[Scored]]:
    """Returns each arm's rollouts, which stay in the order of their forks."""
    arms: dict[str, list[Scored]] = {}
    for rollout in scored:
        arms.setdefault(rollout.planned.name, []).append(rollout)
    return arms


def _values(scored: Sequence[Scored], forks: Sequence[Fork]) -> Values:
    return np.array([rollout.measures for rollout in scored]).reshape(len(forks), -1, 2)


def _groups(forks: Sequence[Fork]) -> np.ndarray:
    return np.array(groups_of(fork.trace for fork in forks))


def fork_test(scored: Sequence[Scored], forks: Sequence[Fork], main: Sequence[str]) -> ForkTest:
    """Sets every arm against resampling, and the `main` ones against each random direction too."""
    arms = by_arm(scored)
    values = {name: _values(rollouts, forks) for name, rollouts in arms.items()}

    def score(name: str) -> ArmScore:
        rollouts, (reading, answer) = arms[name], _counted(values[name]).mean(axis=1).T
        ours, resampled, random = (_counted(values[arm], name) for arm in (name, RESAMPLED, RANDOM))
        return ArmScore(
            rollouts=len(rollouts),
            rates=Measures(reading=share(reading, _groups(forks)), answer=share(answer, _groups(forks))),
            unstated=100 * fmean(not rollout.next_reading for rollout in rollouts),
            unfinished=100 * fmean(not rollout.after.finished for rollout in rollouts),
            tokens=fmean(rollout.after.thinking_tokens - rollout.planned.fork.cut for rollout in rollouts),
            over_resampling=None if name == RESAMPLED else _leads(ours, _pooled(resampled), forks),
            over_random=_leads(ours, random, forks, len(main)) if name in main else None,
        )

    contrasts = {name: contrast(scored, forks, *pair) for name, pair in CONTRASTS.items() if set(pair) <= arms.keys()}
    return ForkTest(forks=len(forks), arms={name: score(name) for name in arms}, contrasts=contrasts)


def _counted(values: Values, judged: str | None = None) -> Values:
    """Returns the values with a number for each rollout that has none, so that breaking the model wins nothing.

    Where an arm is `judged` against its controls, that is the side which it steers away from. Else it is one half.
    """
    neither = 0.5 if judged in (None, ERASE) else float(judged in TOWARDS_LITERAL)
    return np.nan_to_num(values, nan=neither)


def _pooled(values: Values) -> Float[np.ndarray, "fork 1 measure"]:
    return values.mean(axis=1, keepdims=True)


def _leads(
    arm: Values, controls: Float[np.ndarray, "fork control measure"], forks: Sequence[Fork], tested: int = 1
) -> Leads:
    groups, options = _groups(forks), np.array([fork.trace.item.target for fork in forks])

    def among(kept: Bool[np.ndarray, " fork"]) -> Measures:
        reading, answer = (
            lead_in_points(arm[kept, :, at].mean(axis=1), controls[kept, :, at], groups[kept].tolist(), tested)
            for at in range(2)
        )
        return Measures(reading=reading, answer=answer)

    sides = {option: among(options == option) for option in sorted(set(options.tolist()))}
    return Leads(**dict(among(np.ones(len(forks), bool))), sides=sides)


def contrast(scored: Sequence[Scored], forks: Sequence[Fork], towards: str, away: str) -> Leads:
    """Returns an arm that steers towards the pragmatic side less one that steers away from it."""
    first, second = (_counted(_values(by_arm(scored)[name], forks)) for name in (towards, away))
    return _leads(first, _pooled(second), forks)


def reading_lead(scored: Sequence[Scored], forks: Sequence[Fork], ours: str, theirs: str, tested: int) -> Estimate:
    """Returns one arm's pragmatic next readings less another's, corrected for so many tests."""
    arm, control = (_counted(_values(by_arm(scored)[name], forks), ours) for name in (ours, theirs))
    return _leads(arm, _pooled(control), forks, tested).reading


def log_odds_lead(scored: Sequence[Scored], forks: Sequence[Fork], ours: str, theirs: str, tested: int) -> Estimate:
    """Returns the same for the last forced log-odds, where each arm has one rollout at a fork."""
    arm, control = (np.array([one.after.log_odds[-1] for one in by_arm(scored)[name]]) for name in (ours, theirs))
    return lead(arm, control[:, None], _groups(forks).tolist(), tested)


def literal_check(scored: Sequence[Scored], forks: Sequence[Fork]) -> LiteralCheck:
    groups, correct = _groups(forks).tolist(), {}
    for name, rollouts in by_arm(scored).items():
        flags = [rollout.answer == rollout.after.item.correct for rollout in rollouts]
        correct[name] = np.reshape(flags, (len(forks), -1)).mean(axis=1)
    resampled = correct.pop(RESAMPLED)
    changes = {name: lead_in_points(ours, resampled[:, None], groups) for name, ours in correct.items()}
    return LiteralCheck(forks=len(forks), accuracy=share(resampled, groups), changes=changes)
