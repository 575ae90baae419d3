"""The solver, the estimators and the nested search, each against scikit-learn."""

from itertools import starmap

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from secondthoughts.activations import UserError
from secondthoughts.probes import LogisticProbe, MeanDifferenceProbe, RidgeProbe
from secondthoughts.probes.fitting import tuning
from secondthoughts.probes.fitting.ridge import Chunk, Sums
from secondthoughts.probes.fitting.tuning import CENTRING, PENALTIES, fit_blend, tune
from secondthoughts.probes.splits import FOLDS


def awkward(rows, width, seed=0):
    """Far from the origin, correlated, and of very unequal scales, with one constant column: as residuals are."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    y = x[:, :2] + x[:, 2:4] + random.normal(size=(rows, 2))
    x[:, -1] = 0
    return 50 + x * np.geomspace(0.1, 100, width), y


def oracle(x, y, penalty):
    return make_pipeline(StandardScaler(), Ridge(alpha=penalty * len(x))).fit(x, y)


def in_chunks(*arrays, size=17):
    return [tuple(array[start : start + size] for array in arrays) for start in range(0, len(arrays[0]), size)]


@pytest.mark.parametrize("width", [8, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 5e-3)])
def test_every_subset_and_penalty_matches_scikit_learn(width, dtype, tolerance):
    (x, y), parts = awkward(60, width), np.arange(60) % 3
    uses, penalties = np.array([[1, 1, 0], [0, 0, 1], [1, 1, 1]], bool), [3.0, 0.03, 100.0]
    weights, biases = Sums(starmap(Chunk, in_chunks(x.astype(dtype), y, parts))).ridge(uses, penalties)
    for penalty, subset in np.ndindex(3, 3):
        expected = oracle(x[uses[subset, parts]], y[uses[subset, parts]], penalties[penalty]).predict(x)
        np.testing.assert_allclose(x @ weights[penalty, subset].T + biases[penalty, subset], expected, atol=tolerance)


@pytest.mark.parametrize("count", [24, 900])
def test_a_far_part_that_is_left_out_costs_the_others_no_digits(count):
    """As where nearly equal prompts give nearly equal states, and one trace goes its own way."""
    random, parts = np.random.default_rng(0), np.arange(count) % 4
    x = random.normal(size=(count, 3)) @ random.normal(size=(3, 400))
    y = x[:, :1] + random.normal(size=(count, 1))
    x[parts == 3] += random.normal(scale=1000, size=400)
    x, kept = x.astype(np.float32), parts < 3
    weights, biases = Sums(starmap(Chunk, in_chunks(x, y, parts))).ridge(np.array([[1, 1, 1, 0]], bool), [0.03])
    expected = oracle(x[kept].astype(float), y[kept, 0], 0.03).predict(x[kept])
    np.testing.assert_allclose(x[kept] @ weights[0, 0, 0] + biases[0, 0], expected, atol=1e-3)


def test_sparse_rows_with_one_scale_match_scikit_learn():
    x, y = scipy.sparse.random_array((80, 30), density=0.3, format="csr", rng=0), awkward(80, 8)[1]
    weights, biases = Sums([Chunk(x, y, np.zeros(80, int))]).ridge(np.array([[True]]), [0.5], standardise=False)
    expected = Ridge(alpha=0.5 * 80 * x.toarray().var(axis=0).mean()).fit(x.toarray(), y)
    np.testing.assert_allclose(weights[0, 0], expected.coef_, atol=1e-8)
    np.testing.assert_allclose(biases[0, 0], expected.intercept_, atol=1e-8)


@pytest.mark.parametrize("width", [8, 200])
@pytest.mark.parametrize("sparse", [False, True])
def test_weighted_rows_match_scikit_learn(width, sparse):
    (x, y), weights = awkward(60, width), np.random.default_rng(0).uniform(0.1, 5, 60)
    rows = scipy.sparse.csr_array(x) if sparse else x
    chunks = [Chunk(rows[at], y[at], np.zeros(30, int), weights[at]) for at in (slice(30), slice(30, 60))]
    weight, bias = Sums(chunks).ridge(np.array([[True]]), [0.5])
    scaled = StandardScaler().fit(x, sample_weight=weights).transform(x)
    expected = Ridge(alpha=0.5 * weights.sum()).fit(scaled, y, weights).predict(scaled)
    np.testing.assert_allclose(x @ weight[0, 0].T + bias[0, 0], expected, atol=1e-6)


def test_the_nested_search_matches_a_loop_of_fits():
    (x, y), folds = awkward(100, 30), np.arange(100) % FOLDS
    features, y, kept = (x[:, :3], x[:, 3:]), y[:, :1], folds != 2

    def fitted(feature, rows, penalty):
        return oracle(feature[rows], y[rows, 0], penalty)

    def inner(feature, penalty):
        estimates = np.zeros(100)
        for fold in {*range(FOLDS)} - {2}:
            estimates[folds == fold] = fitted(feature, kept & (folds != fold), penalty).predict(feature[folds == fold])
        return estimates[kept]

    best = [
        min(PENALTIES, key=lambda penalty: np.square(inner(feature, penalty) - y[kept, 0]).sum())
        for feature in features
    ]
    assert len(set(best)) == 2
    seen = np.column_stack([inner(*pair) for pair in zip(features, best, strict=True)])
    unseen = np.column_stack(
        [fitted(feature, kept, p).predict(feature[~kept]) for feature, p in zip(features, best, strict=True)]
    )
    shares = scipy.optimize.nnls(seen - seen.mean(axis=0), y[kept, 0] - y[kept].mean())[0]
    blend = fit_blend([tune([feature[:40], feature[40:]], y, folds).estimates for feature in features], y, folds)
    expected = (unseen - seen.mean(axis=0)) @ shares + y[kept].mean()
    np.testing.assert_allclose(blend.out_of_fold[~kept, 0], expected, atol=1e-4)


@pytest.mark.parametrize("noise", [0.01, 1.0, 30.0])
def test_the_search_that_ends_early_finds_what_a_whole_one_does(noise, monkeypatch):
    chance = np.random.default_rng(0)
    x = chance.normal(size=(200, 30)) @ chance.normal(size=(30, 30))
    y, folds = x[:, :1] - x[:, 1:2] + noise * 8 * chance.normal(size=(200, 1)), np.arange(200) % FOLDS
    early = tune([x], y, folds)
    monkeypatch.setattr(tuning, "CLEAR_RISE", np.inf)
    whole = tune([x], y, folds)
    assert np.array_equal(early.penalty, whole.penalty)
    np.testing.assert_allclose(early.estimates, whole.estimates, atol=1e-4)


@pytest.mark.parametrize("outputs", [0, slice(None)])
def test_the_ridge_probe_needs_one_pass(outputs):
    x, y = awkward(90, 12)
    ours = RidgeProbe(0.3).fit_stream(iter(in_chunks(x, y[:, outputs])))
    np.testing.assert_allclose(ours.predict(x), oracle(x, y[:, outputs], 0.3).predict(x), atol=1e-7)


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_classifiers_match_scikit_learn_from_a_stream(edges):
    x, y = awkward(120, 10)
    labels = np.array(["No", "Maybe", "Yes"])[np.digitize(y[:, 0], edges)]
    order = np.argsort(labels)  # so that a chunk holds one class only
    chunks = in_chunks(x[order], labels[order])
    expected = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.05 * 120), tol=1e-9)).fit(x, labels)
    ours = LogisticProbe(0.05, tol=1e-8).fit_stream(chunks)
    np.testing.assert_allclose(ours.predict_proba(x), expected.predict_proba(x), atol=1e-5)
    nearest = NearestCentroid().fit(x, labels)
    assert list(MeanDifferenceProbe().fit_stream(chunks).predict(x)) == list(nearest.predict(x))


def test_the_difference_of_means_gives_log_odds():
    labels = np.arange(200) % 2
    x = np.random.default_rng(0).normal(size=(200, 1)) + 2 * labels[:, None]
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, labels).decision_function(x)
    np.testing.assert_allclose(MeanDifferenceProbe().fit(x, labels).decision_function(x), expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [RidgeProbe(), LogisticProbe(), MeanDifferenceProbe()], ids=repr)
def test_the_estimators_keep_scikit_learns_conventions(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


def test_a_stream_that_cannot_serve_is_refused():
    with pytest.raises(UserError, match="cannot take an iterator"):
        LogisticProbe().fit_stream(iter([(np.eye(2), [0, 1])]))
    with pytest.raises(UserError, match="no rows"):
        RidgeProbe().fit_stream([])


@pytest.mark.parametrize("estimator", [RidgeProbe, LogisticProbe, MeanDifferenceProbe])
def test_the_last_digit_of_a_constant_is_no_feature(estimator):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 3)).astype(np.float32), random.integers(2, size=200)
    x[:, 0] = np.where(y, np.nextafter(np.float32(11), 12), 11)
    assert abs(estimator().fit(x, y).coef_.ravel()[0]) < 1


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_fit_on_partly_centred_traces_matches_scikit_learn(form):
    random, traces = np.random.default_rng(0), np.arange(200) // 10
    x = random.normal(size=(200, 6)) + random.normal(size=(20, 6))[traces] + 3
    y = x[:, :1] + random.normal(size=(20, 1))[traces] + 5
    tuned = tune([form(x[:55]), form(x[55:])], y, traces % FOLDS, traces=traces)
    x_c, y_c = (v - CENTRING * (v.reshape(20, 10, -1).mean(axis=1) - v.mean(axis=0))[traces] for v in (x, y))
    expected = make_pipeline(StandardScaler(), Ridge(alpha=200 * tuned.penalty[-1, 0])).fit(x_c, y_c).predict(x)
    np.testing.assert_allclose(x @ tuned.weight[-1, 0] + tuned.bias[-1, 0], expected.ravel(), atol=1e-4)
