"""Resuming, growing, refusing: the command line on a tiny random model."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from secondthoughts.activations import Run, RunWriter
from secondthoughts.interp import Reasoner
from secondthoughts.interp.models.hardware import Hardware
from support import oracle, tiny
from support.tiers import first_is_quick

SMALL = ["--items", "demo", "--limit", 4, "--max-thinking", 24, "--max-answer", 3, "--dtype", "float32"]


@pytest.fixture
def trace(command, tiny_folder):
    def call(*arguments, name="trace", **keywords):
        return command(name, "--model", tiny_folder, "--out", "run", *SMALL, *arguments, **keywords)

    return call


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(Reasoner, "load", lambda *_, **__: pytest.fail("the weights were loaded"))


@pytest.mark.parametrize("architecture", first_is_quick(["llama", "gpt_oss", "qwen3_5_text"]))
def test_ctrl_c_keeps_finished_traces_and_resuming_changes_nothing(trace, monkeypatch, architecture):
    """Full attention and sliding windows take the packed engine, and a hybrid takes the padded one."""
    flags = ["--model", tiny.save(Path("model"), tiny.model(architecture)), "--limit", 3]
    trace(*flags, "--out", "whole")
    add, added = RunWriter.add, []

    def interrupt_at_the_third(writer, stored):
        add(writer, stored)
        added.append(stored.id)
        if len(added) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunWriter, "add", interrupt_at_the_third)
    assert "the same command resumes" in trace(*flags, "--batch-size", 2, status=130).err
    assert {stored.id for stored in Run.open("run").traces} == set(added)
    assert "Adding 3 traces to the 3" in trace(*flags, "--batch-size", 1).err
    oracle.assert_same_runs("run", "whole")


@pytest.mark.slow
def test_a_run_grows_by_items_seeds_and_doses(trace):
    everything = ["--doses", "off,empty,5,11,natural", "--seeds", 2]
    trace(*everything, "--out", "whole")
    trace("--limit", 2, "--doses", "11")
    trace("--doses", "natural")
    trace(*everything)
    ours, theirs = ({stored.id: stored for stored in Run.open(folder).traces} for folder in ("run", "whole"))
    assert ours.keys() == theirs.keys()
    for id_, stored in ours.items():
        assert (stored.token_ids, stored.answer_ids) == (theirs[id_].token_ids, theirs[id_].answer_ids)
        np.testing.assert_allclose(stored.log_odds, theirs[id_].log_odds, atol=1e-4)
        np.testing.assert_allclose(stored.residuals(1), theirs[id_].residuals(1), rtol=2**-7, atol=1e-4)


@pytest.mark.slow
def test_a_finished_run_loads_no_model(trace, request):
    trace()
    request.getfixturevalue("no_loading")
    assert "already holds" in trace().err


@pytest.mark.slow
def test_another_model_template_or_sampling_is_refused(trace, tiny_folder, request):
    trace()
    request.getfixturevalue("no_loading")
    other = tiny.save(Path("other"), tiny.model("qwen2"))
    edited = shutil.copytree(tiny_folder, "edited")
    tiny.tokenizer("Hello. " + tiny.TEMPLATE).save_pretrained(edited)
    assert "the model is" in trace("--model", other, status=2).err
    assert "template.natural" in trace("--model", edited, status=2).err
    assert "sampling.temperature is 0.6 in the run and 1.0 now" in trace("--temperature", 1, status=2).err


@pytest.mark.slow
def test_export_holds_what_the_model_read(trace, command):
    trace("--doses", "off,9,natural")
    lines, model = [json.loads(line) for line in command("export", "run").out.splitlines()], tiny.model()
    assert [line["trace"] for line in lines] == [stored.id for stored in Run.open("run").traces]
    for line, stored in zip(lines, Run.open("run").traces, strict=True):
        expected = np.stack([oracle.option_logprobs(model, SimpleNamespace(**line), cut) for cut in line["cuts"]])
        np.testing.assert_allclose(line["log_odds"], stored.item.log_odds(expected), atol=1e-4)


@pytest.mark.slow
def test_record_rebuilds_residuals_and_adds_layers_and_cuts(trace, command):
    trace("--layers", 1)
    shutil.copytree("run", "bare", ignore=shutil.ignore_patterns("residuals", "lens.h5"))
    assert Run.open("bare").layers == ()
    command("record", "bare", "--dtype", "float32")
    np.testing.assert_array_equal(Run.open("bare").lens.weight, Run.open("run").lens.weight)
    oracle.assert_same_runs("bare", "run")
    command("record", "bare", "--layers", "0,2", "--cut-every", 8, "--dtype", "float32")
    grown = Run.open("bare")
    assert grown.layers == (0, 1, 2)
    assert all(set(range(0, stored.thinking_tokens, 8)) <= set(stored.cuts) for stored in grown.traces)
    assert "already has" in command("record", "bare", "--layers", "all").err
    trace("--layers", 1, "--out", "bare", "--limit", 5)
    assert (Run.open("bare").layers, Run.open("bare").manifest.recording.cut_every) == ((0, 1, 2), 8)
    assert "`secondthoughts record` adds" in trace("--layers", "all", status=2).err


@pytest.mark.parametrize(
    "flags", first_is_quick([["--doses", "off"], [], ["--limit", 1, "--layers", "none", "--max-answer", 0]])
)
@pytest.mark.usefixtures("unrendered_figures")
def test_stages_with_too_little_say_so_and_the_run_goes_on(trace, flags):
    out = trace(*flags, name="run").out
    page = Path("run/report.html").read_text()
    for said in ("No probe was fitted.", "No readout was fitted."):
        assert said in out
        assert said in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "./no/such/model"], "There is no model"),
        (["--model", "."], "no config.json"),
        (["--items", "none.csv"], "no item file or set"),
        (["--layers", "3"], "no layer 3"),
        (["--layers", "middle"], "Layers are numbers"),
        (["--doses", "some"], "no dose 'some'"),
        (["--dtype", "int3"], "no data type"),
        (["--device", "abacus"], "cannot be used here"),
        (["--seeds", 0], "seeds"),
        (["--out", f"{__file__}/run"], "not a folder that you may write to"),
        (["--where", "family=sum"], "That column holds some, control"),
        (["--conditions", "load"], "no room to think"),
        (["no-study.toml"], "no study file"),
    ],
)
def test_mistakes_get_one_message_before_any_work(trace, no_loading, flags, message):
    said = trace(*flags, status=2)
    assert message in said.err
    assert len(said.err.splitlines()) == 1
    assert not Path("run").exists()


@pytest.mark.parametrize(("free", "message"), [(1000, "for its weights"), (10**6, "beside the weights")])
def test_too_little_memory_is_refused(trace, no_loading, monkeypatch, free, message):
    monkeypatch.setattr(Hardware, "free_memory", lambda _: free)
    assert message in trace(status=2).err


@pytest.mark.slow
def test_a_second_writer_is_refused_before_it_loads(trace, request):
    trace()
    request.getfixturevalue("no_loading")
    with RunWriter("run", Run.open("run").manifest, []):
        assert "Another process" in trace("--seeds", 2, status=2).err
        assert "8 to make, of 16" in trace("--seeds", 2, "--dry-run").out


def test_logits_that_are_no_numbers_get_a_message(trace):
    assert "not numbers" in trace("--temperature", 1e-44, status=2).err


def test_too_little_disk_is_refused(trace, no_loading, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "of disk" in trace(status=2).err


def test_a_study_file_holds_the_same_settings(command, tiny_folder):
    Path("study").mkdir()
    Path("study/mine.csv").write_text("prompt,options,correct\nWhy?,Yes|No,No\n")
    settings = (
        f'model = "{tiny_folder}"\nitems = "mine.csv"\ndoses = ["off", 4]\nseeds = 3\nout = "run"\nrefine = true\n'
    )
    Path("study/study.toml").write_text(settings)
    command("trace", "study/study.toml", "--seeds", 1)
    run = Run.open("run")
    assert ([stored.dose for stored in run.traces], run.manifest.recording.refine) == (["off", "4"], True)
    Path("study/study.toml").write_text("max_thinkng = 3")
    assert "max_thinkng" in command("trace", "study/study.toml", status=2).err


def test_inspect_plans_for_a_card_and_shows_the_advised_sampling(command, tiny_folder):
    shutil.copytree(tiny_folder, "advised")
    Path("advised/generation_config.json").write_text('{"do_sample": true, "temperature": 0.7, "top_k": 20}')
    out = command("inspect", "advised", "--items", "demo", "--gpu-memory", "24").out
    assert "generation_config.json has temperature 0.7, top_k 20" in out
    assert "in bfloat16 on cuda" in out and "it fits, with a cache of" in out
    assert "does not fit a card of 0.6 GB" in command("inspect", "advised", "--gpu-memory", "0.6", status=2).err


def test_inspect_needs_no_weights(command, tiny_folder):
    shutil.copytree(tiny_folder, "light", ignore=shutil.ignore_patterns("*.safetensors"))
    out = command("inspect", "light", "--items", "demo").out
    for fact in (
        "'</think>'",
        "off, empty, natural",
        "packed",
        "of disk",
        "<|user|>{question}<|end|><|assistant|><think>",
    ):
        assert fact in out


@pytest.mark.slow
def test_record_brings_in_edited_traces(trace, command):
    trace()
    lines = [json.loads(line) for line in command("export", "run").out.splitlines()]
    edited = max(lines, key=lambda line: len(line["token_ids"]))
    edited["token_ids"] = edited["token_ids"][::-1]
    lines.append({"item": edited["item"], "text": "<think>Hm, no.\n</think>\n\nYes", "condition": "typed"})
    Path("traces.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command("record", "run", "--traces", "traces.jsonl", "--dtype", "float32")
    new = {stored.condition: stored for stored in Run.open("run").traces if stored.condition != "plain"}
    assert len(Run.open("run").traces) == 8 + 2
    assert (new["imported"].token_ids, new["typed"].text) == (edited["token_ids"], "Hm, no.")
    for stored in new.values():
        oracle.assert_exact(tiny.model(), stored, tolerance=0.1)
        np.testing.assert_allclose(
            stored.option_logprobs[-1], oracle.option_logprobs(tiny.model(), stored, stored.cuts[-1]), atol=1e-4
        )
    assert "already has" in command("record", "run", "--traces", "traces.jsonl").err
    for line, message in [({"item": "none", "text": ""}, "no item"), (lines[-1] | {"text": "Other"}, "other tokens")]:
        Path("traces.jsonl").write_text(json.dumps(line))
        assert message in command("record", "run", "--traces", "traces.jsonl", status=2).err
