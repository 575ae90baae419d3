"""`ablate` on a model with a planted circuit: head 0 of block 0 notices one word, and turns the answer."""

import json
import re
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import Cohort
from secondthoughts.experiments.ablation.store import Store
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.report import report
from secondthoughts.experiments.report.ablation_findings import evidence
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.interp import Reasoner
from secondthoughts.probes.directions import Sample, around_cancellation, probe_direction
from support import planted, tiny

ROOT = Path(__file__).parents[2]
SETTINGS = {"temperature": 1, "top_p": 1, "cut_every": 4, "refine": True, "max_thinking": 80, "max_answer": 4}
KEYS = ["trace", "item", "family", "condition", "dose", "seed"]
COLUMNS = ["intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"]


def write_items(path, items):
    path.write_text("".join(json.dumps(as_row(item)) + "\n" for item in items))
    return str(path)


@pytest.fixture(scope="module")
def traced(tmp_path_factory, planted_folder):
    folder = tmp_path_factory.mktemp("ablate")
    items = write_items(folder / "items.jsonl", planted.items(24))
    return trace(
        Study(model=str(planted_folder), items=items, out=folder / "run", layers="all", dtype="float32", **SETTINGS)
    )


@pytest.fixture
def run(traced, tmp_path):
    return Run.open(shutil.copytree(traced.path, tmp_path / "runs" / "demo"))


@pytest.fixture(scope="module")
def suite(traced, tmp_path_factory):
    run = Run.open(shutil.copytree(traced.path, tmp_path_factory.mktemp("suite") / "run"))
    return run, ablate(run, dtype="float32")["suite"]


def table(run):
    return pd.read_csv(run.path / "ablations.csv")


def said(test):
    return " ".join(evidence(test))


def marker_axis(folder):
    model = Reasoner.load(folder, dtype="float32")
    (marker,) = model.chat.encode(planted.MARKER)
    return (model.model.get_input_embeddings().weight[marker] == 1).float().numpy()


def test_the_suite_finds_the_planted_head_and_silencing_it_removes_the_behaviour(suite):
    _, found = suite
    before, after = np.array(found["attribution"]["heads"])
    assert (after - before)[0, 0] < -15 and np.abs((after - before).ravel()[1:]).max() < 0.01
    (heads,) = [test for test in found["tests"] if test["span"] == "answer"]
    assert heads["arm"] == "zero blocks.0.attn.hook_z span=answer heads=0"
    assert heads["restored"]["value"] == 100 and heads["holds_before"]["value"] == 0
    assert [control["holds"]["value"] for control in heads["controls"].values()] == [0, 0]
    assert all(words in said(heads) for words in ("Supported", "says little about the thinking", "a clear loss"))
    assert "stopped early" in said(heads) and "stopped early" not in said(found["tests"][0])


def test_the_table_has_every_arm_with_its_controls_and_never_mixes_choosing_with_testing(suite):
    run, found = suite
    rows = table(run)
    assert list(rows.columns[:14]) == KEYS + COLUMNS
    assert set(rows.role[rows.control]) >= {"no-op", "resampled", "random"}
    assert set(rows.role[~rows.control]) == {"sweep", "finalist", "test", "side effect"}
    assert rows[(rows.role == "random") & (rows["mode"] == "fresh")].arm.nunique() == 5
    idle = rows[rows.role == "no-op"]
    np.testing.assert_allclose(idle.log_odds, idle.log_odds_before, atol=1e-4)
    chose = set(rows.group[rows.role == "sweep"])
    assert len(chose) == found["chosen_on"] and not chose & set(rows.group[rows.role == "random"])
    tested = rows[rows.arm_key == found["tests"][0]["key"]]
    assert not set(tested.group[tested.role == "test"]) & chose
    assert (tested.role == "test").sum() == found["tested_on"]


