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

from secondthoughts.activations import Arm, Run
from secondthoughts.activations.storage.locks import Claim
from secondthoughts.experiments import stages
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.ablation.cohort import STANDARD, split_traces
from secondthoughts.experiments.ablation.evaluation import merit
from secondthoughts.experiments.ablation.result import load_ablations
from secondthoughts.experiments.ablation.runner import TrialRunner
from secondthoughts.experiments.ablation.section import evidence
from secondthoughts.experiments.ablation.store import OutcomeStore
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages.readout.rival_traces import rivals
from secondthoughts.experiments.stages.results import is_current, plain
from secondthoughts.experiments.stages.ruler.compute import Readings
from secondthoughts.experiments.stages.ruler.measure import ruler
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.interp import Ablator, Intervention, Reasoner
from secondthoughts.probes.directions import Sample, around_cancellation, probe_direction
from support import ROOT, planted, tiny

SETTINGS = {"temperature": 1, "top_p": 1, "cut_every": 4, "refine": True, "max_thinking": 80, "max_answer": 4}
KEYS = ["trace", "item", "family", "condition", "dose", "seed"]
COLUMNS = ["intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"]


def write_items(path, items):
    path.write_text("".join(json.dumps(as_row(item)) + "\n" for item in items))
    return str(path)


def trace_into(out, model, items, **settings):
    file = write_items(out.with_name("items.jsonl"), items)
    return trace(Study(model=str(model), items=file, out=out, layers="all", dtype="float32", **SETTINGS | settings))


@pytest.fixture(scope="module")
def traced(tmp_path_factory, planted_folder):
    return trace_into(tmp_path_factory.mktemp("ablate") / "run", planted_folder, planted.items(24))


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
    arm, add, count = "zero blocks.0.hook_attn_out window=4,4", OutcomeStore.add, iter(range(1000))
    whole = Run.open(shutil.copytree(run.path, run.path.with_name("whole")))
    wanted = ablate(whole, arm, "fresh", dtype="float32")

    def interrupting(*arguments):
        add(*arguments)
        if next(count) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(OutcomeStore, "add", interrupting)
    with pytest.raises(KeyboardInterrupt):
        ablate(run, arm, "fresh", dtype="float32")
    assert len(OutcomeStore(run).outcomes()) == 21
    ablate(run, arm, "fresh", dtype="float32")
    assert next(count) == len(table(whole)) > 21
    pd.testing.assert_frame_equal(table(run), table(whole), atol=1e-4)
    assert wanted["own"][0]["traces"] == len(split_traces(run).testing)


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
    for control in (found["controls"]["no-op"], found["controls"]["random"]):
        assert [control[name]["value"] for name in ("lead", "restored_lead")] == [0, 0]
    assert "behind the no-op" not in said(found) and "against the" not in said(found)


def test_traces_that_run_to_the_cap_count_alike_for_an_arm_and_its_controls(tmp_path, planted_folder):
    run = trace_into(tmp_path / "run", planted_folder, planted.items(48)[:48], doses="natural", max_thinking=39)
    idle = Intervention("zero", "blocks.0.hook_mlp_out", span="trace", strength=0)
    (found,) = ablate(run, Arm(interventions=[idle], mode="fresh", stream=1, curve=False), dtype="float32")["own"]
    assert found["holds"]["value"] > found["restored"]["value"]
    for control in (found["controls"]["no-op"], found["controls"]["random"]):
        assert control["lead"]["value"] == 0 and control["lead"]["p"] == 1
        assert (control["holds"], control["restored"]) == (found["holds"], found["restored"])


def test_a_control_before_the_window_is_stopped_where_its_arm_is(run):
    silence = Intervention("zero", "blocks.0.hook_mlp_out", window=(2, 2), strength=0)
    (found,) = ablate(run, Arm(interventions=[silence], stop_after=0, curve=False), dtype="float32")["own"]
    assert found["controls"]["elsewhere"]["log_odds_lead"]["value"] == pytest.approx(0, abs=1e-3)


