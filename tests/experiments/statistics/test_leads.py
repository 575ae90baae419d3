"""The test of an arm against its controls, on simulated outcomes. `pytest -s` prints the rates."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import permutation_test

from secondthoughts.experiments.statistics.intervals import change
from secondthoughts.experiments.statistics.leads import fewest_groups, lead, lead_in_points
from support.tiers import first_is_quick

STUDIES = 1000
SIMULATION_ERROR = 2 * np.sqrt(0.05 * 0.95 / STUDIES)


@pytest.fixture(autouse=True)
def fewer_permutations(monkeypatch):
    """The test is exact with any number, and a tenth of them keeps the simulation quick."""
    monkeypatch.setattr("secondthoughts.experiments.statistics.leads.PERMUTATIONS", 1000)


@dataclass(frozen=True)
class World:
    """Outcomes are log-odds: a part for the item group, one for the direction, and noise. Their sign is the answer."""

    traces: int = 44
    per_group: int = 1
    controls: int = 5
    rate: float = 0.3
    """How often a control ends with the pragmatic answer in a middling group."""
    direction_spread: float = 0
    """How much each direction does of its own, in all traces alike. The arm's direction is drawn like the others."""
    effect: float = 0

    @property
    def groups(self):
        return [str(trace // self.per_group) for trace in range(self.traces)]

    def draw(self, generator):
        """The arm is column 0. Within a group, each direction also has an effect that its traces share."""
        shape = (self.traces // self.per_group, 1 + self.controls)
        shared = generator.normal(size=(shape[0], 1)) + generator.normal(size=shape) * (self.per_group > 1)
        log_odds = logit(self.rate) + shared.repeat(self.per_group, axis=0)
        log_odds += generator.normal(0, self.direction_spread, shape[1])
        log_odds[:, 0] += self.effect
        return log_odds + generator.logistic(size=log_odds.shape)


def in_answers(outcomes, groups):
    return lead_in_points(outcomes[:, 0] > 0, outcomes[:, 1:] > 0, groups)


def in_log_odds(outcomes, groups):
    return lead(outcomes[:, 0], outcomes[:, 1:], groups)


def in_skewed_values(outcomes, groups):
    return in_log_odds(np.exp(outcomes / 2), groups)


def with_a_noisier_arm(outcomes, groups):
    centred = outcomes - logit(World.rate)
    return lead(4 * centred[:, 0], centred[:, 1:], groups)


def by_sign_test(outcomes, groups):
    return change(100 * ((outcomes[:, 0] > 0) - (outcomes[:, 1:] > 0).mean(axis=1)), groups)


def simulated(world, judge):
    generator = np.random.default_rng(0)
    return [judge(world.draw(generator), world.groups) for _ in range(STUDIES)]


def rate_of_findings(estimates):
    rate = np.mean([estimate.p < 0.05 for estimate in estimates])
    print(f"p < 0.05 in {rate:.1%}, at a mean lead of {np.mean([estimate.value for estimate in estimates]):+.1f}")
    return rate


NULLS = {
    "five controls": (World(), in_answers),
    "a rare answer": (World(rate=0.1), in_answers),
    "one control": (World(controls=1), in_answers),
    "eight traces": (World(traces=8), in_answers),
    "four traces a group": (World(per_group=4), in_answers),
    "directions that differ": (World(direction_spread=1), in_answers),
    "log-odds": (World(), in_log_odds),
    "log-odds of directions that differ": (World(direction_spread=1), in_log_odds),
    "skewed values": (World(), in_skewed_values),
    "a noisier arm": (World(), with_a_noisier_arm),
}


@pytest.mark.parametrize("name", first_is_quick(NULLS))
def test_an_arm_that_does_no_more_than_its_controls_is_seldom_found(name):
    estimates = simulated(*NULLS[name])
    assert rate_of_findings(estimates) <= 0.05 + SIMULATION_ERROR
    assert all((estimate.low > 0 or estimate.high < 0) == (estimate.p < 0.05) for estimate in estimates)


@pytest.mark.slow
def test_the_simulation_shows_the_fault_of_a_sign_test_against_the_mean():
    assert rate_of_findings(simulated(World(), by_sign_test)) > 0.1


@pytest.mark.parametrize(
    ("world", "judge", "least_power"),
    first_is_quick(
        [
            (World(effect=1), in_answers, 0.3),
            (World(effect=1.6), in_answers, 0.75),
            (World(effect=2.2), in_answers, 0.95),
            (World(effect=1.6, controls=1), in_answers, 0.75),
            (World(effect=1.2), in_log_odds, 0.75),
        ]
    ),
)
def test_a_real_lead_is_found_and_lies_in_its_interval(world, judge, least_power):
    estimates = simulated(world, judge)
    assert rate_of_findings(estimates) >= least_power
    middles = logit(world.rate) + np.random.default_rng(0).normal(size=100_000)
    truth = world.effect if judge is in_log_odds else 100 * np.mean(expit(middles + world.effect) - expit(middles))
    assert np.mean([estimate.low <= truth <= estimate.high for estimate in estimates]) >= 0.95


def test_against_one_control_the_p_value_is_that_of_scipys_exact_test():
    gaps = np.array([1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, -0.1])
    exact = permutation_test([gaps], np.mean, permutation_type="samples").pvalue
    assert lead(gaps, np.zeros((9, 1)), list("abcdefghi")).p == pytest.approx(exact)


@pytest.mark.parametrize("tested", [1, 2, 3, 4, 6])
def test_an_arm_that_always_wins_passes_on_just_the_fewest_groups(tested):
    def passes(groups):
        wins = np.ones(groups, dtype=bool)
        return lead_in_points(wins, ~wins[:, None], list(map(str, range(groups))), tested).low > 0

    assert passes(fewest_groups(tested)) and not passes(fewest_groups(tested) - 1)
