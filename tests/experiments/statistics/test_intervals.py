"""Intervals and verdicts, against SciPy and in simulations whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from statsmodels.stats.multitest import multipletests

from secondthoughts.experiments.display.phrases import verdict
from secondthoughts.experiments.stages.hypotheses.verdicts import FEWEST_GROUPS, Claim
from secondthoughts.experiments.statistics import intervals


def test_intervals_match_scipy_and_count_a_group_once():
    values = np.random.default_rng(0).normal(size=60)
    groups = list(map(str, range(60)))
    ours = intervals.mean(values, groups)
    theirs = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.02)
    repeated = intervals.mean(np.tile(values, 10), groups * 10)
    assert (repeated.low, repeated.high) == pytest.approx((ours.low, ours.high))


@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("flag", [False, True])
def test_a_share_of_none_or_all_keeps_its_doubt(flag, groups):
    ours = intervals.share([flag] * groups, list(map(str, range(groups))))
    exact = scipy.stats.binomtest(flag * groups, groups).proportion_ci()
    assert (ours.low / 100, ours.high / 100) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("changed", "said"), [(0, "no clear change"), (4, "too few changes for a verdict"), (6, "a fall")]
)
def test_a_verdict_needs_an_exact_test_and_no_change_has_a_bound(changed, said):
    estimate = intervals.change([-100] * changed + [0] * (100 - changed), list(map(str, range(100))))
    assert verdict(estimate) == said
    assert estimate.low < -2.9


def test_holm_steps_down():
    assert intervals.holm([0.01, None, 0.04, 0.03]) == [0.03, None, 0.06, 0.06]
    assert intervals.holm([None]) == [None]
    tied = (np.random.default_rng(0).random(30) ** 4).round(3).tolist()
    assert intervals.holm(tied) == multipletests(tied, method="holm")[1].tolist()


def clustered(random, groups, each=4):
    """Paired yes-or-no answers. Groups differ in their level, and in how far thinking moves them."""
    level, shift = (np.repeat(random.normal(*moments, groups), each) for moments in ((0.8, 1.5), (-1.5, 1.5)))
    before, after = (100.0 * (random.random(len(level)) < expit(logit)) for logit in (level, level + shift))
    return after - before, np.repeat(np.arange(groups), each).astype(str).tolist()


def coverage(estimate, truth, simulations=1000):
    random = np.random.default_rng(0)
    covers = [(found := estimate(random)).low <= truth <= found.high for _ in range(simulations)]
    return 100 * float(np.mean(covers))  # a test process cannot send a numpy number to its parent


@pytest.mark.slow
@pytest.mark.parametrize("groups", [40, 100])
def test_intervals_cover_a_clustered_effect(groups, record_property):
    truth = clustered(np.random.default_rng(1), 400_000, 1)[0].mean()
    covered = coverage(lambda random: intervals.change(*clustered(random, groups)), truth)
    record_property("coverage", covered)
    assert 93 <= covered <= 97


@pytest.mark.slow
def test_intervals_cover_a_gap_and_would_not_if_groups_were_ignored(record_property):
    covered = coverage(lambda random: intervals.gap(*clustered(random, 40), *clustered(random, 40)), 0)
    record_property("coverage", covered)
    assert 93 <= covered <= 97

    def ignoring(random):
        return intervals.mean(clustered(random, 10, 10)[0], list(map(str, range(100))))

    assert coverage(ignoring, clustered(np.random.default_rng(1), 400_000, 1)[0].mean(), 100) < 85


@pytest.mark.slow
@pytest.mark.parametrize("each", [1, 4])
def test_verdicts_on_the_fewest_groups_are_seldom_wrong(each, record_property):
    def share_of(outcome, estimate, size):
        random = np.random.default_rng(0)
        claims = [Claim("It falls", estimate(random), -1, size) for _ in range(1000)]
        return sum(claim.outcome(claim.p_zero, claim.p_size) == outcome for claim in claims) / 10

    def groups(random):
        return clustered(random, FEWEST_GROUPS, each)

    def unchanged(random):
        points, names = groups(random)
        return intervals.change(points * np.repeat(random.choice([-1, 1], FEWEST_GROUPS), each), names)

    truth = clustered(np.random.default_rng(1), 400_000, 1)[0].mean()
    wrong = {
        "change holds": share_of("holds", unchanged, 5),
        "gap holds": share_of("holds", lambda random: intervals.gap(*groups(random), *groups(random)), 10),
        "refuted": share_of("refuted", lambda random: intervals.change(*groups(random)), -truth),
    }
    record_property("wrong", wrong)
    record_property("coverage", coverage(lambda random: intervals.change(*groups(random)), truth))
    assert max(wrong.values()) <= 5


def test_kappa_is_scikit_learns():
    random = np.random.default_rng(0)
    first = random.integers(4, size=200)
    second = np.where(random.random(200) < 0.7, first, 0)
    found = intervals.kappa(first.tolist(), second.tolist(), [str(row // 5) for row in range(200)])
    assert found.low < found.value < found.high and np.isclose(found.value, cohen_kappa_score(first, second))


def test_an_auc_and_a_lead_match_scikit_learn_on_resampled_groups():
    random = np.random.default_rng(0)
    classes = random.random((40, 10)) < 0.4
    ours, theirs = (
        np.round(gain * classes + random.normal(size=(40, 10)) * random.random((40, 1))) for gain in (1, 0.5)
    )
    draws = [random.integers(40, size=40) for _ in range(300)]
    aucs = np.array(
        [[roc_auc_score(classes[at].ravel(), s[at].ravel()) for s in (ours, theirs)] for at in [..., *draws]]
    )
    rows, groups = [values.ravel() for values in (classes, ours, theirs)], np.repeat(np.arange(40), 10)
    lead = intervals.auc_lead(*rows, groups), aucs[:, 0] - aucs[:, 1]
    for found, expected in ((intervals.auc(*rows[:2], groups), aucs[:, 0]), lead):
        assert found.value == pytest.approx(expected[0])
        assert (found.low, found.high) == pytest.approx(np.quantile(expected[1:], [0.025, 0.975]), abs=0.015)
