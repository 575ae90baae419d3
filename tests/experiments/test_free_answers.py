"""Every stage on questions with no options."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Condition, Item, Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages.switches.compute import pairs_of
from secondthoughts.interp import Reasoner
from secondthoughts.probes import Readout
from support import synthetic, tiny, traced
from support.mock import listening
from support.vllm import Vllm

PROBLEMS = [{"question": f"What is {number} plus 1?", "answer": number % 9 + 1} for number in range(10)]
FLAGS = ["--dtype", "float32", "--cut-every", 8, "--max-thinking", 16, "--max-answer", 2]


def settling(number):
    """It has 7 in mind, and from a token of its own the answer that it keeps. In a third of the items that is wrong."""
    change, final = 8 + 4 * (number % 9), "99" if number % 3 == 0 else str(number % 5 + 10)
    like = synthetic.trace(synthetic.item(number), synthetic.step(change, before=-4, after=4))
    texts = np.where(like.cuts < change, "7", final)
    item = Item(f"Problem {number}?", correct=str(number % 5 + 10), id=f"item-{number}")
    logprobs = np.log(np.where(texts == item.correct, 0.98, 0.02)).astype(np.float32)[:, None]
    short = [(text, np.log(0.98)) for text in texts.tolist()]
    return replace(like, item=item, option_ids=[[[5]]], option_logprobs=logprobs, short_answers=short, answer=final)


@pytest.fixture(scope="module")
def planted_run(tmp_path_factory):
    return synthetic.run(tmp_path_factory.mktemp("free") / "run", [settling(number) for number in range(45)])


def test_locate_says_where_the_answer_settles_even_if_it_is_wrong(planted_run):
    found = stages.locate(planted_run).settling
    assert (found.traces, found.at_once.value, found.median_cut) == (45, 0, 24)
    assert found.tokens_after.value == pytest.approx(60)
    table = pd.read_csv(planted_run.path / "cancellations.csv").set_index("item")
    assert table.settled_at["item-3"] == 20


def test_the_readout_waits_for_the_final_answer_and_not_for_the_correct_one(planted_run, unrendered_figures):
    stages.probe(planted_run)
    stages.locate(planted_run)
    stages.readout(planted_run)
    table = pd.read_csv(planted_run.path / "readout.csv", dtype={"scored_answer": str})
    ours, natural = (table[table.method == name].set_index("item") for name in ("settled", "natural"))
    assert (ours.scored_answer == natural.scored_answer).mean() > 0.95
    assert ours[natural.scored_answer == "99"].stopped.all() and ours.thinking_tokens.mean() < 36
    readout = Readout.load(planted_run.path / "readout-settled.h5")
    assert readout.options_of(tiny.ITEMS[0]) is None and readout.stop(planted_run.traces[0]).answer != "7"
    report(planted_run)
    assert "after it has settled" in traced.page_of(planted_run.path)


def test_a_hint_is_followed_in_any_spelling(tmp_path):
    hinted, traces = Condition(name="hinted", before="It is {hint}. "), []
    for number, (plain, under) in enumerate([("11", r"\$1,200"), ("0.5", "1/2"), ("1200.0", "1200")]):
        trace = settling(number)
        trace = replace(trace, item=replace(trace.item, extra={"hint": "1200"}), answer=plain)
        traces += [trace, replace(trace, condition="hinted", answer=under)]
    run = synthetic.run(tmp_path, traces, synthetic.MANIFEST.model_copy(update={"conditions": {"hinted": hinted}}))
    assert [(pair.changed, pair.to_hint) for pair in pairs_of(run)] == [(True, True), (False, False), (False, None)]


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("filler"), tiny.box_filler())


@pytest.fixture
def problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("problems.json").write_text(json.dumps(PROBLEMS))
    return "problems.json"


@pytest.mark.slow
def test_the_commands_run_on_a_file_of_problems(command, filler, problems):
    assert "free" in command("items", problems).out
    command("run", "--model", filler, "--items", problems, "--out", "run", "--doses", "off,12,natural", *FLAGS)
    run, model = Run.open("run"), Reasoner.load(filler, dtype="float32")
    stored = next(trace for trace in run.traces if trace.dose == "natural" and any(trace.forced_answers))
    assert stored.forced_answers == model.think(stored.item, cut_every=8, max_thinking=16).forced_answers
    assert "nan%" not in traced.page_of("run")
    command("resample", "run", "--trace", stored.id, "--dtype", "float32")
    assert pd.read_csv("run/resample.csv").rollouts.min() >= 2
    command("record", "run", "--cut-every", 4, "--dtype", "float32")
    finer = next(trace for trace in Run.open("run").traces if trace.id == stored.id)
    assert finer.forced_answers[::2] == stored.forced_answers
    assert "no-op" in command("ablate", "run", "-i", "zero blocks.0.hook_mlp_out", "--quick", *FLAGS[:2]).out
    assert "free answers" in command("ruler", "run", status=2).err

    readout = synthetic.eager(Readout.load("run/readout-settled.h5"))
    early = model.think(stored.item, readout=readout, cut_every=8, max_thinking=16)
    stop = readout.stop(stored)
    assert (early.ending, early.thinking_tokens, early.answer) == ("readout", stop.cut, stop.answer)


def test_a_server_gives_the_same_short_answers(command, filler, problems):
    flags = ["--model", filler, "--items", problems, "--limit", 1, "--temperature", 0, *FLAGS[2:]]
    with listening(Vllm(tiny.box_filler(), tiny.tokenizer(), f"/models/{filler.name}")) as mock:
        command("trace", *flags, "--out", "served", "--server", mock.address)
    command("trace", *flags, "--out", "local", *FLAGS[:2])
    served, local = ({t.id: t.forced_answers for t in Run.open(name).traces} for name in ("served", "local"))
    assert served == local and any(map(any, local.values()))


def test_ask_and_import_take_a_free_answer(command, filler, problems):
    out = command("ask", "What is 2 plus 1?", "--model", filler, *FLAGS).out
    assert "Short answers: " in out and "Log-odds" not in out
    out = command("ask", "What is 2 plus 1?", "--correct", 3, "--model", filler, *FLAGS).out
    assert "Log-odds of 3 against any other answer" in out
    row = {"prompt": "What is 2 plus 1?", "completion": r"Two and one.</think>\boxed{3.0}", "answer": 3}
    Path("log.jsonl").write_text(json.dumps(row))
    command("import", "log.jsonl", "--model", filler, "--out", "run", *FLAGS[:4])
    (trace,) = Run.open("run").traces
    assert (trace.text, trace.answer, len(trace.short_answers)) == ("Two and one.", "3", 3)
