"""Readouts and `ask` leave alone a question that is unlike those of the fit."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.stages.readout.section import readouts
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.interp import Reasoner
from secondthoughts.probes import Probe, ProbeFit, Readout, ReadoutFit
from secondthoughts.probes.readout.live import LiveReadout
from support import ROOT, planted, synthetic

SETTINGS = {"temperature": 1, "top_p": 1, "cut_every": 4, "max_thinking": 80, "max_answer": 4}
FORMAT_1 = ROOT / "tests/formats/1/run"


def eager(readout):
    """It stops whatever it may stop, at once."""
    return replace(readout, calibration=readout.calibration.model_copy(update={"threshold": 0}))


def of_kind(number, kind, **fields):
    """A trace whose first state lies in the cluster of its kind of question."""
    made = synthetic.trace(synthetic.item(number, **fields), synthetic.step(8 + number % 12, length=24))
    made.source.arrays["trace", 1][0, kind] += 4
    return made


@pytest.fixture(scope="module")
def implicatures(tmp_path_factory, planted_folder):
    """The planted model's run on implicatures alone. Its state before thinking shows whether a prompt is a control."""
    folder = tmp_path_factory.mktemp("implicatures")
    (folder / "items.jsonl").write_text("".join(json.dumps(as_row(item)) + "\n" for item in planted.items(12)[:12]))
    paths = {"model": str(planted_folder), "items": str(folder / "items.jsonl"), "out": folder / "run"}
    return trace(Study(**paths, doses="natural", dtype="float32", **SETTINGS))


def test_a_readout_stops_new_questions_of_its_kinds_and_no_others(tmp_path):
    run = synthetic.run(tmp_path / "run", [of_kind(number, number % 2) for number in range(120)])
    eager(ReadoutFit.of(run, "settled").readout).save(tmp_path / "readout.h5")
    readout = Readout.load(tmp_path / "readout.h5")
    alike, unlike = ([of_kind(n, kind + n % 2) for n in range(200, 400)] for kind in (0, 2))
    assert not any(map(readout.stop, unlike))
    assert 0.8 <= np.mean([bool(readout.stop(new)) for new in alike]) < 1


def test_a_live_readout_leaves_an_unlike_question_its_thinking_and_says_so(implicatures, planted_folder):
    readout = eager(ReadoutFit.of(implicatures, "settled").readout)
    model = Reasoner.load(planted_folder, dtype="float32")
    alike, unlike = (model.think(text, readout=readout, **SETTINGS) for text in ("Question 99?", "A control, 1?"))
    assert alike.ending == "readout"
    assert unlike.token_ids == model.think("A control, 1?", **SETTINGS).token_ids and unlike.ending == "closed"
    assert "left it alone: the question is unlike those that it was calibrated on" in unlike.reason
    assert readout.covers(alike) and not readout.covers(unlike)


def test_the_report_counts_what_is_left_alone_and_credits_no_saving_for_it(tmp_path):
    odd = of_kind(60, 5)
    run = synthetic.run(tmp_path / "run", [*(of_kind(number, 0) for number in range(60)), odd])
    assert stages.readout(run, most_changed=99, guarantee=False)["readouts"]["settled"]["unfamiliar"] in range(1, 8)
    rows = pd.read_csv(run.path / "readout.csv").query("method == 'settled'").set_index("item")
    assert not rows["stopped"][odd.item.id] and rows["stopped"].mean() > 0.85
    other = synthetic.run(tmp_path / "other", [of_kind(number, 3) for number in range(100, 106)])
    result = stages.readout(other, use=run.path / "readout-settled.h5")
    assert result["cells"]["all"]["methods"]["settled"]["saving"]["value"] == 0
    assert "It leaves alone 6 traces whose activations" in " ".join(readouts(result))