def test_verdicts_of_the_sign_test_are_left_out_until_they_are_judged_again(run, monkeypatch):
    first, second = "zero blocks.0.hook_z heads=0 span=answer", "zero blocks.0.hook_z heads=1 span=answer"
    (judged,), _ = (ablate(run, arm, dtype="float32")["own"] for arm in (first, second))
    stored = json.loads((file := run.path / "stages" / "ablate.json").read_text())
    for test in stored["result"]["own"]:
        del test["arms_tested"]  # as in format 1
    file.write_text(json.dumps(stored))
    assert '"p"' not in json.dumps(report(run)["ablate"])
    page = (run.path / "report.html").read_text()
    assert "are left out" in page and "heads=1" in page and "Supported" not in page
    monkeypatch.setattr(Reasoner, "load", None)
    ablate(run, first)
    again, waiting = load_ablations(run)["own"]
    assert again == judged and waiting["outdated"] and "heads=1" in waiting["arm"]


def test_a_run_made_with_a_readout_is_thought_afresh_to_its_end(run, planted_folder, tmp_path):
    stages.readout(run, most_changed=40)
    readout = str(run.path / "readout-settled.h5")
    stopped = trace_into(tmp_path / "stopped", planted_folder, planted.items(8), doses="natural", readout=readout)
    assert any(trace.ending == "readout" for trace in stopped.traces)
    ablate(stopped, "zero blocks.0.hook_mlp_out span=trace", "fresh", dtype="float32")
    natural = {trace.item.id: trace.thinking_tokens for trace in run.traces if trace.dose == "natural"}
    idle = table(stopped).query("role == 'no-op'")
    assert set(idle.ending) == {"closed"} and list(idle.thinking_tokens) == [natural[item] for item in idle["item"]]


def test_fresh_thinking_is_scored_with_the_suffix_and_options_of_its_stored_trace(traced, planted_folder):
    model, usual = Reasoner.load(planted_folder, dtype="float32"), split_traces(traced).testing[0]
    suffix_ids = model.chat.continuation(" " + model.chat.suffix("natural"))
    stored = replace(usual, suffix_ids=suffix_ids, option_ids=usual.option_ids[::-1])
    sampling = traced.manifest.sampling.model_dump()
    (outcome,) = Ablator(model).run(stored, "none blocks.0.hook_mlp_out span=trace", "fresh", **sampling)
    assert (outcome.after.suffix_ids, outcome.after.option_ids) == (stored.suffix_ids, stored.option_ids)
    assert outcome.log_odds == pytest.approx(-usual.log_odds[-1], abs=0.1)


def test_the_rivals_answers_are_written_on_once_the_runs_limit_is_raised(tmp_path, planted_folder):
    for max_answer, cut_off in ((1, True), (4, False)):
        run = trace_into(tmp_path / "run", planted_folder, planted.items(2), doses="natural", max_answer=max_answer)
        assert {trace.cut_off_at is not None for trace in rivals(run, dtype="float32").traces} == {cut_off}


@pytest.fixture
def just_before_the_lock(monkeypatch):
    """Has another command run to its end at the last moment before the next one asks for a run's lock."""

    def arrange(other_command):
        take = Claim.take

        def overtaken(claim):
            monkeypatch.setattr(Claim, "take", take)
            other_command()
            take(claim)

        monkeypatch.setattr(Claim, "take", overtaken)

    return arrange


def test_ablate_keeps_what_another_command_stored_just_before_it(run, just_before_the_lock):
    just_before_the_lock(lambda: ablate(run, "zero blocks.0.hook_z heads=0 span=answer", traces=2))
    ablate(run, "zero blocks.0.hook_z heads=1 span=answer", traces=2)
    assert len(load_ablations(run)["own"]) == table(run).query("role == 'test'").arm.nunique() == 2


def test_ablate_and_ruler_see_the_traces_that_were_added_just_before_them(
    tmp_path, planted_folder, just_before_the_lock
):
    def grow(count):
        return trace_into(tmp_path / "run", planted_folder, planted.items(count)[:count], doses="natural")

    small = grow(6)
    just_before_the_lock(lambda: ruler(grow(8), continuations=0))
    assert len(ruler(small, traces=1, continuations=1).cued) == len(Readings.load(small).cued) == 8
    just_before_the_lock(lambda: grow(10))
    ablate(small, "zero blocks.0.hook_z heads=0 span=answer", traces=2)
    assert is_current(Run.open(small.path), "ablate")


