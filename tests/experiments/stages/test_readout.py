"""Both readouts, offline and live, on the planted model and on a random one."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Item, Run, UserError
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments import stages
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.stages.effects.compute import effects
from secondthoughts.experiments.stages.readout import rivals
from secondthoughts.experiments.stages.readout.section import readouts
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.conditions import INSTRUCTION
from secondthoughts.experiments.tracing import asking, trace
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import PaddedEngine
from secondthoughts.probes import Probe, Promise, Readout, ReadoutFit
from secondthoughts.probes.splits import distinct_thinking
from support import planted, synthetic

SETTINGS = {"temperature": 1, "top_p": 1, "cut_every": 4, "max_thinking": 80, "max_answer": 4}
FLAGS = [part for name, value in SETTINGS.items() for part in (f"--{name.replace('_', '-')}", value)]


def traced(folder, model, items, **settings):
    (folder / "items.jsonl").write_text("".join(json.dumps(as_row(item)) + "\n" for item in items))
    paths = {"model": str(model), "items": str(folder / "items.jsonl"), "out": folder / "run"}
    return trace(Study(**paths, doses="natural", dtype="float32", **SETTINGS | settings))


@pytest.fixture(scope="module")
def run(tmp_path_factory, planted_folder):
    items = [
        replace(item, family="or") if n % 2 and item.pragmatic else item for n, item in enumerate(planted.items(30))
    ]
    return traced(tmp_path_factory.mktemp("readout"), planted_folder, items)


@pytest.fixture(scope="module")
def result(run):
    return stages.readout(run, most_changed=40)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory, tiny_folder):
    """Four options with texts of their own, and scores that wander."""
    items = [
        Item(f"Which of {n}?", [f"{letter}{n}" for letter in "ABCD"], correct=f"A{n}", id=f"q{n}") for n in range(12)
    ]
    run = traced(tmp_path_factory.mktemp("noisy"), tiny_folder, items, max_thinking=30, cut_every=3, layers="all")
    return run, ReadoutFit.of(run, "settled").readout


def rows_of(run, method):
    return pd.read_csv(run.path / "readout.csv").query("method == @method").set_index("item")


def with_threshold(readout, threshold):
    return replace(readout, calibration=readout.calibration.model_copy(update={"threshold": threshold}))


def test_entertained_saves_implicatures_and_leaves_controls_alone(run, result):
    cells, ours, natural = result["cells"], rows_of(run, "entertained"), rows_of(run, "natural")
    some = ours["family"] != "control"
    assert (natural["answer"][some] == "No").sum() > 5 and (ours["answer"][some] == "Yes").all()
    assert ours[~some][["answer", "thinking_tokens"]].equals(natural[~some][["answer", "thinking_tokens"]])
    assert result["held_out"] and cells["all"]["traces"] == 30
    assert cells["implicature"]["methods"]["entertained"]["accuracy"]["value"] == 100
    for row in result["readouts"]["entertained"]["unseen"]:
        assert row["cells"]["implicature"]["traces"] == 15
    said = " ".join(readouts(result))
    # The planted prompt tells all, and the report must say so.
    assert all(
        words in said for words in ("95% confidence at most 40%", "not shown to add anything", "Fitted without or")
    )


def test_settled_stops_after_the_change_and_not_before(run):
    fit = ReadoutFit.of(run, "settled")
    assert not fit.readout.calibration.guaranteed and fit.calibrated.split.groups_needed == 74
    folds, threshold = fit.calibrated.split.folds, fit.calibrated.threshold
    stops = {one: signal.stop(threshold(folds.get(one.item.group))) for one, signal in fit.calibrated.signals.items()}
    assert np.mean([not stop or stop.answer == one.answer for one, stop in stops.items()]) >= 0.9
    assert np.mean([bool(stop) for stop in stops.values()]) > 0.3
    reckless = with_threshold(fit.readout, 0)
    assert np.mean([reckless.stop(one).answer == one.answer for one in run.traces]) < 0.6


def test_calibrating_groups_have_no_say_in_the_map(run):
    promise = Promise(tolerance=40)
    fit = ReadoutFit.of(run, "settled", promise)
    apart = set(fit.calibrated.split.calibrating)
    assert fit.readout.calibration.guaranteed and len(apart) == 30
    spoilt = [replace(one, option_logprobs=one.option_logprobs[:, ::-1]) if one in apart else one for one in run.traces]
    again = ReadoutFit.of(replace(run, traces=spoilt), "settled", promise)
    np.testing.assert_array_equal(again.readout.map.weight, fit.readout.map.weight)


@pytest.mark.parametrize("method", ["entertained", "settled"])
def test_neither_labels_nor_later_tokens_change_a_decision(run, result, method):
    readout, generator = Readout.load(run.path / f"readout-{method}.h5"), np.random.default_rng(0)
    for one in run.traces[::7]:
        signal, cut = readout.signal(one), 16
        arrays = {("trace", layer): one.residuals(layer).copy() for layer in readout.layers}
        for rows in arrays.values():
            rows[cut + 1 :] = generator.normal(size=rows[cut + 1 :].shape)
        item = replace(one.item, pragmatic="No", literal="Yes", correct=None, family="other")
        other = readout.signal(replace(one, item=item, source=HeldResiduals(arrays), answer="No"))
        early = signal.cuts <= cut
        np.testing.assert_array_equal(other.scores[early], signal.scores[early])
        assert list(other.answers[:-1][early]) == list(signal.answers[:-1][early])
        assert not np.array_equal(other.scores, signal.scores)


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
    live = {one.item: one for one in model.trace(run.items, readout=readout, layers="none", batch_size=3, **settings)}
    stops = [readout.stop(one) for one in run.traces]
    assert None in stops and len({stop.cut for stop in stops if stop}) > 2
    for stored, stop in zip(run.traces, stops, strict=True):
        one = live[stored.item]
        assert one.dose == readout.dose and one.token_ids == stored.token_ids[: stop.cut if stop else None]
        assert (one.ending, one.answer) == (("readout", stop.answer) if stop else (stored.ending, stored.answer))
        assert (f"after {stop.cut} tokens" if stop else "think on" if readout.covers(stored) else "alone") in one.reason


def test_entertained_stops_live_as_offline_on_the_padded_engine_too(run, result, planted_folder):
    readout, model = Readout.load(run.path / "readout.h5"), Reasoner.load(planted_folder, dtype="float32")
    model.engine = PaddedEngine(model.model)
    stored = {one.item: readout.stop(one) for one in run.traces[::8]}
    assert 0 < list(stored.values()).count(None) < len(stored)
    for one in model.trace(list(stored), readout=readout, **SETTINGS):
        stop = stored[one.item]
        assert (one.thinking_tokens, one.answer) == (stop.cut, stop.answer) if stop else one.finished


def test_what_a_live_trace_is_not_like_is_kept_out(run):
    edited = [replace(one, condition="edited") for one in run.traces[:9]]
    fit = ReadoutFit.of(replace(run, traces=[*run.traces, *edited]), "settled", forced=True)
    assert not set(edited) & {*fit.calibrated.split.calibrating, *fit.calibrated.signals}
    one = run.traces[0]
    with pytest.raises(UserError, match="--cut-every 4"):
        fit.readout.stop(replace(one, cuts=one.cuts[[0, -1]], option_logprobs=one.option_logprobs[[0, -1]]))


def test_a_packaged_readout_bears_a_new_commit_of_its_model_with_a_warning(caplog):
    newer = Readout.packaged("settled").origin.model.model_copy(update={"commit": "new"})
    assert Readout.for_model("settled", newer, 2048).origin.model == newer and "this is another" in caplog.text
    with pytest.raises(UserError, match="means nothing"):
        Readout.for_model("settled", newer.model_copy(update={"name": "other"}), 2048)


def test_so_does_the_packaged_probe_and_another_model_gets_none(caplog):
    newer = Probe.packaged().origin.model.model_copy(update={"commit": "new"})
    assert asking._choose(None, SimpleNamespace(name=newer.name, info=newer)).origin.model == newer
    assert "this is another" in caplog.text
    assert asking._choose(None, SimpleNamespace(name="other", info=newer)) is None


def test_a_stopped_trace_gives_its_place_to_the_next(noisy, tiny_folder):
    run, readout = noisy
    model, counts = Reasoner.load(tiny_folder, dtype="float32"), []
    serve = model.engine.run
    model.engine.run = lambda *given: (counts.append(count) or count for count in serve(*given))
    made = list(model.trace(run.items, readout=with_threshold(readout, 0), batch_size=2, max_thinking=500))
    assert {one.thinking_tokens for one in made} == {0} and len(counts) <= len(run.items)
    with pytest.raises(UserError, match="no item has those"):
        model.think("Why?", readout=readout)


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
    without_off = replace(Run.open("live"), traces=[one for one in Run.open("live").traces if one.dose != "off"])
    assert {row["baseline"] for row in effects(without_off)} == {"natural"}
    assert len(distinct_thinking(without_off.traces)) == 6
    shutil.copy(path, "live/readout.h5")
    command("run", *arguments[1:], "--readout", "live/readout.h5")
    assert Readout.load("live/readout.h5").dose == Readout.load(path).dose
    assert "The readout's answer: Yes\nStopped after" in command("ask", "Question 1?", *model, "--readout", path).out
    assert "must have `natural`" in command(*arguments, "--readout", path, "--doses", "off", status=2).err
    assert "means nothing" in command("ask", "Why?", *model, "--readout", "settled", status=2).err
    timed = command("bench-readout", run.path, "--readout", path, "--traces", 4, "--dtype", "float32").out
    assert "4 traces take" in timed and "microseconds a token" in timed


def test_the_rivals_are_compared_on_the_traces_that_they_have(run, command):
    shutil.copytree(run.path, "run")
    command("rivals", "run", "--limit", 6, "--dtype", "float32")
    assert "already holds" in command("rivals", "run", "--limit", 6).err
    told = [one for one in Run.open("run/rivals").traces if one.condition == "instructed"]
    assert len(told) == 6 and all(len(one.prompt_ids) > len(INSTRUCTION) for one in told)
    out = command("readout", "run", "--most-lost", 1, "--forced").out
    assert "Not guaranteed" in out and "takes 374 item groups" in out and "by a forced suffix" in out
    again = Run.open("run")
    assert (len(rows_of(again, "instruction")), len(rows_of(again, "no-thinking"))) == (6, 60)
    stopped = rows_of(again, "entertained").query("stopped")
    assert len(stopped) and (stopped["tokens_spent"] - stopped["thinking_tokens"] == len(told[0].suffix_ids)).all()
    command("report", "run")
    assert "one promise" in command("readout", "run", "--most-lost", 1, "--most-changed", 1, status=2).err
    assert "greater than or equal" in command("readout", "run", "--most-lost", 0, status=2).err


def test_the_simple_rules_stop_where_they_say(run):
    one = next(one for one in run.traces if one.item.pragmatic and (planted.change_of(one) or 0) % 4 == 2)
    change, suffix = planted.change_of(one), len(one.suffix_ids)
    before, after = change - 2, change + 2
    word = rivals.keyword(one, 4)
    assert (word.stop(0).cut, word.stop(0).answer, word.tokens[0]) == (change, "Yes", change + suffix)
    assert [rivals.budget(one, 4).stop(cut).answer for cut in (before, after)] == ["Yes", "No"]
    steady = rivals.stability(one, 4)
    assert list(steady.scores[before // 4 : after // 4 + 2]) == [before // 4, 0, 1]
    assert steady.tokens[2] == 8 + 3 * suffix and steady.tokens[-1] == one.thinking_tokens + len(steady.cuts) * suffix
    np.testing.assert_allclose(rivals.confidence(one, 4).scores, np.abs(one.log_odds[one.cuts % 4 == 0]), atol=1e-5)


def with_splits(run, splits):
    """The same traces, whose items take these splits in turn."""
    items = {item: replace(item, split=splits[place % len(splits)]) for place, item in enumerate(run.items)}
    return replace(run, items=list(items.values()), traces=[replace(t, item=items[t.item]) for t in run.traces])


@pytest.mark.parametrize(("tolerance", "guaranteed"), [(40, True), (5, False)])
def test_the_test_split_neither_fits_nor_calibrates_a_readout(run, tolerance, guaranteed):
    whole = with_splits(run, ["train", "train", "test"])
    trained = replace(whole, traces=[trace for trace in whole.traces if trace.item.split == "train"])
    beside, alone = (ReadoutFit.of(part, "settled", Promise(tolerance=tolerance)) for part in (whole, trained))
    np.testing.assert_array_equal(beside.readout.map.weight, alone.readout.map.weight)
    assert beside.readout.calibration == alone.readout.calibration and beside.readout.origin == alone.readout.origin
    assert beside.readout.calibration.guaranteed == guaranteed
    assert sum(trace.item.split == "test" for trace in beside.calibrated.endings()) == 20


def test_the_stages_score_the_test_split_and_fit_nothing_on_it_alone(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    mixed = with_splits(Run.open(tmp_path / "run"), ["train", "train", "test"])
    assert stages.readout(mixed, most_changed=40)["cells"]["all"]["traces"] == 20 + 20
    probed = stages.probe(mixed)
    assert probed["held_out"]["traces"] == 10 and probed["learning_curve"][-1]["groups"] == 20
    only_test = with_splits(mixed, ["test"])
    assert all("outside the `test` split" in stage(only_test)["skipped"] for stage in (stages.probe, stages.readout))
    assert "best_baseline" in stages.probe(only_test, use=mixed.path / "outdated" / "probe.h5")


def test_a_budget_answers_after_just_the_tokens_that_it_is_named_for(tmp_path):
    traces = [synthetic.trace(synthetic.item(n), synthetic.step(130, 96 if n == 0 else 150)) for n in range(12)]
    sparse = []
    for dense in traces:
        kept = (dense.cuts % 48 == 0) | (dense.cuts == dense.thinking_tokens)
        sparse.append(replace(dense, cuts=dense.cuts[kept], option_logprobs=dense.option_logprobs[kept]))
    recording = synthetic.MANIFEST.recording.model_copy(update={"cut_every": 48})
    stored = synthetic.run(tmp_path, sparse, synthetic.MANIFEST.model_copy(update={"recording": recording}))
    stages.readout(stored)
    budgets = pd.read_csv(tmp_path / "readout.csv").query("method.str.startswith('budget')").set_index("item")
    assert set(budgets["method"]) == {"budget-96"} and set(budgets["thinking_tokens"]) == {96}
    assert set(budgets["answer"]) == {"Yes"} and list(budgets.index[~budgets["stopped"]]) == ["item-0"]