def test_the_report_keeps_the_answer_position_apart(suite):
    run, _ = suite
    assert report(run)["ablate"]["suite"]
    page = (run.path / "report.html").read_text()
    places = [
        page.index(words) for words in ("Interventions before", "sentences=cancelling", "<h3>At the answer", "heads=0<")
    ]
    assert places == sorted(places)
    assert all(
        (run.path / "figures" / f"{name}.png").exists() for name in ("ablation_sweep", "ablation_tests", "attribution")
    )


def test_a_stored_suite_needs_no_weights_and_the_quick_one_does_not_replace_it(suite, monkeypatch):
    run, found = suite
    assert ablate(run, quick=True, dtype="float32")["suite"]["tested_on"] < found["tested_on"]
    assert json.loads((run.path / "stages" / "ablate.json").read_text())["result"]["suite"] == found
    monkeypatch.setattr(Reasoner, "load", None)
    assert ablate(run)["suite"] == found


def test_an_interrupted_run_resumes_to_the_same_outcomes(run, monkeypatch):
    arm, add, count = "zero blocks.0.hook_attn_out window=4,4", Store.add, iter(range(1000))
    whole = Run.open(shutil.copytree(run.path, run.path.with_name("whole")))
    wanted = ablate(whole, arm, "fresh", dtype="float32")

    def interrupting(*arguments):
        add(*arguments)
        if next(count) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "add", interrupting)
    with pytest.raises(KeyboardInterrupt):
        ablate(run, arm, "fresh", dtype="float32")
    assert len(Store(run).outcomes()) == 21
    ablate(run, arm, "fresh", dtype="float32")
    assert next(count) == len(table(whole)) > 21
    pd.testing.assert_frame_equal(table(run), table(whole), atol=1e-4)
    assert wanted["own"][0]["traces"] == len(Cohort.of(run).testing)


def test_the_planted_direction_is_supported_and_another_is_not(run, planted_folder, command):
    axis, text = marker_axis(planted_folder), "project blocks.0.hook_resid_pre window=2,2 direction=own.npy"
    np.save("own.npy", axis)
    said_of_it = command("ablate", run.path, "-i", text, "--dtype", "float32").out
    assert re.search(r"100% \[\d+, 100\] end with the pragmatic answer", said_of_it)
    assert re.search("Supported: .*the no-op.*random directions.*the same elsewhere", said_of_it)
    np.save("own.npy", np.roll(axis, 30))  # the same name, so a stale outcome would show
    assert "Not supported" in command("ablate", run.path, "-i", text, "--dtype", "float32").out
    (kept,) = report(run)["ablate"]["own"]
    assert set(table(run).query("role == 'test'").arm_key) == {kept["key"]} and "was given" in said(kept)


def test_an_arm_that_stops_too_soon_or_only_resamples_gets_no_credit(run):
    (found,) = ablate(run, "patch blocks.0.hook_resid_pre window=1,0", "fresh", dtype="float32")["own"]
    assert found["holds"]["value"] > 0 == found["restored"]["value"] == found["controls"]["no-op"]["holds"]["value"]
    assert found["controls"]["resampled"]["holds"]["value"] > 0
    assert "stop too soon" in said(found) and "Not supported" in said(found)


def test_an_arm_that_changes_nothing_is_not_called_harmful(run, monkeypatch):
    monkeypatch.setattr("secondthoughts.experiments.ablation.cohort.FEWEST_CANCELLING", 99)  # so held traces take part
    (found,) = ablate(run, "zero blocks.0.hook_mlp_out strength=0 window=4,4", "fresh", dtype="float32")["own"]
    lead = found["controls"]["no-op"]["lead"]
    assert (
        lead["value"] < 0 < lead["high"] and "behind the no-op" not in said(found) and "against the" not in said(found)
    )


def test_a_broken_model_does_not_keep_its_answers(run):
    (found,) = ablate(run, "zero blocks.1.hook_resid_post span=20:80", "fresh", traces=1, dtype="float32")["own"]
    (bystanders,) = found["side_effects"]
    assert bystanders["kept"]["value"] <= bystanders["committed"] < 50 and bystanders["idle"]["kept"]["value"] == 100
    assert "a clear loss" in said(found) and "does not locate" in said(found)


