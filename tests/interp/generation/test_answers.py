"""An option counts only with its end, and a written answer is finished and decided."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from secondthoughts.activations import Item, Recording, Sampling
from secondthoughts.interp import Reasoner
from secondthoughts.interp.generation import answering
from secondthoughts.interp.generation.jobs import plan_answers
from support import bigram, oracle, tiny

END = "<|end|>"


def chain(*words):
    return dict(pairwise(words))


def forced(follows, options, question="How many apples?"):
    trace = bigram.reasoner(follows).think(Item(question, options), dose="off", max_answer=0)
    return np.exp(trace.option_logprobs[0])


@pytest.mark.parametrize(
    ("written", "options", "probability"),
    [
        ((" ", "1", "5", END), ["15", "20"], 1),
        ((" ", "1", "5", ".", END), ["15", "20"], 1),
        ((" ", "1", "5", " apples"), ["15", "20"], 1),
        ((" ", "1", "5", "0", END), ["15", "20"], 0),
        ((" ", "1", "5", ".", "7", END), ["15", "20"], 0),
        ((" ", "1", "5", ",", "0", END), ["15", "20"], 0),
        ((" ", "1", "5", " million"), ["15", "20"], 0),
        ((" ", "1", ".", "5", END), ["1", "1.5"], 0),
        ((" ", "1", ".", "5", END), ["1.5", "1"], 1),
        ((" No", "."), ["No", "Yes"], 1),
        ((" No", " one"), ["No", "Yes"], 0),
        ((" A", " good"), ["A", "B"], 0),
        ((" (A", ")"), ["A", "B"], 1),
        ((" ", "C", "#", "\n"), ["C", "C#"], 0),
        ((" ", "C", "#", "\n"), ["C#", "C"], 1),
    ],
)
def test_an_option_is_not_credited_for_a_longer_answer(written, options, probability):
    assert forced(chain("Answer:", *written), options)[0] == pytest.approx(probability, abs=0.01)


def test_an_option_gets_the_share_of_the_answers_that_end_with_it():
    follows = chain("Answer:", " ", "1", "5") | {"5": {"0": 0.7, END: 0.2, "\n": 0.1}}
    assert forced(follows, ["15", "20"])[0] == pytest.approx(0.3, abs=1e-3)


def test_a_long_answer_is_finished_by_default():
    follows = {"\n\n": " hm", " hm": {" hm": 0.99, "\n": 0.01}} | chain("\n", "Answer:", " No", END)
    traces = list(bigram.reasoner(follows).trace(tiny.ITEMS[:1], doses=["off"], seeds=6, temperature=1, top_p=1))
    assert max(len(trace.answer_ids) for trace in traces) > 64
    assert {(trace.answer, trace.coded_by, trace.cut_off_at) for trace in traces} == {("No", "rules", None)}


@pytest.mark.parametrize(
    ("asked", "answer"),
    [({" No": 0.97, " Yes": 0.03}, "No"), ({" No": 0.6, " Yes": 0.4}, ""), ({" No": 0.05, " Maybe": 0.95}, "")],
)
def test_the_model_is_asked_about_an_answer_that_the_rules_cannot_read(asked, answer):
    follows = chain("\n\n", " Hardly", END) | {"Answer:": " Yes", ":": asked, " Yes": END, " No": END}
    trace = bigram.reasoner(follows).think("Do all?", ["Yes", "No"], dose="off")
    assert (trace.answer_text, trace.forced_answer) == ("Hardly", "Yes")
    assert (trace.answer, trace.coded_by) == (answer, "model")


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_asking_reads_the_whole_answer_as_a_plain_pass_does(architecture, monkeypatch):
    captured = []
    monkeypatch.setattr(answering, "_chosen", lambda _, logprobs: captured.append(logprobs) or "")
    model = Reasoner(network := tiny.model(architecture), tiny.tokenizer())
    trace = model.think(item := tiny.ITEMS[0], dose=3, max_answer=4)
    asking = {"suffix_ids": trace.answer_ids + model.chat.asking_ids, "option_ids": model.chat.asked_option_ids(item)}
    np.testing.assert_allclose(captured, [oracle.option_logprobs(network, replace(trace, **asking), 3)], atol=1e-3)


@pytest.mark.parametrize("first_limit", [0, 3])
def test_an_answer_that_was_cut_off_goes_on_as_if_it_never_had_been(first_limit):
    model, sampling = Reasoner(tiny.model(), tiny.tokenizer()), Sampling(max_thinking=6, max_answer=9)

    def traces(limit):
        return list(model.trace(tiny.ITEMS[:1], doses=["off", 4], max_thinking=6, max_answer=limit))

    short, long = traces(first_limit), {trace.id: trace.export() for trace in traces(9)}
    assert {trace.cut_off_at for trace in short} == {first_limit}
    jobs = plan_answers(model.chat, {}, short, sampling, model.shape.context)
    finished = list(model.run_jobs(jobs, sampling, Recording()))
    assert len(finished) == 2
    for trace in finished:
        assert (trace.answer_ids, trace.answer_text) == (long[trace.id]["answer_ids"], long[trace.id]["answer_text"])
    assert not plan_answers(model.chat, {}, finished, sampling, model.shape.context)


def test_a_long_limit_on_answers_takes_no_room_from_thinking_and_ends_with_the_context():
    model = Reasoner(tiny.model("gpt2", max_position_embeddings=200), tiny.tokenizer())
    trace = model.think("Why?", ["Yes", "No"], dose=40, temperature=0)
    assert trace.thinking_tokens == 40 and trace.cut_off_at == 1024
    assert 64 < len(trace.answer_ids) < 200 - 40
