"""The standard suite finds the planted reading, and claims nothing where there is none."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.result import AblationResult
from secondthoughts.experiments.ablation.suite import section
from secondthoughts.experiments.ablation.suite.forks import SuiteSize, split_forks
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages import label
from secondthoughts.experiments.stages.label.courses import stated_in
from secondthoughts.interp import Ablator, Intervention, Reasoner, TransformerLens
from support import ROOT, reader, tiny
from support.ablations import table
from support.traced import page_of, trace_into

KEYS = ["trace", "item", "family", "condition", "dose", "seed"]
COLUMNS = ["intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"]
SIZE = {"rollouts": 2, "traces": 36, "dtype": "float32"}


@pytest.fixture(scope="module")
def suite(reading_run, tmp_path_factory):
    run = Run.open(shutil.copytree(reading_run.path, tmp_path_factory.mktemp("suite") / "run"))
    return run, ablate(run, **SIZE).suite


def test_the_fitted_directions_are_the_planted_axes(reading_run, reader_folder):
    model, traces = Reasoner.load(reader_folder, dtype="float32"), reading_run.traces
    fitter = Ablator(model, traces, stated=stated_in(reading_run, traces)).fitter
    reading, answer = (
        fitter.direction(Intervention("add", "blocks.1.hook_resid_post", direction=name)).vector
        for name in ("reading", "answer")
    )
    length = np.linalg.norm(reading)
    assert np.linalg.norm(reading[[reader.STATED, reader.READING]]) > 0.95 * length and reading[reader.READING] > 0
    assert answer[reader.YES] > 0.95 * length and np.linalg.norm(answer) == pytest.approx(length)
    with pytest.raises(UserError, match="what the sentences"):
        Ablator(model, traces).run(traces[0], "add blocks.1.hook_resid_post direction=reading")


@pytest.mark.slow
def test_what_the_parts_write_sums_to_the_residuals_change(tiny_folder):
    model = Reasoner.load(tiny_folder, dtype="float32")
    trace = model.think(tiny.ITEMS[0], max_thinking=12, layers="all")
    vector = np.random.default_rng(0).normal(size=model.shape.d_model)
    last, first = (TransformerLens(model).writers(trace, vector, layer, [range(3, 9)]) for layer in (2, 0))
    change = (trace.residuals(2) - trace.residuals(0))[4:10].mean(axis=0) @ vector / (vector @ vector)
    assert last.heads[0, 1:].sum() + last.mlps[0, 1:].sum() == pytest.approx(change, rel=1e-3)
    np.testing.assert_allclose(first.heads[0], last.heads[0, :1])


@pytest.mark.slow
def test_the_planted_reading_is_supported_and_the_answers_direction_leaves_it_alone(suite):
    _, found = suite
    assert found.steers_reading and found.causes_answer and found.text_works
    held, resampled = (found.cancellation.arms[name].rates for name in ("clamp", "resampled"))
    assert held.reading.value > max(90, resampled.reading.value)
    ours, theirs = (found.statement.contrasts[f"{name}'s direction"] for name in ("reading", "answer"))
    assert ours.reading.value > 90 and min(side.answer.value for side in ours.sides.values()) > 80
    assert abs(theirs.reading.value) < 15
    assert [change.value for change in found.literal.changes.values()] == [0, 0, 0]


@pytest.mark.slow
def test_the_planted_heads_are_ranked_first_and_patching_confirms_the_carriers(suite):
    _, found = suite
    assert found.writers.confirmations["writing heads"].top == [(0, 0)]
    carrying = found.carriers.confirmations["carrying heads"]
    assert sorted(carrying.top) == [(1, 0), (1, 1)]
    assert carrying.lead.value == pytest.approx(found.sentence_effect.value, abs=0.1) and carrying.lead.low > 0


@pytest.mark.slow
def test_every_arm_has_the_same_forks_and_streams_and_no_group_both_chooses_and_tests(suite):
    run, found = suite
    rows = table(run)
    assert list(rows.columns[:14]) == KEYS + COLUMNS
    tests = rows.query("part == 'statement'")
    forks = {frozenset(zip(arm.trace, arm.start, strict=True)) for _, arm in tests.groupby("role")}
    assert len(forks) == 1 and len(forks.pop()) == found.forks == 36 and set(tests.stream) == {1, 2}
    assert not set(tests.group) & set(rows.query("part == 'sweep'").group)
    steered = tests.query("direction == 'reading' and intervention == 'add'")
    assert set(zip(steered.strength > 0, steered.next_reading, strict=True)) == {
        (True, "pragmatic"),
        (False, "literal"),
    }
    assert not steered.control.any() and tests.query("direction == 'random'").control.all()
    # The inserted sentence would always count for its own reading.
    assert set(tests.query("role == 'text, pragmatic'").next_reading) == {"pragmatic", "literal"}


@pytest.mark.slow
def test_a_stored_suite_needs_no_weights_and_outlasts_other_commands(suite, monkeypatch, tmp_path):
    run, found = Run.open(shutil.copytree(suite[0].path, tmp_path / "run")), suite[1]
    assert ablate(run, quick=True, dtype="float32").suite.forks < found.forks
    ablate(run, "add blocks.0.hook_resid_post direction=reading span=trace", traces=2, dtype="float32")
    assert json.loads((run.path / "stages" / "ablate.json").read_text())["result"]["suite"] == found.as_json()
    assert len(table(run).dropna(subset="part")) == len(table(suite[0]))
    monkeypatch.setattr(Reasoner, "load", None)
    assert ablate(run, **SIZE).suite.as_json() == found.as_json()


@pytest.mark.slow
def test_labels_given_to_the_rollouts_judge_them_again_and_choose_nothing_again(suite, monkeypatch, tmp_path):
    run, found = Run.open(shutil.copytree(suite[0].path, tmp_path / "run")), suite[1]
    label(rollouts := run.inner("rollouts"))
    rows = pd.read_csv(rollouts.path / "sentences.csv")[["trace", "sentence"]].assign(label="literal")
    rows.to_csv(tmp_path / "labels.csv")
    label(rollouts, tmp_path / "labels.csv")
    assert "labels have changed" in AblationResult.load(run).skipped
    monkeypatch.setattr(Reasoner, "load", None)
    again = ablate(run, **SIZE).suite
    assert (again.layer, again.strength) == (found.layer, found.strength)
    assert again.statement.contrasts["reading's direction"].reading.value == 0 and not again.causes_answer
    assert "positive control failed too" in section.headline(again) and "labels.csv" in again.labelled_by[0]


@pytest.mark.slow
def test_the_report_shows_the_suite(suite):
    run, _ = suite
    report(run)
    assert "whichever option is pragmatic" in page_of(run.path) and "add over random directions" in page_of(run.path)
    assert all((run.path / f"figures/steering{end}.png").exists() for end in ("", "_sweep", "_sites"))


@pytest.mark.slow
def test_a_push_towards_one_option_is_not_called_a_cause_of_the_answer(suite):
    _, found = suite
    leads = found.statement.contrasts["reading's direction"]
    lead = leads.sides["No"].answer
    against = leads.sides["No"].but(answer=replace(lead, value=-lead.value, low=-lead.high, high=-lead.low))
    for sides in (leads.sides | {"No": against}, {"Yes": leads.sides["Yes"]}):
        pushed = found.but(statement=found.statement.but(contrasts={"reading's direction": leads.but(sides=sides)}))
        assert pushed.steers_reading and not pushed.causes_answer and "Supported" not in section.headline(pushed)


@pytest.mark.slow
def test_with_nothing_planted_at_most_one_suite_in_twenty_claims_support(tmp_path):
    folder, claims = tiny.save(tmp_path / "model", reader.model(planted=False), reader.tokenizer()), []
    for study in range(20):
        # Other ids give other random streams.
        items = [replace(item, id=f"{item.id}-{study}") for item in reader.items(groups=18, controls=0)]
        run = trace_into(tmp_path / f"run-{study}", folder, items, **reader.SETTINGS)
        found = ablate(run, rollouts=1, traces=24, dtype="float32").suite
        claims.append(found.steers_reading or found.causes_answer or found.holding_keeps_answer)
    assert sum(claims) <= 1


def test_the_dry_run_gives_power_and_cost_and_writes_nothing(reading_run, command, monkeypatch):
    monkeypatch.setattr(Reasoner, "load", None)
    said = command("ablate", reading_run.path, "--dry-run").err
    assert "points to be found 80% of the time" in said and "tokens, or about" in said
    assert not (reading_run.path / "rollouts").exists()
    assert "equal to 128" in command("ablate", reading_run.path, "--horizon", 50, status=2).err
    assert "other weights" in command("ablate", reading_run.path, "--controls", ROOT / "reference", status=2).err
    mixed = "-i", "zero blocks.0.hook_mlp_out", "--rollouts", 2
    assert "for the standard suite" in command("ablate", reading_run.path, *mixed, status=2).err


def test_a_run_that_states_no_reading_is_told_what_the_suite_needs(run, command):
    assert "--intervention tests arms of your own" in command("ablate", run.path, status=2).err


def test_the_reference_run_is_forked_at_labelled_sentences_outside_train():
    run = Run.open(ROOT / "reference/pairs")
    forks = split_forks(run, SuiteSize())
    assert {course.trace.item.split for course in forks.fitting} == {"train"}
    assert (len(forks.statements), len(forks.cancellations)) == (60, 40)
    stated = stated_in(run, run.traces)
    for fork in (*forks.statements, *forks.cancellations):
        number = [sentence.start for sentence in fork.trace.sentences].index(fork.cut)
        before, now = stated[fork.trace.id][:number], stated[fork.trace.id][number]
        assert fork.trace.item.split != "train" and now
        assert now < 0 if fork not in forks.statements else not before.any()
