"""The suite's verdicts and its power estimate, on simulated outcomes."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from secondthoughts.activations import Arm
from secondthoughts.experiments.ablation.suite.arms import Planned
from secondthoughts.experiments.ablation.suite.evaluation import fork_test
from secondthoughts.experiments.ablation.suite.forks import Fork
from secondthoughts.experiments.display.phrases import direction
from secondthoughts.experiments.statistics.leads import detectable_points, lead_in_points
from support import synthetic

TRACES = [synthetic.trace(synthetic.item(n, group=f"group-{n // 3}"), synthetic.step(2, 4)) for n in range(60)]
FORKS = [Fork(trace, 0, 1) for trace in TRACES]


def judged(arms):
    """Takes each arm's outcomes as [fork, rollout], which stand for both the reading and the answer."""
    after = SimpleNamespace(finished=True, thinking_tokens=1)
    scored = [
        SimpleNamespace(planned=Planned(fork, name, Arm()), after=after, next_reading="", measures=(value, value))
        for name, outcomes in arms.items()
        for fork, values in zip(FORKS, outcomes, strict=True)
        for value in values
    ]
    return fork_test(scored, FORKS, ("add", "subtract"))


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 1.5], ids=["no direction acts", "every direction has an effect of its own"])
def test_a_direction_like_any_other_is_supported_in_at_most_five_percent_of_studies(spread):
    random, supported = np.random.default_rng(0), []
    for _ in range(200):
        leaning, (ours, *others) = random.normal(0, 1, (60, 1)), random.normal(0, spread, 6)
        shifts = {"add": [ours] * 2, "subtract": [-ours] * 2, "resampled": [0, 0], "random": others}
        arms = {name: 1.0 * (random.random((60, len(by))) < expit(leaning + by)) for name, by in shifts.items()}
        supported.append(judged(arms).moves("reading"))
    assert np.mean(supported) <= 0.05


@pytest.mark.parametrize(("arm", "usual"), [("add", 0.0), ("subtract", 1.0)])
def test_an_arm_that_only_breaks_the_model_gains_nothing(arm, usual):
    arms = {name: np.full((60, 5), usual) for name in ("add", "subtract", "resampled", "random")}
    score = judged(arms | {arm: np.full((60, 5), np.nan)}).arms[arm]
    assert score.over_resampling.answer.value == score.over_random.reading.value == 0


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "rollouts"), [(20, 2), (60, 4), (12, 1)])
def test_the_detectable_lead_is_found_about_four_times_in_five(groups, rollouts):
    random, half = np.random.default_rng(0), detectable_points(60, groups, rollouts) / 200
    names, found = [str(n % groups) for n in range(60)], []
    for _ in range(300):
        arm, control = (random.binomial(rollouts, 0.5 + sign * half, 60) / rollouts for sign in (1, -1))
        found.append(direction(lead_in_points(arm, control[:, None], names)) > 0)
    assert 0.72 <= np.mean(found) <= 0.92