def test_a_broken_model_does_not_keep_its_answers(run):
    (found,) = ablate(run, "zero blocks.1.hook_resid_post span=20:80", "fresh", traces=1, dtype="float32")["own"]
    (bystanders,) = found["side_effects"]
    assert bystanders["kept"]["value"] <= bystanders["committed"] < 50 and bystanders["idle"]["kept"]["value"] == 100
    assert "a clear loss" in said(found) and "does not locate" in said(found)


def test_an_arm_that_wipes_the_answer_gains_nothing(run):
    (found,) = ablate(run, "zero blocks.1.hook_resid_post span=answer", dtype="float32")["own"]
    idle = found["controls"]["no-op"]
    assert [found["shift"]["value"], idle["log_odds_lead"]["value"]] == pytest.approx([0, 0], abs=1e-3)
    assert (found["broken"], idle["broken"]) == (100, 0)
    assert "broken in 100% of the traces" in said(found) and "Not supported: it mostly breaks" in said(found)
    assert merit([outcome for key, outcome in OutcomeStore(run).outcomes() if key == found["key"]]) == 0


def test_few_traces_that_all_agree_get_no_verdict(run):
    (found,) = ablate(run, "zero blocks.0.hook_z heads=0 span=answer", traces=5, dtype="float32")["own"]
    assert found["restored"]["value"] == 100 and "Undecided" in said(found)


def test_an_arms_fit_does_not_depend_on_its_neighbours(run, monkeypatch):
    monkeypatch.setattr("secondthoughts.experiments.ablation.runner.MOST_REPLAYED", 2)
    arms, how = ["add blocks.0.hook_resid_post direction=difference", "mean blocks.0.hook_mlp_out"], {"traces": 1}
    assert ablate(run, arms[0], **how)["own"][0]["key"] == ablate(run, arms, **how)["own"][0]["key"]


def test_a_run_that_grows_keeps_its_fit_and_tests_on_more(run):
    arm, small = "add blocks.0.hook_resid_post direction=difference", replace(run, traces=run.traces[:28])
    assert set(split_traces(small).fitting) != set(split_traces(run).fitting)
    (first,), (second,) = (ablate(one, arm)["own"] for one in (small, run))
    assert first["key"] == second["key"] and second["traces"] > first["traces"]
    parts = OutcomeStore(run).ledger.cohort
    assert not set(parts["fitting"]) & set(parts["testing"])


def test_one_group_to_test_is_always_left(traced):
    some, control = (
        next(t for t in traced.traces if t.thinking_tokens and t.item.family == f) for f in ("some", "control")
    )
    traces = [replace(t, item=replace(t.item, split=split)) for t, split in ((some, "train"), (control, "test"))]
    assert split_traces(replace(traced, traces=traces)).testing == traces[:1]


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
    cohort = split_traces(Run.open(ROOT / "reference"))
    develop, test = (
        {t.item.group for t in a + b}
        for a, b in ((cohort.fitting, cohort.choosing), (cohort.testing, cohort.bystanders))
    )
    assert not develop & test and len(cohort.testing) >= 40
    assert {trace.item.split for trace in cohort.fitting} == {"train"}
    assert {trace.item.family for trace in cohort.bystanders[:4]} == {"control", "rightly-cancelled"}


def test_the_reference_runs_verdict_follows_from_its_stored_outcomes():
    run = Run.open(ROOT / "reference")
    store, stored = OutcomeStore(run), load_ablations(run)["suite"]["tests"][0]
    cohort = split_traces(run).after(store.ledger.cohort, run).within(STANDARD)
    runner = TrialRunner(store, study=None, checkpoint=None, fitting=cohort.fitting)
    assert (
        plain(evaluation.evaluate(store.ledger.arms[stored["key"]].arm, runner, cohort, stored["arms_tested"]))
        == stored
    )


def test_a_run_without_cancellations_or_residuals_still_gets_a_suite(tiny_folder, command):
    item = tiny.ITEMS[2]
    variants = [replace(item, prompt=f"{n}. {item.prompt}", id=f"q{n}", group=f"q{n}") for n in range(4)]
    items = write_items(Path("items.jsonl"), variants)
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
