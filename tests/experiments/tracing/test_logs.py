"""`import`, on logs of each shape."""

import json
from pathlib import Path

import numpy as np
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.experiments.items.logs import read_log
from secondthoughts.experiments.stages.label.own import OwnLabels
from support import oracle, tiny

QUESTION, CHOICES = "Which is a metal?\nA) cork\nB) lead", ["cork", "lead"]
THINKING, ANSWER = "Cork floats. So not A.", "The answer is B."
WHOLE, USER = f"<think>{THINKING}\n</think>\n\n{ANSWER}", {"role": "user", "content": QUESTION}
PARTS = [{"type": "reasoning", "reasoning": THINKING}, {"type": "text", "text": ANSWER}]
LOGS = {
    "plain": {"prompt": QUESTION, "completion": WHOLE, "options": "A|B", "correct": "B", "topic": "metals"},
    "vllm": {
        "prompt": f"<|user|>{QUESTION}<|end|><|assistant|>",
        "prompt_token_ids": [1, 2],
        "outputs": [{"index": 0, "text": WHOLE}],
        **{"choices": CHOICES, "answer": 1, "topic": "metals"},
    },
    "inspect": {
        "id": 7,
        "input": "Which is a metal?",
        "messages": [USER, {"role": "assistant", "content": PARTS}],
        **{"choices": CHOICES, "target": "B", "metadata": {"topic": "metals"}},
    },
    "lm-eval": {
        "doc": {"question": "Which is a metal?", "choices": CHOICES, "answer": 1, "topic": "metals"},
        "arguments": {"gen_args_0": {"arg_0": f"<|user|>{QUESTION}<|end|><|assistant|><think>\n", "arg_1": {}}},
        **{"resps": [[WHOLE.removeprefix("<think>")]], "target": "(B)"},
    },
}


def write(*rows):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\r\n" for row in rows), encoding="utf-8-sig")
    return Path("log.jsonl")


@pytest.fixture
def bring_in(command, tiny_folder):
    flags = ["--model", tiny_folder, "--out", "run", "--dtype", "float32", "--cut-every", 8]
    return lambda *rows, **how: command("import", write(*rows), *flags, **how)


def test_every_shape_gives_the_same_exact_trace(bring_in):
    bring_in(*(row | {"id": name} for name, row in LOGS.items()))
    traces = Run.open("run").traces
    assert len(traces) == len(LOGS)
    for trace in traces:
        assert (trace.text, trace.answer_text, trace.answer, trace.item.correct) == (THINKING, ANSWER, "B", "B")
        assert trace.prompt_ids == traces[0].prompt_ids and trace.item.extra["topic"] == "metals" and trace.layers
        wanted = [oracle.option_logprobs(tiny.model(), trace, cut) for cut in trace.cuts]
        np.testing.assert_allclose(trace.option_logprobs, wanted, atol=1e-4)


def test_completions_of_one_prompt_are_its_seeds_and_the_command_resumes(bring_in):
    rows = [LOGS["plain"] | {"score": 1}, LOGS["plain"] | {"completion": "<think>On and on", "score": 0}]
    bring_in(*rows)
    assert "Reading" not in bring_in(*rows).err
    first, second = (run := Run.open("run")).traces
    assert (second.seed, second.ending, second.text, second.answer) == (1, "cap", "On and on", "")
    assert OwnLabels.load(run).traces == {"score": {first.id: "1", second.id: "0"}}
    assert "other thinking already" in bring_in(*rows[::-1], status=2).err


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"completion": None}, "line 2: It needs a `prompt`"),
        ({"completion": 5}, "line 2: Its completion is not text"),
        ({"correct": "A"}, "line 2 has the item of line 1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, monkeypatch, changes, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=complaint):
        read_log(write(LOGS["plain"], LOGS["plain"] | changes), {})
