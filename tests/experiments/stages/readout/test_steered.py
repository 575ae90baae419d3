"""`steered` holds a planted reading, live just as on stored traces, and only where nothing cancels it."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.cells import fullest
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.experiments.stages.readout.section import READOUT
from secondthoughts.experiments.tracing.recording import record
from secondthoughts.interp import Ablator, Nnsight, Reasoner
from secondthoughts.interp.engine import PaddedEngine
from secondthoughts.probes import Readout, fit_readout
from secondthoughts.probes.readout.hold import Hold
from secondthoughts.probes.splits import distinct_thinking
from support import reader, tiny
from support.synthetic import with_threshold
from support.traced import SETTINGS, trace_into


@pytest.fixture(scope="module")
def steered(reading_run, tmp_path_factory):
    run = Run.open(shutil.copytree(reading_run.path, tmp_path_factory.mktemp("steered") / "run"))
    waiting = stages.readout(run)
    return run, waiting, stages.readout(run, steer=True, dtype="float32")


def test_it_is_scored_once_its_traces_have_thought_on_and_then_wins_on_both_sides(steered, monkeypatch):
    run, waiting, result = steered
    assert "steered" not in waiting.cells["all"].methods and "--steer" in " ".join(READOUT.sentences(run, waiting))
    implicature, literal = (result.cells[kind].methods for kind in ("implicature", "literal"))
    assert implicature["natural"].accuracy.value < 70 and implicature["steered"].accuracy.value > 85
    assert literal["steered"].stopped == 0 and literal["steered"].unchanged.value == 100
    rows = pd.read_csv(run.path / "readout.csv").query("method == 'steered' and stopped")
    assert set(rows.pragmatic) == {"Yes", "No"} and (rows.thinking_tokens == 10).all()
    monkeypatch.setattr(Reasoner, "load", None)
    assert stages.readout(run).as_json() == result.as_json()


def test_its_promise_counts_every_steered_answer_as_changed(reading_run):
    fit = fit_readout(reading_run, "steered", stated=stated_in(reading_run, reading_run.traces))
    signals = [fit.calibrated.signals[trace] for trace in fit.calibrated.split.covered()]
    losses = fit.readout.calibration.promise.losses(signals, np.array([fit.readout.threshold, -np.inf]))
    assert losses.mean(axis=0).tolist() == [0, 1]
    with pytest.raises(UserError, match="state each reading"):
        fit_readout(reading_run, "steered")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["packed", "padded"])
def test_a_live_hold_gives_the_trace_that_the_stored_one_gets_from_the_same_cut(tmp_path, tiny_folder, steered, engine):
    items = [replace(tiny.ITEMS[0], prompt=f"{n}. {tiny.ITEMS[0].prompt}", id=f"q{n}", group=f"q{n}") for n in range(8)]
    # Greedy thinking repeats itself, so that drafts are in flight when the hold begins.
    settings = SETTINGS | {"max_thinking": 40, "cut_every": 3, "temperature": 0}
    run = trace_into(tmp_path / "run", tiny_folder, items, doses="natural", layers="all", **settings)
    settled, model = fit_readout(run, "settled").readout, Reasoner.load(tiny_folder, dtype="float32")
    hold = Hold(1, np.eye(model.shape.d_model, dtype=np.float32)[3], 5.0)
    readout = replace(settled, method="steered", options=(), hold=hold, domain=replace(settled.domain, limit=np.inf))
    readout = with_threshold(readout, float(np.quantile([readout.signal(t).scores.max() for t in run.traces], 0.2)))
    stops = {trace: readout.stop(trace) for trace in run.traces}
    assert None in stops.values() and any(stop and stop.cut > 6 for stop in stops.values())
    if engine == "padded":
        model.engine = PaddedEngine(model.model)
    sampling, changed = run.manifest.sampling.model_dump(), 0
    for stored, stop in stops.items():
        live = model.think(stored.item, readout=readout, **settings)
        wanted = Ablator(model).run(stored, hold.arm(stop.cut, 40), **sampling)[0].after if stop else stored
        assert live.token_ids == wanted.token_ids and live.log_odds[-1] == pytest.approx(wanted.log_odds[-1], abs=1e-3)
        assert live.ending != "readout" and (f"reading after {stop.cut} tokens" if stop else "think on") in live.reason
        changed += live.token_ids != stored.token_ids
    assert changed


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_a_steered_trace_is_never_replayed_or_fitted_on(steered, reader_folder, tmp_path, command):
    path, items = str(steered[0].path / "readout-steered.h5"), reader.items(groups=18, controls=4)
    settings = reader.SETTINGS | {"layers": "1"}
    trace_into(tmp_path / "run", reader_folder, items, **settings)
    run = record(trace_into(tmp_path / "run", reader_folder, items, readout=path, **settings), layers="all")
    held = [trace for trace in run.traces if trace.dose == Readout.load(path).dose]
    assert len(held) == len(items) and run.layers == (0, 1) and {trace.layers for trace in held} == {(1,)}
    assert {trace.dose for trace in distinct_thinking(run.traces)} == {"natural"}
    for stage in ("label", "probe", "locate", "readout", "report"):
        command(stage, run.path)
    assert (run.path / "probe.h5").exists() and held[0].id in (run.path / "report.html").read_text()
    assert not fullest(replace(run, traces=held))
    with pytest.raises(UserError, match="was steered"):
        Nnsight(Reasoner.load(reader_folder, dtype="float32")).residuals(held[0])
    said = command(
        "ask",
        "A flipped some, 1?",
        "--options",
        "Yes,No",
        "--model",
        reader_folder,
        "--dtype",
        "float32",
        "--readout",
        path,
    ).out
    assert "Written answer: " in said and "Held the pragmatic reading after" in said
