"""Plain and flipped questions, whose residuals carry either the reading or just the answer."""

import numpy as np
import pytest

from secondthoughts.activations import Item
from secondthoughts.experiments import stages
from secondthoughts.probes import Feature, Probe, ProbeFit
from secondthoughts.probes.fitting import targets
from secondthoughts.probes.fitting.crossfit import estimate
from support import synthetic
from support.synthetic import mixed_formats


@pytest.mark.slow
@pytest.mark.parametrize(("state", "sign"), [("reading", 1), ("answer", -1)])
def test_transfer_across_formats_tells_a_reading_from_an_answer(tmp_path, state, sign):
    result = stages.probe(synthetic.run(tmp_path, mixed_formats(state)), full=True)
    (table,) = (table for table in result.transfer if table.across == "formats")
    assert table.levels == ["flipped, No", "plain, Yes"]
    for measure in ("within_r", "adjusted_r"):
        values = [[cell.value for cell in row] for row in getattr(table, measure)]
        np.testing.assert_allclose(values, [[1, sign], [sign, 1]], atol=0.1)
    by_text = result.options.within_r.value  # it reads running averages alone, which trail a step
    assert by_text > 0.8 if state == "answer" else by_text < 0.3
    assert result.scores["probe"].within_r.value > 0.9
    assert (result.one_map.within_r.value > 0.9) == (state == "reading")
    chance = result.scores["shuffled labels"].within_r
    assert chance.low < 0 and chance.value < 0.2


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return synthetic.run(tmp_path_factory.mktemp("sides"), mixed_formats("answer"))


def test_each_side_has_a_map_that_is_saved_and_serves_only_its_own_items(run, tmp_path):
    fit = ProbeFit.of(run)
    np.testing.assert_allclose(fit.rows.at(lambda t, cuts: fit.track(t)[cuts]), fit.out_of_fold[:, 0], atol=1e-4)
    fit.probe.save(tmp_path / "probe.h5")
    loaded = Probe.load(tmp_path / "probe.h5")
    for trace in run.traces[:2]:
        assert np.corrcoef(loaded.track(trace)[trace.cuts], trace.log_odds)[0, 1] > 0.95
        assert np.corrcoef(fit.track(trace, synthetic.SIGNAL_LAYER)[trace.cuts], trace.log_odds)[0, 1] > 0.95
    assert loaded.layer == synthetic.SIGNAL_LAYER
    assert loaded.map_for(Item("Why?", ["Yes", "No"])) is loaded.map
    assert loaded.map_for(Item("Why?", ["Yes", "No"], correct="Yes")) is loaded.map
    assert loaded.map_for(Item("Why?", ["True", "False"], "True", "False")) is loaded.map


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "logistic"])
def test_a_saved_probe_with_sides_is_scored_without_them_too(run, tmp_path, method):
    ProbeFit.of(run, method=method).probe.save(tmp_path / "saved.h5")
    result = stages.probe(run, use=tmp_path / "saved.h5")
    assert result.one_map.within_r.value < 0.5 < 0.9 < result.scores["probe"].within_r.value


def test_a_side_that_misses_a_fold_is_served_by_a_fit_on_all(tmp_path):
    traces = mixed_formats("reading")
    odd = synthetic.item(99, options=["True", "False"], pragmatic="True", literal="False")
    rows = targets.current([*traces, synthetic.trace(odd, synthetic.step(30))])
    assert list(rows.sides()) == ["No", "Yes"]
    estimates = estimate(rows, rows.at(lambda trace, cuts: trace.residuals(synthetic.SIGNAL_LAYER)[cuts]))
    assert np.abs(estimates - rows.targets)[rows.trace == len(traces)].max() < 1.5


@pytest.mark.slow
def test_a_small_side_borrows_the_shared_fit(tmp_path):
    traces = [
        synthetic.trace(t.item, t.log_odds_at(np.arange(61)), signal=0.1)
        for n, t in enumerate(mixed_formats("reading"))
        if t.item.target == "Yes" or n < 24
    ]
    fit = ProbeFit.of(synthetic.run(tmp_path, traces))
    side, shared = (fit.ridge.fits[name][Feature(synthetic.SIGNAL_LAYER)] for name in ("No", None))
    assert np.array_equal(side.weight[-1], shared.weight[-1])


@pytest.mark.slow
def test_knowing_the_side_earns_nothing_across_traces(tmp_path):
    """The residuals are noise, and the model leans to Yes however the question is put."""
    random = np.random.default_rng(0)
    traces = [
        synthetic.trace(t.item, random.normal(4 if t.item.target == "Yes" else -4, 1, 61), signal=0)
        for t in mixed_formats("answer")
    ]
    result = stages.probe(synthetic.run(tmp_path, traces), full=True)
    assert max(r.value for r in result.final.r["probe"]) < 0.4
    assert np.max(result.heat_map.r) < 0.4
