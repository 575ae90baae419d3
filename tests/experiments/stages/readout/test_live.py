"""A readout stops a thinking model just where it stops the stored trace."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Item, Run, UserError
from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import PaddedEngine
from secondthoughts.probes import Readout, fit_readout
from secondthoughts.probes.splits import distinct_thinking
from support.synthetic import with_threshold
from support.traced import FLAGS, SETTINGS, trace_into


@pytest.fixture(scope="module")
def noisy(tmp_path_factory, tiny_folder):
    """Four options with texts of their own, and scores that wander."""
    items = [
        Item(f"Which of {n}?", [f"{letter}{n}" for letter in "ABCD"], correct=f"A{n}", id=f"q{n}") for n in range(12)
    ]
    settings = {"doses": "natural", "max_thinking": 30, "cut_every": 3, "layers": "all"}
    run = trace_into(tmp_path_factory.mktemp("noisy") / "run", tiny_folder, items, **settings)
    return run, fit_readout(run, "settled").readout


@pytest.mark.slow
@pytest.mark.parametrize("forced", [False, True])
def test_a_live_trace_stops_where_the_offline_sweep_does(noisy, tiny_folder, forced):
    run, readout = noisy
    assert readout.options == ("#1", "#2", "#3", "#4")
    signals = [readout.signal(stored) for stored in run.traces]
    highest = np.sort([signal.scores.max(initial=0) for signal in signals])
    # Of the thresholds that leave some traces alone, the one that stops the others at the most different cuts.
    threshold = max(
        (highest[1:] + highest[:-1]) / 2,
        key=lambda level: len({stop.cut for signal in signals if (stop := signal.stop(level))}),
    )
    readout = replace(with_threshold(readout, float(threshold)), forced=forced)
    model, settings = Reasoner.load(tiny_folder, dtype="float32"), SETTINGS | {"max_thinking": 30}
    live = {
        trace.item: trace for trace in model.trace(run.items, readout=readout, layers="none", batch_size=3, **settings)
    }
    stops = [readout.stop(trace) for trace in run.traces]
    assert None in stops and len({stop.cut for stop in stops if stop}) > 2
    for stored, stop in zip(run.traces, stops, strict=True):
        trace = live[stored.item]
        assert trace.dose == readout.dose and trace.token_ids == stored.token_ids[: stop.cut if stop else None]
        assert (trace.ending, trace.answer) == (("readout", stop.answer) if stop else (stored.ending, stored.answer))
        assert (
            f"after {stop.cut} tokens" if stop else "think on" if readout.covers(stored) else "alone"
        ) in trace.reason


def test_entertained_stops_live_as_offline_on_the_padded_engine_too(run, result, planted_folder):
    readout, model = Readout.load(run.path / "readout.h5"), Reasoner.load(planted_folder, dtype="float32")
    model.engine = PaddedEngine(model.model)
    stored = {trace.item: readout.stop(trace) for trace in run.traces[::8]}
    assert 0 < list(stored.values()).count(None) < len(stored)
    for trace in model.trace(list(stored), readout=readout, **SETTINGS):
        stop = stored[trace.item]
        assert (trace.thinking_tokens, trace.answer) == (stop.cut, stop.answer) if stop else trace.finished


@pytest.mark.slow
def test_a_stopped_trace_gives_its_place_to_the_next(noisy, tiny_folder):
    run, readout = noisy
    model, counts = Reasoner.load(tiny_folder, dtype="float32"), []
    serve = model.engine.run
    model.engine.run = lambda *given: (counts.append(count) or count for count in serve(*given))
    made = list(model.trace(run.items, readout=with_threshold(readout, 0), batch_size=2, max_thinking=500))
    assert {trace.thinking_tokens for trace in made} == {0} and len(counts) <= len(run.items)
    with pytest.raises(UserError, match="no item has those"):
        model.think("Why?", ["Yes", "No"], readout=readout)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_trace_and_ask_take_a_readout(run, result, planted_folder, command):
    path, model = run.path / "readout.h5", ["--model", planted_folder, "--dtype", "float32"]
    arguments = "trace", *model, "--items", run.path.parent / "items.jsonl", "--limit", 6, "--out", "live", *FLAGS
    assert "at most 40%" in command(*arguments, "--readout", path).err
    assert "already holds" in command(*arguments, "--readout", path).err
    command(*arguments)
    answers = pd.read_csv("live/answers.csv").query("dose.str.startswith('entertained')")
    some = answers["family"] != "control"
    assert set(answers["ending"][some]) == {"readout"} and answers["reason"][some].str.contains("wrongly").all()
    assert set(answers["ending"][~some]) == {"closed"} and len(answers) == 6
    assert set(pd.read_csv("live/effects.csv")["baseline"]) == {"off"}
    without_off = replace(Run.open("live"), traces=[trace for trace in Run.open("live").traces if trace.dose != "off"])
    assert {row.baseline for row in effects(without_off).effects} == {"natural"}
    assert len(distinct_thinking(without_off.traces)) == 6
    shutil.copy(path, "live/readout.h5")
    command("run", *arguments[1:], "--readout", "live/readout.h5")
    assert Readout.load("live/readout.h5").dose == Readout.load(path).dose
    assert (
        "The readout's answer: Yes\nStopped after"
        in command("ask", "Question 1?", "--options", "Yes,No", *model, "--readout", path).out
    )
    assert "must have `natural`" in command(*arguments, "--readout", path, "--doses", "off", status=2).err
    assert "means nothing" in command("ask", "Why? Yes or No.", *model, "--readout", "settled", status=2).err
    timed = command("bench-readout", run.path, "--readout", path, "--traces", 4, "--dtype", "float32").out
    assert "4 traces take" in timed and "microseconds a token" in timed
