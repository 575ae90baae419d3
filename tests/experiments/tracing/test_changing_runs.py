"""A run whose items, limits or files change never gives a number that only looks current."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from secondthoughts.activations import Item, Run
from secondthoughts.activations.item import with_joined_groups
from secondthoughts.activations.residuals import write_residual_shard
from secondthoughts.activations.storage.selection import Selection, Sources
from secondthoughts.experiments.stages.locate.result import LocateResult
from secondthoughts.experiments.stages.readout.result import ReadoutResult
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.experiments.study.conditions import CONDITIONS
from secondthoughts.experiments.tracing.recording import record
from secondthoughts.probes.splits import assign_folds
from support import ROOT, planted

FORMAT_1 = ROOT / "tests/formats/1/run"
RESULTS, SOME_RESULT = (LocateResult, ReadoutResult), Skipped(skipped="Any result will do.")


def write_items(path, *prompts, options="Yes|No"):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame({"prompt": prompts, "options": options, "correct": options.split("|")[0]}).to_csv(path, index=False)


@pytest.fixture
def trace(command, planted_folder):
    def call(items, *flags, status=0):
        model = ["--model", planted_folder, "--dtype", "float32"]
        return command("trace", *model, "--items", items, *flags, status=status)

    return call


def prompts_in(folder):
    """Of the items in the table of answers."""
    prompts = {item.id: item.prompt for item in Run.open(folder).items}
    return sorted({prompts[id_] for id_ in pd.read_csv(Path(folder, "answers.csv"), dtype=str)["item"]})


@pytest.mark.slow
def test_results_follow_the_edits_of_an_item_file_and_no_trace_is_lost(trace):
    write_items("mine.csv", "Is it ripe?", "Is it wet?", "Is it hto?")
    trace("mine.csv", "--out", "run")
    write_items("mine.csv", "Is it ripe?", "Is it hot?")
    assert "2 stored items are no longer asked for" in trace("mine.csv", "--out", "run").err
    assert prompts_in("run") == ["Is it hot?", "Is it ripe?"]
    assert pd.read_csv("run/effects.csv")["items"].tolist() == [2]
    run = Run.open("run")
    assert len(Run.open("run", only=[item.id for item in run.withdrawn]).traces) == 4
    write_items("mine.csv", "Is it wet?")
    assert "already holds" in trace("mine.csv", "--out", "run").err
    assert prompts_in("run") == ["Is it wet?"]


def test_files_of_one_name_are_not_pooled(trace):
    write_items("fruit/items.csv", "Is it ripe?")
    write_items("weather/items.csv", "Is it wet?")
    for folder, prompt in [("fruit", "Is it ripe?"), ("weather", "Is it wet?"), ("fruit", "Is it ripe?")]:
        said = trace(f"{folder}/items.csv", "--doses", "off").err
        assert [prompts_in(run) for run in Path("runs").iterdir()] == [[prompt]]
    assert "already holds" in said


def test_a_run_still_grows_by_other_files_and_other_parts_of_a_file(trace):
    write_items("one.csv", "A?", "B?")
    write_items("two.csv", "C?")
    for items, *flags in [("one.csv", "--where", "prompt=A?"), ("two.csv",), ("one.csv", "--where", "prompt=B?")]:
        trace(items, "--out", "run", "--doses", "off", *flags)
    assert prompts_in("run") == ["A?", "B?", "C?"]


def test_results_follow_a_study_file_to_other_items(command, planted_folder):
    for name in "AB":
        write_items(f"{name}.csv", f"{name}?")
        Path("study.toml").write_text(f'model = "{planted_folder}"\nitems = "{name}.csv"\nout = "run"\ndoses = ["off"]')
        command("trace", "study.toml")
    assert prompts_in("run") == ["B?"]


def test_a_file_is_the_same_source_from_a_flag_and_from_a_study_file(trace, command, planted_folder):
    write_items("mine.csv", "Is it ripe?", "Is it hto?")
    trace("mine.csv", "--out", "run", "--doses", "off")
    write_items("mine.csv", "Is it ripe?", "Is it hot?")
    Path("study.toml").write_text(f'model = "{planted_folder}"\nitems = "mine.csv"\nout = "run"\ndoses = ["off"]')
    command("trace", "study.toml", "--where", "prompt=Is it hot?")
    assert prompts_in("run") == ["Is it hot?", "Is it ripe?"]


def test_an_inner_run_goes_on_when_the_outer_ones_groups_change(trace, command):
    rows = pd.DataFrame({"id": ["a", "b"], "prompt": "Is it ripe?", "options": "Yes|No", "correct": "No"})
    rows.to_csv("two.csv", index=False)
    trace("two.csv", "--out", "run", "--doses", "natural")
    command("rivals", "run")
    rows[1:].to_csv("two.csv", index=False)
    trace("two.csv", "--out", "run", "--doses", "natural")
    assert "already holds" in command("rivals", "run").err


def test_one_prompt_under_two_ids_stays_in_one_fold(trace):
    rows = [{"id": f"{copy}{n}", "prompt": f"Question {n}?"} for copy in "ab" for n in range(7)]
    pd.DataFrame(rows).assign(options="Yes|No", correct="No").to_csv("twice.csv", index=False)
    trace("twice.csv", "--out", "run", "--doses", "4")
    folds = assign_folds(traces := Run.open("run").traces)
    assert len({(trace.item.prompt, folds[trace.item.group]) for trace in traces}) == 7
    assert "already holds" in trace("twice.csv", "--out", "run", "--doses", "4").err


def test_groups_are_joined_through_any_chain_of_shared_prompts():
    rows = [("One?", "a"), ("Two?", "b"), ("Three?", "c"), ("two? ", "c"), ("One?", "c"), ("Four?", "d")]
    items = [Item(prompt, ["Yes", "No"], id=str(n), group=group) for n, (prompt, group) in enumerate(rows)]
    assert [item.group for item in with_joined_groups(items)] == [*"aaaaa", "d"]


@pytest.mark.slow
def test_cut_off_answers_are_counted_and_a_higher_limit_finishes_them(trace):
    write_items("mine.csv", "Is it ripe?", "Is it wet?")
    flags = ["--out", "run", "--doses", "off,8,natural"]
    assert "6 of 6 written answers were cut off" in trace("mine.csv", *flags, "--max-answer", 1).err
    assert pd.read_csv("run/answers.csv")["cut_off"].all()
    before = Run.open("run")
    for result in RESULTS:
        result.save(before, SOME_RESULT)
    # The new budget is a copy of a natural trace, whose answer has to be finished first.
    assert "finishing 6 answers" in trace("mine.csv", *flags[:3], "4096").err
    trace("mine.csv", "--out", "fresh", "--doses", "off,8,4096,natural")
    answers = pd.read_csv("run/answers.csv")
    pd.testing.assert_frame_equal(answers, pd.read_csv("fresh/answers.csv"), atol=1e-4)
    assert set(answers["coded_by"]) == {"rules"} and not answers["cut_off"].any()
    assert "max_answer" in trace("mine.csv", *flags, "--max-answer", 1, status=2).err


def test_only_results_that_rest_on_written_answers_go_stale_with_them(trace):
    write_items("mine.csv", "Is it ripe?")
    trace("mine.csv", "--out", "run", "--doses", "off", "--max-answer", 1)
    for result in RESULTS:
        result.save(Run.open("run"), SOME_RESULT)
    trace("mine.csv", "--out", "run", "--doses", "off")
    assert [result.is_current(Run.open("run")) for result in RESULTS] == [True, False]


def test_a_stored_run_keeps_its_suffix(trace, command):
    write_items("mine.csv", "Is it ripe?")
    Path("old.toml").write_text(
        'opener = "<think>\\n"\ncloser = "</think>"\nbefore_closer = "\\n"\nafter_closer = "\\n"\n'
        "on.variables.enable_thinking = true\noff.variables.enable_thinking = false"
    )
    trace("mine.csv", "--out", "run", "--doses", "4", "--protocol", "old.toml")
    trace("mine.csv", "--out", "run", "--doses", "4", "--seeds", 2)
    suffixes = [planted.tokenizer().decode(stored.suffix_ids) for stored in Run.open("run").traces]
    assert suffixes == ["\n</think>\nAnswer:"] * 2


def test_an_imported_trace_gets_the_prompt_of_its_condition(trace, command):
    write_items("mine.csv", "Is it ripe?")
    trace("mine.csv", "--out", "run", "--doses", "natural")
    lines = [{"item": Run.open("run").items[0].id, "text": " a00", "condition": name} for name in ("truth", "typed")]
    Path("traces.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command("record", "run", "--traces", "traces.jsonl")
    prompts = {stored.condition: planted.tokenizer().decode(stored.prompt_ids) for stored in Run.open("run").traces}
    assert CONDITIONS["truth"].before in prompts["truth"]
    assert prompts["typed"] == prompts["plain"]


@pytest.mark.parametrize("kind", ["traces", "residuals"])
@pytest.mark.parametrize("version", [1, 2])
def test_verify_misses_a_deleted_shard(trace, command, kind, version):
    if version == 1:
        shutil.copytree(FORMAT_1, "run")
        # A second shard, since a run of that format may have been copied without any of its residuals.
        kept = Run.open("run").traces[0]
        write_residual_shard(Path("run/residuals/other.h5"), {(kept.residual_key, "trace", 0): kept.residuals(1)})
    else:
        write_items("mine.csv", "Is it ripe?")
        trace("mine.csv", "--out", "run", "--doses", "4")
    assert "is whole" in command("verify", "run").out
    min(Path("run", kind).glob("*.h5")).unlink()
    assert re.search(rf"{kind}/\S+ is damaged: it is missing", command("verify", "run", status=2).out)
    command("verify", "run", "--repair")
    assert "is whole" in command("verify", "run").out
    min(Path("run").glob("[rt]*/*.h5")).unlink()
    command("verify", "run", status=2)


def test_a_report_does_not_outlive_the_state_that_it_shows(trace, command):
    def outputs(folder):
        return {path.name for path in Path(folder).glob("*") if path.name in ("report.html", "summary.json")}

    write_items("mine.csv", "Is it ripe?", "Is it wet?")
    trace("mine.csv", "--out", "run", "--doses", "off")
    command("report", "run")
    trace("mine.csv", "--out", "run", "--doses", "off")
    assert len(outputs("run")) == 2
    trace("mine.csv", "--out", "run", "--shard", "0/2")
    assert (len(outputs("run")), len(outputs("run/outdated"))) == (0, 2)
    assert not Path("run/answers.csv").exists()
    Path("run/report.html").write_text("Made before the stage.")
    LocateResult.save(Run.open("run"), SOME_RESULT)
    assert not outputs("run")


def test_any_shard_keeps_the_lens_current(trace):
    write_items("one.csv", "Is it ripe?")
    trace("one.csv", "--out", "run", "--doses", "off")
    write_items("two.csv", "Which?", options="X|Z")
    for shard in ("0/2", "1/2"):
        trace("one.csv,two.csv", "--out", "run", "--doses", "off", "--shard", shard)
    run = Run.open("run")
    firsts = {ids[0] for stored in run.traces for option in stored.option_ids for ids in option}
    assert len(run.traces) == 2 and firsts <= set(run.lens.token_ids)


def test_record_adds_its_layers_to_traces_that_came_after_the_run_was_opened(trace):
    write_items("mine.csv", "Is it ripe?")
    trace("mine.csv", "--out", "run", "--doses", "4", "--layers", "0")
    opened = Run.open("run")
    trace("mine.csv", "--out", "run", "--doses", "4", "--layers", "0", "--seeds", 2)
    assert record(opened, layers="1").layers == (0, 1)


def test_a_repair_brings_no_withdrawn_item_back(trace, command):
    for prompt in ("Is it hto?", "Is it hot?"):
        write_items("mine.csv", prompt)
        trace("mine.csv", "--out", "run", "--doses", "off")
    Path("run/selection.json").unlink()
    command("verify", "run", "--repair")
    assert not Run.open("run").traces
    assert "already holds" in trace("mine.csv", "--out", "run", "--doses", "off").err
    assert prompts_in("run") == ["Is it hot?"]


def test_a_source_stays_while_any_study_lists_it():
    both, only_a, only_b = ({name: {name} for name in names} for names in ("ab", "a", "b"))
    selection = Selection().after(Sources(both, study="one"), "").after(Sources(only_a, study="two"), "ab")
    assert not (selection := selection.after(Sources(only_b, study="one"), "ab")).withdrawn
    assert selection.after(Sources(only_b, study="two"), "ab").withdrawn == ["a"]


@pytest.mark.parametrize("stage", ["probe", "readout"])
def test_a_fit_that_the_run_no_longer_supports_does_not_look_current(trace, command, stage):
    write_items("mine.csv", "Is it ripe?")
    trace("mine.csv", "--out", "run", "--doses", "natural")
    Path(f"run/{stage}.h5").write_text("Fitted before.")
    assert "was fitted" in command(stage, "run").out
    assert [path.parent.name for path in Path("run").rglob(f"{stage}.h5")] == ["outdated"]


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--traces", "absent.jsonl"], 2)])
def test_a_record_that_adds_nothing_leaves_an_old_run_in_its_format(command, planted_folder, flags, status):
    shutil.copytree(FORMAT_1, "run")
    command("record", "run", "--model", planted_folder, *flags, status=status)
    assert Path("run/manifest.json").read_bytes() == (FORMAT_1 / "manifest.json").read_bytes()
