"""The whole job on a model with a planted answer change."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.report import report
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.probes import Probe
from support import planted
from support.traced import page_of

KEYS = ["trace", "item", "family", "condition", "dose", "seed"]
FLAGS = ["--temperature", 1, "--top-p", 1, "--cut-every", 4, "--refine", "--dtype", "float32"]


@pytest.fixture(scope="module")
def item_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("items") / "planted.jsonl"
    path.write_text("".join(json.dumps(as_row(item) | {"note": "kept"}) + "\n" for item in planted.items()))
    return path


@pytest.fixture(scope="module")
def summary(tmp_path_factory, planted_folder, item_file):
    settings = {"temperature": 1, "top_p": 1, "cut_every": 4, "refine": True, "dtype": "float32"}
    run = trace(Study(model=str(planted_folder), items=str(item_file), out=tmp_path_factory.mktemp("run"), **settings))
    for stage in (stages.probe, stages.locate, stages.readout):
        stage(run)
    return report(run)


@pytest.fixture
def run(summary):
    return summary.run


def table(run, name):
    return pd.read_csv(run.path / f"{name}.csv")


def thinking(run, family):
    return [trace for trace in run.traces if trace.dose == "natural" and trace.item.family == family]


def test_the_planted_change_is_found_at_its_token(run):
    found, traces = table(run, "cancellations").set_index("trace"), thinking(run, "some")
    changes = np.array([planted.change_of(trace) for trace in traces], float)
    assert len(set(changes[~np.isnan(changes)])) > 5
    assert np.isnan(changes).any()
    rows = found.loc[[trace.id for trace in traces]]
    np.testing.assert_array_equal(rows["cut"], changes)
    np.testing.assert_array_equal(rows["probe_cut"], changes)
    assert list(rows["kind"]) == ["held" if np.isnan(change) else "held-then-cancelled" for change in changes]
    assert len(found) == len(run.traces)


def test_the_effect_is_the_share_of_traces_that_changed(run):
    effects = table(run, "effects").set_index("family")
    for family, sign in (("some", -1), ("control", 1)):
        changed = np.mean([planted.change_of(trace) is not None for trace in thinking(run, family)])
        assert effects.loc[family, "effect"] == pytest.approx(sign * 100 * changed)
        assert effects.loc[family, "low"] < effects.loc[family, "effect"] < effects.loc[family, "high"]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("answers", ["answer", "forced_answer", "log_odds", "thinking_tokens", "finished"]),
        ("curves", ["cut", "log_odds", "option_mass", "probe"]),
        ("cancellations", ["kind", "cut", "probe_cut"]),
        ("readout", ["method", "answer", "thinking_tokens"]),
    ],
)
def test_tables_have_their_columns_and_the_items_own(run, name, columns):
    rows = table(run, name)
    assert list(rows.columns[: 6 + len(columns)]) == KEYS + columns
    assert set(rows["note"]) == {"kept"}


def test_the_report_is_one_offline_page_with_every_figure(run):
    page, summary = (run.path / "report.html").read_text(), json.loads((run.path / "summary.json").read_text())
    assert not any("skipped" in summary[stage] for stage in ("probe", "locate", "readout"))
    assert not re.search(r"""(src|href)=["'](?!data:|#)|https?://(?!www.w3.org/2000/svg)|url\(""", page)
    figures = {path.stem for path in (run.path / "figures").glob("*.png")}
    assert figures == {path.stem for path in (run.path / "figures").glob("*.pdf")}
    assert page.count("<img") == len(figures) == 13
    assert "drift towards one answer is not ruled out" in page


def test_the_terminal_gets_a_line_for_each_stage_and_the_page_all_of_its_findings(summary):
    page = page_of(summary.run.path)
    _, *lines = summary.headlines()
    usual = [stage for stage in summary.results if stage not in ("switches", "targets")]  # these are for one's own
    assert [line.split()[0].lower() for line in lines if not line.startswith("Caution")] == usual
    for stage in ("effects", "curves", "probe", "locate", "readout"):
        assert all(sentence in page for sentence in summary.findings(stage))


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_the_run_command_does_the_same_job(run, command, planted_folder, item_file):
    said = command("run", "--model", planted_folder, "--items", item_file, "--out", "again", "--batch-size", 7, *FLAGS)
    assert said.err.index("Expect about") < said.err.index("tokens/s")
    assert "again/report.html" in said.out
    assert table(Run.open("again"), "cancellations").equals(table(run, "cancellations"))


def test_saved_probes_and_readouts_apply_to_another_run(run, command, planted_folder, item_file):
    command(
        "trace", "--model", planted_folder, "--items", item_file, "--out", "new", "--limit", 2, "--seeds", 2, *FLAGS
    )
    assert "fitted on 2 of these traces' prompts" in command("probe", "new", "--use", run.path / "probe.h5").out
    assert "answers 2 of 4 traces" in command("readout", "new", "--use", run.path / "readout.h5").out
    new = Run.open("new")
    estimates = np.concatenate([Probe.load(run.path / "probe.h5").track(trace)[trace.cuts] for trace in new.traces])
    curves = table(new, "curves")
    np.testing.assert_allclose(curves["probe"], np.where(curves["family"] == "some", estimates, np.nan), atol=1e-5)
    assert not (new.path / "probe.h5").exists()
    assert "not a probe file" in command("probe", "new", "--use", run.path / "readout.h5", status=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_results_from_before_the_run_grew_are_not_reported(run, command, planted_folder, item_file):
    shutil.copytree(run.path, "grown")
    command(
        "trace", "--model", planted_folder, "--items", item_file, "--out", "grown", "--limit", 1, "--seeds", 2, *FLAGS
    )
    assert command("report", "grown").out.count("The run has grown since") == 3
    assert not (Run.open("grown").path / "cancellations.csv").exists()
    assert "probe" not in table(Run.open("grown"), "curves")
    assert not (Run.open("grown").path / "figures" / "heat_map.png").exists()
