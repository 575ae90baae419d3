"""The promise, on simulated items whose true risk at every threshold is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from secondthoughts.probes import Promise
from secondthoughts.probes.readout.promise import chance_of_so_few
from secondthoughts.probes.readout.signals import Signal

THRESHOLDS = np.linspace(1, 0, 101)


def signals(generator, groups, size):
    """Stopping is wrong just where the score is below 0.3, and a group's traces share a score.

    So at a threshold t below 0.3, a share of 0.3 - t of the answers change.
    """
    made = []
    for group, score in enumerate(generator.random(groups)):
        trace = SimpleNamespace(item=SimpleNamespace(group=group, correct="right"))
        answers = np.array(["wrong" if score < 0.3 else "right", "right"])
        made += [Signal(trace, np.array([0]), np.array([score]), answers, np.array([0, 9]))] * size
    return made


@pytest.mark.slow
@pytest.mark.parametrize(("confidence", "size"), [(0.95, 1), (0.8, 3)])
def test_the_promise_holds_as_often_as_stated_and_a_plain_threshold_does_not(confidence, size):
    generator, promise, risks = np.random.default_rng(0), Promise(confidence=confidence), []
    for _ in range(200):
        drawn = signals(generator, 120, size)
        risks.append([0.3 - promise.threshold(drawn, THRESHOLDS, guaranteed=sure) for sure in (True, False)])
    broken = (np.array(risks) > 0.05 + 1e-9).mean(axis=0)
    assert broken[0] <= 1 - confidence and broken[1] > 0.3
    assert np.mean(risks, axis=0)[0] > 0.005  # and it is not kept by never stopping


@pytest.mark.parametrize(("tolerance", "needed"), [(5, 59), (3, 99), (1, 299)])
def test_the_groups_that_it_says_it_needs_are_just_enough(tolerance, needed):
    promise, safe = Promise(tolerance=tolerance), THRESHOLDS[:50]
    assert promise.groups_needed == needed
    drawn = signals(np.random.default_rng(0), needed, 1)
    assert promise.threshold(drawn, safe, guaranteed=True) == safe[-1]
    assert promise.threshold(drawn[1:], safe, guaranteed=True) == np.inf


def test_the_bound_is_never_below_the_exact_binomial_chance():
    totals = np.arange(20.0)
    assert (chance_of_so_few(totals, 200, 0.05) >= binom.cdf(totals, 200, 0.05) - 1e-12).all()


def test_only_a_correct_answer_can_be_lost():
    (spoilt,) = signals(np.random.default_rng(3), 1, 1)
    mended = replace(spoilt, answers=spoilt.answers[::-1])
    losses = [
        [Promise(measure=m).losses([s], np.array([0.0])).item() for s in (spoilt, mended)] for m in ("changed", "lost")
    ]
    assert losses == [[1, 1], [1, 0]]
