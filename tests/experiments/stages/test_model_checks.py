"""`ruler`, `paraphrase`, the trigger word and `ask --probe`, which all go back to the model."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from secondthoughts.activations import Item, Run
from secondthoughts.activations.triggers import read_triggers
from secondthoughts.experiments import stages
from secondthoughts.experiments.items import as_row
from secondthoughts.experiments.items.paraphrases import paraphrased
from secondthoughts.experiments.stages.probe.paraphrasing import paraphrase
from secondthoughts.experiments.stages.ruler.compute import Readings
from secondthoughts.experiments.stages.ruler.measure import ruler
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation.replay import CueReplay
from secondthoughts.probes import Probe
from support import planted


@pytest.fixture(scope="module")
def run(tmp_path_factory, planted_folder):
    extra = {"pragmatic_paraphrase": "as it is", "literal_paraphrase": f"this{planted.MARKER}"}
    items = [
        Item(f"Nora, {n}: this or that?", ["Yes", "No"], "Yes", "No", id=f"or-{n}", trigger="or", extra=extra)
        for n in range(16)
    ]
    folder = tmp_path_factory.mktemp("checks")
    (folder / "items.jsonl").write_text("".join(json.dumps(as_row(item)) + "\n" for item in items))
    settings = {"temperature": 1, "top_p": 1, "cut_every": 4, "dtype": "float32", "doses": ["natural"]}
    settings |= {"record_prompt": True, "record_branch": True, "max_thinking": 200}
    run = trace(Study(model=str(planted_folder), items=str(folder / "items.jsonl"), out=folder / "run", **settings))
    paraphrase(run, limit=10, dtype="float32")
    stages.probe(run)
    return run


def result(run):
    return json.loads((run.path / "stages" / "probe.json").read_text())["result"]


def test_other_cues_match_plain_forward_passes(tiny_folder):
    model, plain = Reasoner.load(tiny_folder, dtype="float32"), AutoModelForCausalLM.from_pretrained(tiny_folder)
    thought, cues = model.think("Why?", ["Yes", "Not at all"], max_thinking=12), ["My answer is", "Answer (Yes or No):"]
    ((_, logprobs),) = model.run_cue_replays([CueReplay(thought, [0, 7], cues)])

    @torch.no_grad()
    def expected(cue, cut, option):
        text = model.protocol.closing + cue
        read, total = thought.prompt_ids + thought.token_ids[:cut] + model.chat.continuation(text), []
        for ids in model.chat.option_ids_after(thought.item, text)[option]:
            steps = plain(torch.tensor([read + ids])).logits[0, len(read) - 1 : -1].log_softmax(-1)
            total.append(steps[range(len(ids)), ids].sum())
        return float(torch.stack(total).logsumexp(0))

    oracle = [[[expected(cue, cut, option) for option in range(2)] for cut in (0, 7)] for cue in cues]
    np.testing.assert_allclose(logprobs, oracle, atol=1e-3)


def test_continuations_start_from_their_cut_and_the_ruler_grows(run, command):
    shutil.copytree(run.path, "run")
    assert "`secondthoughts ruler` does that" in command("report", "run").out
    first = ruler(copy := Run.open("run"), traces=2, continuations=1, dtype="float32")
    said = command("ruler", "run", "--traces", 16, "--continuations", 2, "--dtype", "float32").out
    readings, traces = Readings.load(copy), {one.id: one for one in copy.traces}
    assert readings.continuations[:6] == first.continuations
    assert (len(readings.cued), len(readings.continuations)) == (16, 96)
    after = {True: set(), False: set()}
    for one in readings.continuations:
        after[one.cut >= (planted.change_of(traces[one.trace]) or 999)].add(one.answer)
    assert after == {True: {"No"}, False: {"Yes", "No"}}
    same = np.mean([one.answer == traces[one.trace].forced_answer_at(one.cut) for one in readings.continuations])
    assert f"Of 96 free continuations, {same:.0%}" in said
    assert "The two orders agree with each other at 100%" in said
    assert "With options listed in reverse" in command("report", "run").out
    assert "already has these" in command("ruler", "run", "--traces", 3).err
    assert copy.fingerprint == Run.open("run").fingerprint


def test_a_probe_from_paraphrases_follows_the_planted_reading(run):
    found = result(run)["paraphrase"]
    assert (found["paraphrases"], found["told_apart"]["value"], found["answers_follow"]["value"]) == (20, 100, 100)
    assert found["within_r"]["value"] > 0.7
    assert Probe.load(run.path / "probe-paraphrase.h5").target == "paraphrase"


def test_paraphrases_differ_in_their_reading_alone_and_resume(run, command):
    texts = paraphrased(Item("Some do?", ["Yes", "No"], "Yes", "No", trigger="Some"))
    assert texts["pragmatic"] != texts["literal"]
    assert len({text.rpartition('". ')[2] for text in texts.values()}) == 1
    assert not paraphrased(Item("Might it?", ["Yes", "No"], "Yes", "No", trigger="Might"))
    assert "already holds" in command("paraphrase", run.path, "--limit", 4).err


def test_the_trigger_is_found_as_a_word(run, planted_folder):
    tokenizer, places = AutoTokenizer.from_pretrained(planted_folder), read_triggers(run)
    assert all(tokenizer.decode(t.prompt_ids[: places[t.id] + 1]).endswith(": this or") for t in run.traces)
    assert result(run)["trigger"]["traces"] == 16


def test_the_branch_and_the_answer_are_sites_with_a_cost(run):
    sites = result(run)["sites"]
    assert [site["extra_tokens"] for site in sites.values()] == [1, len(run.traces[0].suffix_ids)]
    assert all(site["within_r"]["value"] > 0.99 for site in sites.values())


def test_ask_colours_each_token_by_the_probe(run, command, planted_folder, tiny_folder, monkeypatch):
    settings = {"temperature": 1, "top_p": 1, "cut_every": 64}
    model = Reasoner.load(planted_folder, dtype="float32")
    seed = next(seed for seed in range(20) if planted.change_of(model.think("Why?", seed=seed, **settings)))
    flags = ["--probe", run.path / "probe.h5", "--pragmatic", "Yes", "--seed", seed, "--dtype", "float32"]
    flags += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    out = command("ask", "Why?", "--model", planted_folder, *flags).out
    painted = re.findall(r"48;2;(\d+);\d+;(\d+)m( [ab]\d\d| however)\x1b", out)
    words = [word for *_, word in painted]
    assert [int(red) > int(blue) for red, blue, _ in painted] == [
        planted.MARKER in words[: n + 1] for n in range(len(words))
    ]
    assert "(held then cancelled)" in out
    assert "means nothing for the residuals of" in command("ask", "Why?", "--model", tiny_folder, *flags, status=2).err
