from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from secondthoughts.activations import UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.probes import Probe, ProbeFit, TooFewTraces, follow
from secondthoughts.probes.baselines import baselines
from secondthoughts.probes.linear import running_average
from secondthoughts.probes.ridge import PENALTIES, FoldedRidge
from secondthoughts.probes.splits import FOLDS, distinct_thinking
from support import synthetic


def correlation_with_forced(traces, estimates):
    return np.corrcoef(estimates, np.concatenate([trace.log_odds for trace in traces]))[0, 1]


@pytest.mark.parametrize("width", [8, 200])
def test_ridge_matches_scikit_learn(width):
    random = np.random.default_rng(0)
    x, y, folds = 50 + random.normal(size=(60, width)), random.normal(size=(60, 2)), np.arange(60) % FOLDS
    ridge, train = FoldedRidge(x, y, folds), folds > 1
    for penalty, (weight, bias), predicted in zip(PENALTIES, ridge.fit([0, 1]), ridge.predict([0, 1]), strict=True):
        oracle = Ridge(alpha=penalty * train.sum() * x[train].var(axis=0).mean()).fit(x[train], y[train])
        np.testing.assert_allclose(weight, oracle.coef_.T, atol=1e-8)
        np.testing.assert_allclose(bias, oracle.intercept_, atol=1e-6)
        np.testing.assert_allclose(predicted, oracle.predict(x[~train]), atol=1e-8)


def test_the_running_average_matches_pandas():
    rows = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(running_average(rows, 6.0), pd.DataFrame(rows).ewm(halflife=6).mean())


def test_a_planted_direction_and_its_changes_are_found(tmp_path):
    traces, changes = synthetic.cancelling()
    run = synthetic.run(tmp_path, traces)
    fit = ProbeFit.of(run)
    weight = fit.probe.map.weight[:, 0]
    assert fit.probe.layer == synthetic.SIGNAL_LAYER
    assert weight @ synthetic.DIRECTION / np.linalg.norm(weight) / np.linalg.norm(synthetic.DIRECTION) > 0.95
    assert [follow(np.arange(61), fit.track(trace)).cut for trace in run.traces] == changes


def test_without_a_signal_the_probe_finds_none(tmp_path):
    """Each trace has a reading of its own and a signature to be known by, which a leaking split would reward."""
    random, traces = np.random.default_rng(0), []
    for group in range(20):
        reading, signature = np.full(61, random.normal(scale=4)), random.normal(size=synthetic.WIDTH)
        for number in (2 * group, 2 * group + 1):
            trace = synthetic.trace(synthetic.item(number), reading, signal=0)
            traces.append(
                replace(
                    trace,
                    source=HeldResiduals({at: 0.1 * rows + signature for at, rows in trace.source.arrays.items()}),
                )
            )
    run = synthetic.run(tmp_path, traces)
    fit = ProbeFit.of(run)
    seen, unseen = (np.concatenate([track(t)[t.cuts] for t in run.traces]) for track in (fit.probe.track, fit.track))
    assert correlation_with_forced(run.traces, seen) > 0.6
    assert correlation_with_forced(run.traces, unseen) < 0.3


def test_a_groups_own_answers_never_reach_its_estimates(tmp_path):
    traces, _ = synthetic.cancelling()
    spoilt = [
        replace(t, option_logprobs=9 * t.option_logprobs[::-1]) if t.item.group == "group-2" else t for t in traces
    ]
    runs = synthetic.run(tmp_path / "clean", traces), synthetic.run(tmp_path / "spoilt", spoilt)
    clean, other = map(ProbeFit.of, runs)
    own, foreign = (
        runs[0].traces[4],
        next(t for t in traces if clean.fit.folds[t.item.group] != clean.fit.folds["group-2"]),
    )
    np.testing.assert_allclose(clean.track(own), other.track(own), atol=1e-6)
    assert not np.allclose(clean.track(foreign), other.track(foreign), atol=0.01)


def test_later_tokens_never_change_an_estimate(tmp_path):
    traces, _ = synthetic.cancelling()
    fitted = ProbeFit.of(synthetic.run(tmp_path, traces)).probe
    probe, before = replace(fitted, map=replace(fitted.map, half_life=8.0)), traces[0].residuals(1).copy()
    first = probe.track(traces[0])
    traces[0].source.arrays["trace", 1][30:] = -before[30:]
    second = probe.track(traces[0])
    assert np.array_equal(first[:30], second[:30])
    assert first[30] != second[30]


def test_a_saved_probe_tracks_alike_and_knows_its_model(tmp_path):
    run = synthetic.run(tmp_path / "run", synthetic.cancelling()[0])
    probe = ProbeFit.of(run).probe
    probe.save(tmp_path / "probe.h5")
    loaded = Probe.load(tmp_path / "probe.h5")
    assert np.array_equal(loaded.track(run.traces[0]), probe.track(run.traces[0]))
    with pytest.raises(UserError, match="fitted on synthetic"):
        loaded.origin.check(run.manifest.model.model_copy(update={"commit": "other"}))


def test_each_baseline_finds_its_own_signal_and_no_other():
    by_position = [synthetic.trace(synthetic.item(n), synthetic.step(30)) for n in range(30)]
    by_word = []
    for number in range(30):
        trace = synthetic.trace(synthetic.item(number), synthetic.step(2, before=0, after=4 * (-1) ** number))
        by_word.append(replace(trace, tokens=[" indeed" if number % 2 else " however", *trace.tokens[1:]]))
    position, word = (
        {name: correlation_with_forced(traces, values) for name, values in baselines(traces).items() if np.ptp(values)}
        for traces in (by_position, by_word)
    )
    assert position["position"] > 0.9
    assert word["TF-IDF"] > 0.7
    assert word.get("position", 0) < 0.2


def test_budgets_do_not_count_twice():
    whole = synthetic.trace(synthetic.item(0), synthetic.step(9))
    budget = synthetic.trace(whole.item, synthetic.step(9, length=8), dose="8")
    assert distinct_thinking([synthetic.trace(whole.item, [1], dose="off"), budget, whole]) == [whole]


@pytest.mark.parametrize(("count", "change", "reason"), [(8, 9, "the run has 4"), (12, 99, "single class")])
def test_too_little_to_fit_is_said(tmp_path, count, change, reason):
    run = synthetic.run(tmp_path, [synthetic.trace(synthetic.item(n), synthetic.step(change)) for n in range(count)])
    with pytest.raises(TooFewTraces, match=reason):
        ProbeFit.of(run)
