"""`probe --target reading`, with its controls."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages.reading.result import ReadingResult
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.probes import Probe
from support import stating, synthetic
from support.traced import page_of


def fields(number):
    """The last groups have an unseen trigger, and those before them are the rest of the `test` split."""
    word = "might" if number >= 72 else ["some", "or"][number // 4 % 2]
    return {"prompt": f"{word}, {number}?", "trigger": word, "family": word, "split": "test" if number >= 64 else None}


def settings(number):
    """The unseen trigger's reading has the opposite direction. Two pairs in three start on a reading."""
    return {"direction": -stating.READING if number >= 72 else stating.READING, "start": number // 2 % 3 - 1}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    run = stating.run(tmp_path_factory.mktemp("stating"), stating.drawn(80, fields=fields, settings=settings))
    return run, stages.probe_reading(run, full=True)


def test_the_probe_beats_its_controls_and_its_table_gives_its_score(probed):
    run, result = probed
    scores = result.scores["all"]
    assert list(result.scores) == ["all", "test split", "unseen: might"] and scores.traces == 72
    assert scores.opposed.auc["probe"].value > 0.99 and scores.opposed.auc["forced answer"].value == 0
    assert scores.coming.lead.low > 0.2 and scores.kappa["probe"].value > 0.95
    for control in (result.shuffled, scores.stated.auc["text"], scores.stated.auc["last stated reading"]):
        assert abs(control.value - 0.5) < 0.15
    assert scores.stated.auc["answer probe"].value < 0.8
    assert result.scores["unseen: might"].stated.auc["probe"].value < 0.5
    rows = pd.read_csv(run.path / "sentences.csv").query("family != 'might'").dropna(subset="label")
    expected = roc_auc_score(rows["label"] == "pragmatic", rows["reading"])
    assert scores.stated.auc["probe"].value == pytest.approx(expected, abs=1e-3)


def test_the_layers_and_the_angles_are_those_that_were_planted(probed):
    noise, planted = probed[1].sweep
    assert noise.auc.value < 0.65 and noise.between_halves > 60
    assert planted.auc.value > 0.99 and planted.between_halves < 45 and 75 < planted.to_answer < 105
    assert [row.probe.value > 0.99 for row in probed[1].transfer] == [True] * 6


def test_the_unspoken_reading_is_found_where_it_lies_and_in_its_own_direction(probed):
    found = probed[1].unspoken
    assert (found.pragmatic, found.literal, found.unknown) == (26, 28, 26)
    end, text = found.sites["the prompt's end"], found.sites["the prompt's text"]
    assert list(end.auc) == ["other groups", "the frame a", "the frame b"]
    assert min(auc.value for auc in end.auc.values()) > 0.95 and 65 < end.to_stated < 115
    assert text.auc["other groups"].value < 0.75


@pytest.mark.slow
def test_transfer_fails_where_each_word_has_its_own_direction(tmp_path):
    def by_word(number):
        return {"direction": [stating.READING, -stating.READING][number // 4 % 2]}

    result = stages.probe_reading(stating.run(tmp_path, stating.drawn(64, fields=fields, settings=by_word)), full=True)
    assert [row.probe.value < 0.3 for row in result.transfer if row.column == "word"] == [True, True]


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_a_saved_probe_is_applied_and_new_labels_outdate_the_result(probed, command, tmp_path):
    run = Run.open(shutil.copytree(probed[0].path, tmp_path / "run"))
    assert "is the saved one in probe-reading.h5" in command("probe", "run", "--use", "run/probe-reading.h5").out
    probe, rows = Probe.load("run/probe-reading.h5"), pd.read_csv("run/sentences.csv")
    expected = np.concatenate([probe.track(trace)[stating.LENGTH :: stating.LENGTH] for trace in run.traces])
    np.testing.assert_allclose(rows["reading"], expected, atol=0.01)
    command("locate", "run")
    report(run)
    assert "The reading probe puts" in page_of("run") and "tells which reading is stated" in page_of("run")
    rows.assign(label="both").head(1).to_csv("mine.csv")
    command("label", "run", "--from", "mine.csv")
    assert isinstance(ReadingResult.load(run), Skipped) and "reading" not in pd.read_csv("run/sentences.csv")
    assert not (run.path / "turns.csv").exists() and (run.path / "probe-reading.h5").exists()


def test_wrong_requests_are_refused_by_name(probed, command):
    folder, file = probed[0].path, probed[0].path / "probe-reading.h5"
    assert "no target or column" in command("probe", folder, "--target", "doubt", status=2).err
    assert "not for the answer" in command("probe", folder, "--target", "answer", "--use", file, status=2).err
    assert "means nothing for the residuals" in command("probe", folder, "--use", "reading", status=2).err


def test_a_run_that_states_nothing_says_so(tmp_path):
    result = stages.probe_reading(synthetic.run(tmp_path, synthetic.cancelling(12)[0]))
    assert "item groups that state each reading" in result.skipped and not list(tmp_path.glob("probe*"))


def test_a_fit_that_changes_nothing_leaves_the_turns_alone(tmp_path):
    run = synthetic.run(tmp_path, synthetic.cancelling(6)[0])
    stages.locate(run)
    stages.probe_reading(run)
    assert (tmp_path / "cancellations.csv").exists()


@pytest.mark.slow
def test_an_answer_that_always_goes_with_the_reading_does_not_pass_for_it(tmp_path):
    how = {"fields": lambda _: {"pragmatic": "Yes", "literal": "No"}, "settings": lambda _: {"signal": 0}}
    stated = {trace: np.sign(trace.log_odds_at(6 * np.arange(1, 9))).astype(int) for trace in stating.drawn(24, **how)}
    run = stating.run(tmp_path, stated)
    assert "Too few statements go against" in stages.READING.headline(run, stages.probe_reading(run))
