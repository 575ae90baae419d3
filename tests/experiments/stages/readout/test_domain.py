"""A readout leaves alone a question that is unlike those of its fit."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.readout.section import READOUT
from secondthoughts.interp import Reasoner
from secondthoughts.probes import Probe, Readout, fit_readout
from secondthoughts.probes.readout.live import LiveReadout
from support import ROOT, synthetic
from support.synthetic import eager, of_kind
from support.traced import SETTINGS

FORMAT_1 = ROOT / "tests/formats/1/run"


@pytest.mark.slow
def test_a_readout_stops_new_questions_of_its_kinds_and_no_others(tmp_path):
    run = synthetic.run(tmp_path / "run", [of_kind(number, number % 2) for number in range(120)])
    eager(fit_readout(run, "settled").readout).save(tmp_path / "readout.h5")
    readout = Readout.load(tmp_path / "readout.h5")
    alike, unlike = ([of_kind(n, kind + n % 2) for n in range(200, 400)] for kind in (0, 2))
    assert not any(map(readout.stop, unlike))
    assert 0.8 <= np.mean([bool(readout.stop(new)) for new in alike]) < 1


@pytest.mark.slow
def test_a_live_readout_leaves_an_unlike_question_its_thinking_and_says_so(implicatures, planted_folder):
    readout = eager(fit_readout(implicatures, "settled").readout)
    model = Reasoner.load(planted_folder, dtype="float32")
    alike, unlike = (
        model.think(text, ["Yes", "No"], readout=readout, **SETTINGS) for text in ("Question 99?", "A control, 1?")
    )
    assert alike.ending == "readout"
    assert (
        unlike.token_ids == model.think("A control, 1?", ["Yes", "No"], **SETTINGS).token_ids
        and unlike.ending == "closed"
    )
    assert "left it alone: the question is unlike those that it was calibrated on" in unlike.reason
    assert readout.covers(alike) and not readout.covers(unlike)


@pytest.mark.slow
def test_the_report_counts_what_is_left_alone_and_credits_no_saving_for_it(tmp_path):
    odd = of_kind(60, 5)
    run = synthetic.run(tmp_path / "run", [*(of_kind(number, 0) for number in range(60)), odd])
    assert stages.readout(run, most_changed=99, guarantee=False).readouts["settled"].unfamiliar in range(1, 8)
    rows = pd.read_csv(run.path / "readout.csv").query("method == 'settled'").set_index("item")
    assert not rows["stopped"][odd.item.id] and rows["stopped"].mean() > 0.85
    other = synthetic.run(tmp_path / "other", [of_kind(number, 3) for number in range(100, 106)])
    result = stages.readout(other, use=run.path / "readout-settled.h5")
    assert result.cells["all"].methods["settled"].saving.value == 0
    assert "It leaves alone 6 traces whose activations" in " ".join(READOUT.sentences(other, result))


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
