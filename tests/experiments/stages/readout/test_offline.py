"""Both readouts on stored traces: what they are fitted on, and where they stop."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.readout.section import READOUT
from secondthoughts.probes import Promise, Readout, fit_readout
from support.synthetic import with_threshold


def rows_of(run, method):
    return pd.read_csv(run.path / "readout.csv").query("method == @method").set_index("item")


def test_entertained_saves_implicatures_and_leaves_controls_alone(run, result):
    cells, ours, natural = result.cells, rows_of(run, "entertained"), rows_of(run, "natural")
    some = ours["family"] != "control"
    assert (natural["answer"][some] == "No").sum() > 5 and (ours["answer"][some] == "Yes").all()
    assert ours[~some][["answer", "thinking_tokens"]].equals(natural[~some][["answer", "thinking_tokens"]])
    assert result.held_out and cells["all"].traces == 30
    assert cells["implicature"].methods["entertained"].accuracy.value == 100
    for row in result.readouts["entertained"].unseen:
        assert row.cells["implicature"].traces == 15
    said = " ".join(READOUT.sentences(run, result))
    # The planted prompt tells all, and the report must say so.
    assert all(
        words in said for words in ("95% confidence at most 40%", "not shown to add anything", "Fitted without or")
    )


def test_settled_stops_after_the_change_and_not_before(run):
    fit = fit_readout(run, "settled")
    assert not fit.readout.calibration.guaranteed and fit.calibrated.split.groups_needed == 74
    folds, threshold = fit.calibrated.split.folds, fit.calibrated.threshold
    stops = {
        trace: signal.stop(threshold(folds.get(trace.item.group))) for trace, signal in fit.calibrated.signals.items()
    }
    assert np.mean([not stop or stop.answer == trace.answer for trace, stop in stops.items()]) >= 0.9
    assert np.mean([bool(stop) for stop in stops.values()]) > 0.3
    reckless = with_threshold(fit.readout, 0)
    assert np.mean([reckless.stop(trace).answer == trace.answer for trace in run.traces]) < 0.6


@pytest.mark.slow
def test_calibrating_groups_have_no_say_in_the_map(run):
    promise = Promise(tolerance=40)
    fit = fit_readout(run, "settled", promise)
    apart = set(fit.calibrated.split.calibrating)
    assert fit.readout.calibration.guaranteed and len(apart) == 30
    spoilt = [
        replace(trace, option_logprobs=trace.option_logprobs[:, ::-1]) if trace in apart else trace
        for trace in run.traces
    ]
    again = fit_readout(replace(run, traces=spoilt), "settled", promise)
    np.testing.assert_array_equal(again.readout.map.weight, fit.readout.map.weight)


@pytest.mark.parametrize("method", ["entertained", "settled"])
def test_neither_labels_nor_later_tokens_change_a_decision(run, result, method):
    readout, generator = Readout.load(run.path / f"readout-{method}.h5"), np.random.default_rng(0)
    for trace in run.traces[::7]:
        signal, cut = readout.signal(trace), 16
        arrays = {("trace", layer): trace.residuals(layer).copy() for layer in readout.layers}
        for rows in arrays.values():
            rows[cut + 1 :] = generator.normal(size=rows[cut + 1 :].shape)
        item = replace(trace.item, pragmatic="No", literal="Yes", correct=None, family="other")
        other = readout.signal(replace(trace, item=item, source=HeldResiduals(arrays), answer="No"))
        early = signal.cuts <= cut
        np.testing.assert_array_equal(other.scores[early], signal.scores[early])
        assert list(other.answers[:-1][early]) == list(signal.answers[:-1][early])
        assert not np.array_equal(other.scores, signal.scores)


@pytest.mark.slow
def test_what_a_live_trace_is_not_like_is_kept_out(run):
    edited = [replace(trace, condition="edited") for trace in run.traces[:9]]
    fit = fit_readout(replace(run, traces=[*run.traces, *edited]), "settled", forced=True)
    assert not set(edited) & {*fit.calibrated.split.calibrating, *fit.calibrated.signals}
    trace = run.traces[0]
    with pytest.raises(UserError, match="--cut-every 4"):
        fit.readout.stop(replace(trace, cuts=trace.cuts[[0, -1]], option_logprobs=trace.option_logprobs[[0, -1]]))


def test_a_packaged_readout_bears_a_new_commit_of_its_model_with_a_warning(caplog):
    newer = Readout.packaged("settled").origin.model.model_copy(update={"commit": "new"})
    assert Readout.for_model("settled", newer, 2048).origin.model == newer and "this is another" in caplog.text
    with pytest.raises(UserError, match="means nothing"):
        Readout.for_model("settled", newer.model_copy(update={"name": "other"}), 2048)


def with_splits(run, splits):
    """The same traces, whose items take these splits in turn."""
    items = {item: replace(item, split=splits[place % len(splits)]) for place, item in enumerate(run.items)}
    return replace(run, items=list(items.values()), traces=[replace(t, item=items[t.item]) for t in run.traces])


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "guaranteed"), [(40, True), (5, False)])
def test_the_test_split_neither_fits_nor_calibrates_a_readout(run, tolerance, guaranteed):
    whole = with_splits(run, ["train", "train", "test"])
    trained = replace(whole, traces=[trace for trace in whole.traces if trace.item.split == "train"])
    beside, alone = (fit_readout(part, "settled", Promise(tolerance=tolerance)) for part in (whole, trained))
    np.testing.assert_array_equal(beside.readout.map.weight, alone.readout.map.weight)
    assert beside.readout.calibration == alone.readout.calibration and beside.readout.origin == alone.readout.origin
    assert beside.readout.calibration.guaranteed == guaranteed
    assert sum(trace.item.split == "test" for trace in beside.calibrated.endings()) == 20


@pytest.mark.slow
def test_the_stages_score_the_test_split_and_fit_nothing_on_it_alone(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    mixed = with_splits(Run.open(tmp_path / "run"), ["train", "train", "test"])
    assert stages.readout(mixed, most_changed=40).cells["all"].traces == 20 + 20
    probed = stages.probe(mixed, full=True)
    assert probed.held_out.traces == 10 and probed.learning_curve[-1].groups == 20
    only_test = with_splits(mixed, ["test"])
    assert all("outside the `test` split" in stage(only_test).skipped for stage in (stages.probe, stages.readout))
    assert stages.probe(only_test, use=mixed.path / "outdated" / "probe.h5").best_baseline
