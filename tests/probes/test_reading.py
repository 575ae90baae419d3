"""The reading probe, on planted readings."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.probes import Feature, Probe, ReadingProbe, TooFewTraces
from secondthoughts.probes.fitting import reading
from secondthoughts.probes.fitting.reading import fit_reading, sentence_rows
from secondthoughts.probes.fitting.stacking import balancing_weights
from secondthoughts.probes.linear import LinearMap, LiveTrack
from secondthoughts.probes.probe import LiveReading
from support import ROOT, stating, worlds


def fit_on(stated):
    return fit_reading(worlds.run(stated), stated)


@pytest.fixture(scope="module")
def fit():
    return fit_on(stating.drawn())


@pytest.fixture(scope="module")
def new():
    return stating.trace(stating.item(999), [0, 1, 0, 0, -1, 0])


def auc_on_statements(probe, stated):
    rows = sentence_rows(stated)
    estimates, kept = rows.at(lambda trace, cuts: probe.track(trace)[cuts]), rows.stated != 0
    return roc_auc_score(rows.stated[kept], estimates[kept])


def test_a_planted_reading_is_recovered_under_a_planted_opposed_answer(monkeypatch):
    """All questions are plain, and a loud answer nearly always goes with a faint reading. Then it never does."""
    how = {"fields": lambda _: {"pragmatic": "Yes", "literal": "No"}, "settings": lambda _: {"signal": 0.15}}
    confounded, opposed = stating.drawn(100, 0.9, **how), stating.drawn(140, 0, **how)
    opposed = dict(list(opposed.items())[100:])
    assert (balanced := auc_on_statements(fit_on(confounded).probe, opposed)) > 0.85
    monkeypatch.setattr(reading, "balancing_weights", lambda classes, *_: np.ones(len(classes)))
    assert auc_on_statements(fit_on(confounded).probe, opposed) < balanced - 0.1


def test_it_tells_statements_from_silence_and_sees_the_next_one_coming(fit, new):
    found = fit.probe.read(new).at([sentence.end for sentence in new.sentences])
    assert list(found.stating > 0) == [False, True, False, False, True, False]
    assert list(np.sign(found.held[:5])) == [1, 1, -1, -1, -1]
    assert fit.probe.covers(new) and not fit.probe.covers(stating.trace(new.item, [0, 0, 0]))


def test_later_tokens_never_change_an_earlier_estimate(fit, new):
    probe, whole = replace(fit.probe, carry=2.0), new.residuals(1)
    for cut in range(new.thinking_tokens):
        rows = np.vstack([whole[: cut + 1], -5 * whole[cut + 1 :]])
        tokens = new.tokens[:cut] + ["."] * (new.thinking_tokens - cut)
        other = probe.read(replace(new, tokens=tokens, source=HeldResiduals({("trace", 1): rows})))
        np.testing.assert_allclose(other.at(range(cut + 1)), probe.read(new).at(range(cut + 1)), atol=1e-5)
        assert abs(other.held[-1] - probe.track(new)[-1]) > 0.1


def test_the_sentence_mean_is_that_of_the_sentence_so_far_however_the_tokens_arrive(new):
    rows, feature = new.residuals(1), Feature(1, in_sentence=True)
    expected = [rows[0], *(rows[s.start + 1 : cut + 2].mean(axis=0) for s in new.sentences for cut in range(*s[:2]))]
    np.testing.assert_allclose(feature.along(rows, new.tokens), expected, atol=1e-5)
    live = LiveTrack(LinearMap((feature,), np.eye(rows.shape[1])[None], np.zeros(rows.shape[1])))
    for start, end in pairwise([0, 3, 4, 21, 23]):
        found = live.advance(lambda _, part=rows[start:end]: part, new.tokens[: end - 1])
        np.testing.assert_allclose(found, expected[end - 1], atol=1e-5)


def test_it_knows_nothing_of_the_options(fit, new):
    unlabelled = replace(new, item=replace(new.item, pragmatic=None, literal=None, options=["B", "A"]))
    assert np.array_equal(fit.probe.track(unlabelled), fit.probe.track(new))


def test_a_live_reading_and_a_saved_probe_give_the_same_numbers(fit, new, tmp_path):
    probe = replace(fit.probe, carry=2.0)
    live = LiveReading(probe)
    rows = [live.advance({1: state}, new.tokens[:cut]) for cut, state in enumerate(new.residuals(1))]
    np.testing.assert_allclose(np.concatenate(rows, axis=1), probe.read(new), atol=1e-4)
    probe.save(tmp_path / "probe.h5")
    np.testing.assert_allclose(Probe.load(tmp_path / "probe.h5").read(new), probe.read(new), atol=1e-5)
    assert abs(replace(probe, carry=0).track(new) - probe.track(new)).max() > 1


def test_the_test_split_has_no_say():
    stated = stating.drawn(40, fields=lambda number: {"split": "test" if number >= 32 else "train"})
    inverted = {trace: -sides if trace.item.split == "test" else sides for trace, sides in stated.items()}
    assert np.array_equal(fit_on(stated).probe.map.weight, fit_on(inverted).probe.map.weight)


def test_a_groups_own_labels_do_not_reach_its_estimates():
    stated = stating.drawn(24)
    inverted = {trace: -sides if trace.item.group == "group-0" else sides for trace, sides in stated.items()}
    before, after = fit_on(stated), fit_on(inverted)
    same = [np.allclose(before.read(trace), after.read(trace), atol=1e-3) for trace in stated]
    assert same[:8] == [True] * 4 + [False] * 4


def test_balanced_labels_are_independent():
    classes, others = np.repeat([[1, 1, -1, -1], [0, 1, 0, 1]], [30, 10, 5, 15], axis=1)
    weights = balancing_weights(classes, others, np.ones(60, bool), np.zeros(60, int))
    assert np.cov(classes, others, aweights=weights)[0, 1] == pytest.approx(0, abs=1e-12)
    assert weights.sum() == pytest.approx(60)


def test_a_reading_that_few_groups_state_is_refused():
    stated = {trace: abs(sides) for trace, sides in stating.drawn(24).items()}
    with pytest.raises(TooFewTraces, match="one is stated in 0"):
        fit_on(stated)


def test_the_packaged_probe_reads_the_default_layers_and_never_saw_the_test_split():
    probe, run = Probe.packaged("reading"), Run.open(ROOT / "reference/pairs")
    assert isinstance(probe, ReadingProbe) and set(probe.layers) <= {11, 17, 23, 29}
    assert all(probe.origin.saw(trace) == (trace.item.split != "test") for trace in run.traces)
    with pytest.raises(UserError, match="There are answer and reading"):
        Probe.packaged("doubt")