def test_few_traces_that_all_agree_get_no_verdict(run):
    (found,) = ablate(run, "zero blocks.0.hook_z heads=0 span=answer", traces=5, dtype="float32")["own"]
    assert found["restored"]["value"] == 100 and "Undecided" in said(found)


def test_an_arms_fit_does_not_depend_on_its_neighbours(run, monkeypatch):
    monkeypatch.setattr("secondthoughts.experiments.ablation.laboratory.MOST_REPLAYED", 2)
    arms, how = ["add blocks.0.hook_resid_post direction=difference", "mean blocks.0.hook_mlp_out"], {"traces": 1}
    assert ablate(run, arms[0], **how)["own"][0]["key"] == ablate(run, arms, **how)["own"][0]["key"]


def test_a_run_that_grows_keeps_its_fit_and_tests_on_more(run):
    arm, small = "add blocks.0.hook_resid_post direction=difference", replace(run, traces=run.traces[:28])
    assert set(Cohort.of(small).fitting) != set(Cohort.of(run).fitting)
    (first,), (second,) = (ablate(one, arm)["own"] for one in (small, run))
    assert first["key"] == second["key"] and second["traces"] > first["traces"]
    parts = Store(run).ledger.cohort
    assert not set(parts["fitting"]) & set(parts["testing"])


def test_one_group_to_test_is_always_left(traced):
    some, control = (
        next(t for t in traced.traces if t.thinking_tokens and t.item.family == f) for f in ("some", "control")
    )
    traces = [replace(t, item=replace(t.item, split=split)) for t, split in ((some, "train"), (control, "test"))]
    assert Cohort.of(replace(traced, traces=traces)).testing == traces[:1]


def test_a_push_towards_one_option_is_told_from_one_on_the_reading(suite):
    test = next(test for test in suite[1]["tests"] if test["arm"].startswith("block"))
    assert "not ruled out" in said(test)
    test, yes = test | {"turned": True}, test["sides"]["Yes"]
    idle = yes["controls"]["no-op"]
    against = {
        name: -value if name in ("value", "low", "high") else value for name, value in idle["log_odds_lead"].items()
    }
    turned = yes | {"controls": {"no-op": idle | {"log_odds_lead": against}}}
    assert "acts on the reading" in said(test | {"sides": {"Yes": yes, "No": yes}})
    assert "on both sides is not shown" in said(test | {"sides": {"Yes": yes, "No": turned}})


def test_directions_find_a_planted_reading_and_cancel_a_mere_answer(traced):
    cancelled = [one for one in traced.traces if one.item.pragmatic and planted.change_of(one)]
    flipped = [
        replace(one, item=replace(one.item, options=("No", "Yes"), pragmatic="No", literal="Yes"))
        for one in cancelled[:3]
    ]
    generator, samples = np.random.default_rng(0), []
    for one in cancelled + flipped:
        cuts = np.arange(one.thinking_tokens + 1)
        holds, rows = one.log_odds_at(cuts) > 0, generator.normal(0, 0.1, (len(cuts), 16))
        rows[:, 0] += holds
        rows[:, 1] += holds == (one.item.target == "Yes")
        samples.append(Sample.of(one, rows, cuts))
    before, after = around_cancellation(samples)
    np.testing.assert_allclose(before - after, np.eye(16)[0], atol=0.05)
    assert np.abs(probe_direction(samples)).argmax() == 0


def test_no_group_is_on_both_sides_in_the_reference_run():
    cohort = Cohort.of(Run.open(ROOT / "reference"))
    develop, test = (
        {t.item.group for t in a + b}
        for a, b in ((cohort.fitting, cohort.choosing), (cohort.testing, cohort.bystanders))
    )
    assert not develop & test and len(cohort.testing) >= 40
    assert {trace.item.split for trace in cohort.fitting} == {"train"}
    assert {trace.item.family for trace in cohort.bystanders[:4]} == {"control", "rightly-cancelled"}


