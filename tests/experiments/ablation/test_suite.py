"""The standard suite finds the planted circuit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation import ablate
from secondthoughts.experiments.report import report
from secondthoughts.interp import Reasoner
from support import tiny
from support.ablations import said, table
from support.traced import write_items

KEYS = ["trace", "item", "family", "condition", "dose", "seed"]
COLUMNS = ["intervention", "site", "span", "mode", "strength", "control", "log_odds", "log_odds_before"]


@pytest.fixture(scope="module")
def suite(traced, tmp_path_factory):
    run = Run.open(shutil.copytree(traced.path, tmp_path_factory.mktemp("suite") / "run"))
    return run, ablate(run, dtype="float32").suite


@pytest.mark.slow
def test_the_suite_finds_the_planted_head_and_silencing_it_removes_the_behaviour(suite):
    _, found = suite
    before, after = found.attribution.heads
    assert (after - before)[0, 0] < -15 and np.abs((after - before).ravel()[1:]).max() < 0.01
    (heads,) = [test for test in found.tests if test.span == "answer"]
    assert heads.arm == "zero blocks.0.attn.hook_z span=answer heads=0"
    assert heads.restored.value == 100 and heads.holds_before.value == 0
    assert [control.holds.value for control in heads.controls.values()] == [0, 0]
    assert all(words in said(heads) for words in ("Supported", "says little about the thinking", "a clear loss"))
    assert "stopped early" in said(heads) and "stopped early" not in said(found.tests[0])


@pytest.mark.slow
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
    assert len(chose) == found.chosen_on and not chose & set(rows.group[rows.role == "random"])
    tested = rows[rows.arm_key == found.tests[0].key]
    assert not set(tested.group[tested.role == "test"]) & chose
    assert (tested.role == "test").sum() == found.tested_on


@pytest.mark.slow
def test_the_report_keeps_the_answer_position_apart(suite):
    run, _ = suite
    assert report(run).results["ablate"].suite
    page = (run.path / "report.html").read_text()
    places = [
        page.index(words) for words in ("Interventions before", "sentences=cancelling", "<h3>At the answer", "heads=0<")
    ]
    assert places == sorted(places)
    assert all(
        (run.path / "figures" / f"{name}.png").exists() for name in ("ablation_sweep", "ablation_tests", "attribution")
    )


@pytest.mark.slow
def test_a_stored_suite_needs_no_weights_and_the_quick_one_does_not_replace_it(suite, monkeypatch):
    run, found = suite
    assert ablate(run, quick=True, dtype="float32").suite.tested_on < found.tested_on
    assert json.loads((run.path / "stages" / "ablate.json").read_text())["result"]["suite"] == found.as_json()
    monkeypatch.setattr(Reasoner, "load", None)
    assert ablate(run).suite.as_json() == found.as_json()


@pytest.mark.slow
def test_a_push_towards_one_option_is_told_from_one_towards_the_pragmatic_answer(suite):
    test = next(test for test in suite[1].tests if test.arm.startswith("block"))
    assert "not ruled out" in said(test)
    yes = test.sides["Yes"]
    idle = yes.controls["no-op"]
    lead = idle.log_odds_lead
    against = replace(lead, value=-lead.value, low=-lead.high, high=-lead.low)
    turned = yes.but(controls={"no-op": idle.but(log_odds_lead=against)})
    assert "acts on the pragmatic answer" in said(test.but(turned=True, sides={"Yes": yes, "No": yes}))
    assert "on both sides is not shown" in said(test.but(turned=True, sides={"Yes": yes, "No": turned}))


@pytest.mark.usefixtures("unrendered_figures")
def test_a_run_without_reversals_or_residuals_still_gets_a_suite(tiny_folder, command):
    item = tiny.ITEMS[2]
    variants = [replace(item, prompt=f"{n}. {item.prompt}", id=f"q{n}", group=f"q{n}") for n in range(4)]
    items = write_items(Path("items.jsonl"), variants)
    flags = ["--doses", "natural", "--layers", "none", "--max-thinking", 24, "--max-answer", 2]
    flags += ["--cut-every", 8, "--temperature", 0.3]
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
