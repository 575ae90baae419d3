"""`label`, from each of its three sources."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.label.compute import labels_of
from secondthoughts.experiments.stages.label.files import read_labels
from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.label.text import CREDIT, TextLabeller, fit_labeller
from secondthoughts.experiments.statistics import Skipped
from support import ROOT, synthetic
from support.mock import listening
from support.providers import openai

PRAGMATIC, LITERAL = (
    "So some implies that not all of them are ripe.",
    "In logic, some means at least one, possibly all.",
)
TURNING, HOLDING = f"Okay, let's see. {PRAGMATIC} Hmm. {LITERAL}", f"{PRAGMATIC}\n=1+1 is a formula."
FIRST, SECOND = "item-0/plain/natural/0", "item-1/plain/natural/0"


def thinking(number, text, answer="No", **fields):
    tokens = re.findall(r"\s?\w+|\s?\S", text)
    made = synthetic.trace(synthetic.item(number, **fields), np.zeros(len(tokens) + 1))
    return replace(made, tokens=tokens, answer=answer)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return synthetic.run(Path("run"), [thinking(0, TURNING), thinking(1, HOLDING)])


def table():
    return pd.read_csv("run/sentences.csv", keep_default_na=False)


def test_by_default_the_text_labeller_labels_every_sentence(run, command):
    assert "2 state the pragmatic reading, 1 the literal one" in command("label", "run").out
    rows = table()
    assert list(rows["label"]) == ["", "pragmatic", "", "literal", "pragmatic", ""]
    assert set(rows["labelled_by"]) == {CREDIT} and rows["text"].iloc[-1] == "'=1+1 is a formula."
    assert "".join(run.traces[0].tokens[rows["start"][3] : rows["end"][3]]).strip() == rows["text"][3] == LITERAL
    (family,) = LabelResult.load(run).families
    assert {course for course, traces in family.courses.items() if traces} == {"both, ending literal", "pragmatic only"}
    assert (family.first_statement, family.answer_follows.value) == (np.median(rows["end"][[1, 4]]), 50)


def test_the_text_labeller_leaves_other_questions_alone(tmp_path):
    other_task = thinking(0, TURNING, pragmatic=None, literal=None, correct="No")
    run = synthetic.run(tmp_path, [other_task, thinking(1, TURNING, trigger="Question")])
    assert isinstance(stages.label(run), Skipped) and not labels_of(run)


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: rows.to_csv(name := "mine.csv", index=False) or name,
        lambda rows: rows.to_csv(name := "mine.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n") or name,
        lambda rows: rows.replace("", None).to_csv(name := "mine.csv", na_rep="NA", index=False) or name,
        lambda rows: rows.rename(columns=str.title).to_excel(name := "mine.xlsx", index=False) or name,
        lambda rows: rows.to_json(name := "mine.jsonl", orient="records", lines=True) or name,
    ],
)
def test_an_edited_table_is_taken_and_the_edit_is_credited_to_the_file(run, save):
    stages.label(run)
    rows = table()
    rows.loc[1, "label"] = "Both"
    stages.label(run, name := save(rows))
    assert list(table()["label"]) == ["", "both", "", "literal", "pragmatic", ""]
    assert list(table()["labelled_by"]) == [CREDIT, f"the file {name}", *[CREDIT] * 4]


def test_copies_of_one_table_add_up_and_may_be_given_again(run):
    stages.label(run)
    for name, row in (("a.csv", 0), ("b.csv", 2)):
        rows = table()
        rows.loc[row, "label"] = "both"
        rows.to_csv(name, index=False)
    for name in ("a.csv", "b.csv", "a.csv"):
        stages.label(run, name)
    assert list(table()["label"][:3]) == ["both", "pragmatic", "both"]
    assert list(table()["labelled_by"][:3]) == ["the file a.csv", CREDIT, "the file b.csv"]


def test_a_table_that_was_edited_in_place_is_not_written_over(run):
    for _ in range(2):
        stages.label(run)
    assert not list(run.path.glob("sentences-*"))
    Path("run/sentences.csv").write_text(
        edited := Path("run/sentences.csv").read_text().replace(",literal,m", ",both,m")
    )
    stages.label(run)
    assert [kept.read_text() for kept in run.path.glob("sentences-edited-*.csv")] == [edited]


def test_given_labels_outlast_growth(run):
    Path("mine.csv").write_text(f"trace,sentence,label,labelled_by\n{FIRST},1,literal,Us\n{FIRST},2,none,\n")
    stages.label(run, "mine.csv")
    grown = synthetic.run(Path("run"), [thinking(2, TURNING)])
    assert not Path("run/sentences.csv").exists() and isinstance(LabelResult.load(grown), Skipped)
    result = stages.label(grown)
    assert list(table()["labelled_by"]) == [CREDIT, "Us", "the file mine.csv", *[CREDIT] * 7]
    assert result.families[0].traces == 3 and result.text_labeller.sentences == 2
    before = table()
    stages.label(grown, "run/sentences.csv")
    assert table().equals(before)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("elsewhere,0,literal,,", "row 3: the run has no trace 'elsewhere'"),
        (f"{SECOND},2,literal,,", "row 3: .* has no sentence '2'. It has 2"),
        (f"{SECOND},-1,literal,,", "row 3: .* has no sentence '-1'"),
        (f"{SECOND},0,literl,,", "row 3: 'literl' is no label .did you mean literal"),
        (f"{SECOND},0,#REF!,,", "row 3: `label` is the spreadsheet error"),
        (f"{SECOND},0,literal,Another sentence.,", "row 3: its `text` is not that of sentence 0"),
        (f"{SECOND},0,literal,,3", "row 3: its `end` is not that of sentence 0"),
        (f"{FIRST},0,both,,", "row 3: it labels the same sentence as row 2"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_row_and_changes_nothing(run, row, message):
    stages.label(run)
    before = table()
    Path("mine.csv").write_text(f"trace,sentence,label,text,end\n{FIRST},0,literal,,\n{row}\n")
    with pytest.raises(UserError, match=f"mine.csv: {message}"):
        stages.label(run, "mine.csv")
    assert table().equals(before) and LabelResult.is_current(run) and not Path("run/labels.json").exists()


def test_what_cannot_be_meant_is_refused(run, command):
    assert "--max-cost is for a rater" in command("label", "run", "--max-cost", 1, status=2).err
    assert (
        "either from a file or by a rater" in command("label", "run", "--from", "a.csv", "--rater", "m", status=2).err
    )
    Path("run/labels.json").write_text(theirs := '{"my": "notes"}')
    Path("mine.csv").write_text(f"trace,sentence,label\n{FIRST},0,literal\n")
    assert "is not ours" in command("label", "run", "--from", "mine.csv", status=2).err
    assert Path("run/labels.json").read_text() == theirs


def test_a_closed_rater_reads_the_users_guide_is_paid_once_and_overrules_no_file(run, command, monkeypatch):
    def reply(request):
        sentence = request.body["messages"][-1]["content"].partition("The sentence to label:")[2]
        return openai("both" if "logic" in sentence else "I cannot tell." if "Hmm" in sentence else "None.")

    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-this-test")
    Path("guide.txt").write_text("My own guide.")
    Path("mine.csv").write_text(f"trace,sentence,label\n{FIRST},1,literal\n")
    stages.label(run, "mine.csv")
    table().to_csv("early.csv", index=False)
    with listening(reply) as api:
        flags = ["--rater", "api:openai/gpt-5.2", "--server", api.address, "--guide", "guide.txt", "--max-cost", 1]
        for _ in range(2):
            command("label", "run", *flags)
    prompts = [request.body["messages"][-1]["content"] for request in api.requests]
    assert len(prompts) == 6 and all(text.startswith("My own guide.") and "Question" not in text for text in prompts)
    rater = "model-labelled by api:openai/gpt-5.2"
    assert list(table()["label"]) == ["", "literal", "", "both", "", ""]
    assert list(table()["labelled_by"]) == [rater, "the file mine.csv", CREDIT, rater, rater, rater]
    before = table()
    stages.label(run, "early.csv")
    with listening(lambda _: openai("I cannot tell.")) as api:
        flags = ["--rater", "api:openai/gpt-5", "--server", api.address, "--max-cost", 1]
        assert "gave no sentence a label" in command("label", "run", *flags, status=2).err
    assert table().equals(before)


@pytest.mark.slow
def test_a_local_rater_labels_every_sentence(run, tiny_folder):
    stages.label(run, rater=str(tiny_folder), dtype="float32")
    assert set(table()["labelled_by"]) == {f"model-labelled by {tiny_folder}"}


@pytest.mark.parametrize(("folder", "twice", "consistency"), [("reference", 40, 0.95), ("reference/pairs", 32, 0.91)])
def test_the_reference_labels_are_consistent_and_the_text_labeller_follows_them(folder, twice, consistency):
    run = Run.open(ROOT / folder)
    first, second = labels_of(run), read_labels(run.path / "second-labels.csv", run)[0]
    assert {label.by for label in first.values()} == {"model-labelled"}

    def kappa(others):
        return cohen_kappa_score(*([labels[place].reading for place in others] for labels in (first, others)))

    assert len({place.trace for place in second}) == twice and round(kappa(second), 2) == consistency
    held_out = [
        trace for trace in run.traces if TextLabeller.packaged().suits(trace.item) and trace.item.split == "test"
    ]
    stored = LabelResult.load(run).text_labeller.kappa.value
    assert kappa(TextLabeller.packaged().label(held_out)) == pytest.approx(stored, abs=2e-3) and stored >= 0.75


@pytest.mark.slow
def test_the_packaged_labeller_is_the_one_that_the_reference_labels_give():
    fitted = fit_labeller(Run.open(ROOT / "reference"), Run.open(ROOT / "reference/pairs"))
    packaged = TextLabeller.packaged()
    assert (fitted.vocabulary, fitted.prompts) == (packaged.vocabulary, packaged.prompts)
    assert np.corrcoef(fitted.weights.ravel(), packaged.weights.ravel())[0, 1] > 0.99