def test_a_run_without_cancellations_or_residuals_still_gets_a_suite(tiny_folder, command):
    items = write_items(Path("items.jsonl"), [replace(tiny.ITEMS[2], id=f"q{n}", group=f"q{n}") for n in range(4)])
    flags = [
        "--doses",
        "natural",
        "--layers",
        "none",
        "--max-thinking",
        "24",
        "--max-answer",
        "2",
        "--cut-every",
        "8",
        "--temperature",
        "0.3",
    ]
    command("trace", "--model", tiny_folder, "--items", items, "--out", "run", *flags)
    listed = command("ablate", "run", "--dry-run")
    assert "5 random" in listed.err and "tokens, or about" in listed.err and not Path("run/ablations").exists()
    assert "Too few traces abandon" in command("ablate", "run", "--quick").out
    assert (
        "Try direction=probe"
        in command("ablate", "run", "-i", "add blocks.0.hook_mlp_out direction=difference", status=2).err
    )
    command("report", "run")
    assert set(table(Run.open("run"))["mode"]) == {"fresh", "replay"}


def test_a_study_file_runs_its_interventions(run, planted_folder, command):
    (folder := Path("elsewhere")).mkdir()
    np.save(folder / "own.npy", marker_axis(planted_folder))
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SETTINGS.items())
    (folder / "study.toml").write_text(
        f'model = "{planted_folder}"\nitems = "{write_items(folder.resolve() / "items.jsonl", planted.items(24))}"\n'
        f'out = "{run.path}"\nlayers = "all"\n{settings}mode = "fresh"\n'
        'interventions = ["add blocks.1.hook_resid_post direction=own.npy strength=0.1",\n'
        '{ operation = "mean", site = "blocks.0.hook_z", heads = [0], span = "answer", mode = "replay" }]\n'
    )
    Path("bad.toml").write_text(f'model = "{planted_folder}"\nout = "never"\ninterventions = ["zero blocks.9.hook_z"]')
    assert "no layer 9" in command("run", "bad.toml", status=2).err and not Path("never").exists()
    command("run", folder / "study.toml")
    rows = table(run)
    assert set(zip(rows.intervention[~rows.control], rows["mode"][~rows.control], strict=True)) == {
        ("add", "fresh"),
        ("mean", "replay"),
    }
    assert "span=answer heads=0" in (run.path / "report.html").read_text()
    assert "span=answer heads=0" in command("ablate", run.path, "--study", folder / "study.toml").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "zero blocks.2.hook_mlp_out"], "no layer 2"),
        (["-i", "zero blocks.0.hook_mlp_out span=answer", "--mode", "fresh"], "takes the mode replay"),
        (["-i", "zero blocks.0.hook_mlp_out", "--mode", "anew"], "'replay' or 'fresh'"),
        (["-i", "zero blocks.0.hook_mlp_out span=500:600"], "lies outside"),
        (["-i", "patch blocks.0.hook_mlp_out source=nobody"], "no trace 'nobody'"),
        (["-i", "patch blocks.0.hook_mlp_out span=0:5"], "finds nothing"),
        (["-i", "add blocks.0.hook_resid_post direction=absent.h5"], "no file absent.h5"),
        (["--mode", "fresh"], "are for --intervention"),
        (["-i", "zero blocks.0.hook_mlp_out", "--start", "0"], "takes no start"),
        (["-i", "none blocks.0.hook_mlp_out"], "is a control"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(run, command, monkeypatch, arguments, message):
    monkeypatch.setattr(Reasoner, "load", None)
    assert message in command("ablate", run.path, *arguments, status=2).err
    assert not (run.path / "ablations").exists()


def test_the_manuals_examples_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "ablations.md").read_text()
    how_to, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(how_to.splitlines()) < 20
    Path("examples.py").write_text("\n".join([how_to, *others]))
    runpy.run_path("examples.py")
    assert set(table(run).role) >= {"test", "no-op", "resampled", "random"}
    Path("study.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    assert [arm.mode for arm in Study.read("study.toml").interventions] == ["fresh", "replay"]