def test_files_of_format_1_act_only_on_the_prompts_that_they_were_fitted_on(tmp_path):
    stored = next(stored for stored in Run.open(FORMAT_1).traces if stored.item.pragmatic and stored.thinking_tokens)
    new = replace(stored, item=replace(stored.item, prompt="Is the Nile long?", trigger=None))
    readout, probe = eager(Readout.load(FORMAT_1 / "readout-settled.h5")), Probe.load(FORMAT_1 / "probe.h5")
    assert readout.stop(stored) and not readout.stop(new)
    assert probe.covers(stored) and not probe.covers(new)
    live = LiveReadout(readout, new.item, readout.layers)
    live.see(np.stack([new.residuals(layer)[0] for layer in readout.layers]))
    assert not live.stop and "format 1" in live.reason(None)
    stages.readout(Run.open(shutil.copytree(FORMAT_1, tmp_path / "run")))
    assert eager(Readout.load(tmp_path / "run/readout-settled.h5")).stop(new)


def test_a_probe_covers_a_question_only_with_the_reading_on_its_own_side(tmp_path):
    flipped = {"pragmatic": "No", "literal": "Yes"}
    traces = [of_kind(number, 1, **flipped) if number % 2 else of_kind(number, 0) for number in range(160)]
    ProbeFit.of(synthetic.run(tmp_path / "run", traces)).probe.save(tmp_path / "probe.h5")
    probe = Probe.load(tmp_path / "probe.h5")

    def covered(kind, **labels):
        return np.mean([probe.covers(of_kind(number, kind, **labels)) for number in range(200, 240)])

    assert covered(0) > 0.75 and covered(1, **flipped) > 0.75
    assert covered(1) == covered(0, **flipped) == covered(2) == covered(0, pragmatic=None, literal=None) == 0


def test_a_probe_with_too_few_groups_on_each_side_covers_neither(tmp_path):
    sides = {"pragmatic": "Yes", "literal": "No"}, {"pragmatic": "No", "literal": "Yes"}
    traces = [of_kind(2 * number, number % 2, **sides[number % 2]) for number in range(8)]
    assert not any(map(ProbeFit.of(synthetic.run(tmp_path, traces)).probe.covers, traces))


def test_a_probe_for_the_correct_answer_among_many_covers_no_question_without_one(tmp_path):
    def lettered(number, correct):
        options = [f"A{number}", f"B{number}"]
        return of_kind(number, 0, options=options, pragmatic=None, literal=None, correct=correct and options[1])

    probe = ProbeFit.of(synthetic.run(tmp_path, [lettered(number, True) for number in range(40)])).probe
    assert probe.covers(lettered(1, True)) and not probe.covers(lettered(1, None))


@pytest.mark.parametrize(
    ("question", "flags", "why"),
    [
        ("Question 99?", ["--pragmatic", "Yes"], None),
        ("Question 99?", ["--pragmatic", "Yes", "--options", "No,Yes"], None),
        ("Question 99?", ["--options", "No,Yes"], "--pragmatic names it"),
        ("Question 99?", ["--pragmatic", "No"], "not fitted on enough questions whose pragmatic answer is No"),
        ("A control, 1?", ["--pragmatic", "Yes"], "unlike those that it was calibrated on"),
    ],
)
def test_ask_never_colours_against_the_forced_answer(
    implicatures, planted_folder, command, monkeypatch, question, flags, why
):
    ProbeFit.of(implicatures).probe.save("probe.h5")
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "COLUMNS": "300"}.items():
        monkeypatch.setenv(name, value)
    settings = "--model", planted_folder, "--probe", "probe.h5", "--temperature", 0, "--dtype", "float32"
    out = command("ask", question, *flags, *settings).out
    first = float(re.search(r"Log-odds: (\S+) before", out)[1])
    painted = re.findall(r"48;2;(\d+);\d+;(\d+)m a\d\d\x1b", out)
    assert {int(blue) > int(red) for red, blue in painted} == {first > 0}
    assert (why in out and "Probe:" not in out) if why else "Probe:" in out
