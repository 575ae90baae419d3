"""How traces end and what they answer, on a model whose behaviour is known."""

import pytest

from secondthoughts.activations import Recording, UserError
from secondthoughts.interp import Protocol, Reasoner
from secondthoughts.interp.generation.recording import is_cut
from support import planted

SETTINGS = {"temperature": 1, "top_p": 1}


@pytest.fixture(scope="module")
def reasoner():
    return Reasoner(planted.model(), planted.tokenizer())


def test_the_written_answer_is_stored_beside_the_forced_one(reasoner):
    traces = list(reasoner.trace(planted.items(6), **SETTINGS))
    assert {trace.answer for trace in traces} == {"Yes", "No"}
    for trace in traces:
        expected = "No" if planted.change_of(trace) else "Yes"
        assert (trace.answer, trace.forced_answer, trace.answer_text) == (expected, expected, f"Answer: {expected}")
        assert trace.finished
        assert "</think>" not in trace.text


def test_a_capped_trace_is_not_graded_on_its_thoughts(reasoner):
    trace = reasoner.think("Why?", ["Yes", "No"], max_thinking=5)
    assert (trace.ending, trace.finished, trace.thinking_tokens, trace.answer) == ("cap", False, 5, "")
    assert trace.forced_answer == "Yes"


def test_a_turn_that_ends_inside_the_thinking_has_no_answer():
    protocol = Protocol(opener="<think>\n", closer="</never>")
    trace = Reasoner(planted.model(), planted.tokenizer(), protocol).think("Why?", ["Yes", "No"], temperature=0)
    assert trace.text.endswith("Answer: Yes")
    assert (trace.ending, trace.answer) == ("unclosed", "")


def test_a_closer_of_several_tokens_is_left_out_even_across_the_cap():
    reasoner = Reasoner(planted.model(), planted.tokenizer(), Protocol(opener="<think>\n", closer=" a04 a05 a06"))
    for cap in (5, 100):
        trace = reasoner.think("Why?", ["Yes", "No"], temperature=0, max_thinking=cap, cut_every=1)
        assert (trace.tokens, trace.ending, trace.cuts.tolist()) == (planted.FIRST[:4], "closed", [0, 1, 2, 3, 4])


def test_refinement_finds_the_token_with_few_cuts(reasoner):
    changing = [t for t in reasoner.trace(planted.items(6), refine=True, **SETTINGS) if planted.change_of(t)]
    assert len(changing) > 3
    for trace in changing:
        assert {planted.change_of(trace) - 1, planted.change_of(trace)} <= set(trace.cuts)
        assert len(trace.cuts) <= trace.thinking_tokens // 16 + 2 + 4


def test_sentence_ends_are_cuts():
    tokens = ["So", " 3", ".", "5", " it", " is", ".", " Or", " not", '?"', " Hm", ".\n\n", "No"]
    recording = Recording(cut_every=100, cut_sentences=True)
    assert [cut for cut in range(1, len(tokens) + 1) if is_cut(recording, tokens, cut)] == [7, 10, 12]


def test_a_trace_shows_its_tokens_as_text_in_a_notebook(reasoner):
    page = (
        Reasoner(reasoner.model, reasoner.tokenizer, Protocol(opener="<think>\n", closer="x"))
        .think("Why?", ["Yes", "No"])
        ._repr_html_()
    )
    assert "&lt;/think&gt;" in page
    assert "</think>" not in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"layers": [2]}, "layers 0 to 1"), ({"dose": "lots"}, "no dose 'lots'"), ({"max_thinkng": 3}, "max_thinkng")],
)
def test_bad_settings_are_named(reasoner, settings, message):
    with pytest.raises(UserError, match=message):
        reasoner.think("Why?", ["Yes", "No"], **settings)
