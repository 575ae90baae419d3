"""The simpler ways to answer early, beside which the readouts are scored."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run
from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.readout import rival_traces, rivals
from secondthoughts.experiments.study.conditions import INSTRUCTION
from secondthoughts.probes.readout.signals import Stop
from support import planted, synthetic
from support.traced import trace_into


def rows_of(run, method):
    return pd.read_csv(run.path / "readout.csv").query("method == @method").set_index("item")


def test_the_simple_rules_stop_where_they_say(run):
    trace = next(trace for trace in run.traces if trace.item.pragmatic and (planted.change_of(trace) or 0) % 4 == 2)
    change, suffix = planted.change_of(trace), len(trace.suffix_ids)
    before, after = change - 2, change + 2
    word = rivals.keyword(trace, 4)
    assert (word.stop(0).cut, word.stop(0).answer, word.tokens[0]) == (change, "Yes", change + suffix)
    assert [rivals.budget(trace, 4).stop(cut).answer for cut in (before, after)] == ["Yes", "No"]
    steady = rivals.stability(trace, 4)
    assert list(steady.scores[before // 4 : after // 4 + 2]) == [before // 4, 0, 1]
    assert steady.tokens[2] == 8 + 3 * suffix and steady.tokens[-1] == trace.thinking_tokens + len(steady.cuts) * suffix
    np.testing.assert_allclose(
        rivals.confidence(trace, 4).scores, np.abs(trace.log_odds[trace.cuts % 4 == 0]), atol=1e-5
    )


def test_the_first_verdict_is_a_statement_that_names_a_whole_option():
    said = [
        "So the answer is Yes?",
        " I wonder if the answer is yes, or the answer is no longer clear, or the answer is nothing new.",
        ' Thus the answer should be "no".',
        " The answer is Yes.",
    ]
    trace = synthetic.trace(synthetic.item(0), synthetic.step(2, 4), tokens=said)
    assert rivals.verdict(trace).stop(0) == Stop(3, "No", 0)
    assert rivals.verdict(replace(trace, tokens=[*said[:2], " So.", " Yes."])).stop(0) is None


def test_a_budget_answers_after_just_the_tokens_that_it_is_named_for(tmp_path):
    traces = [synthetic.trace(synthetic.item(n), synthetic.step(130, 96 if n == 0 else 150)) for n in range(12)]
    sparse = []
    for dense in traces:
        kept = (dense.cuts % 48 == 0) | (dense.cuts == dense.thinking_tokens)
        sparse.append(replace(dense, cuts=dense.cuts[kept], option_logprobs=dense.option_logprobs[kept]))
    recording = synthetic.MANIFEST.recording.model_copy(update={"cut_every": 48})
    stored = synthetic.run(tmp_path, sparse, synthetic.MANIFEST.model_copy(update={"recording": recording}))
    stages.readout(stored)
    budgets = pd.read_csv(tmp_path / "readout.csv").query("method.str.startswith('budget')").set_index("item")
    assert set(budgets["method"]) == {"budget-96"} and set(budgets["thinking_tokens"]) == {96}
    assert set(budgets["answer"]) == {"Yes"} and list(budgets.index[~budgets["stopped"]]) == ["item-0"]


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_the_rivals_are_compared_on_the_traces_that_they_have(run, command):
    shutil.copytree(run.path, "run")
    command("rivals", "run", "--limit", 6, "--dtype", "float32")
    assert "already holds" in command("rivals", "run", "--limit", 6).err
    told = [trace for trace in Run.open("run/rivals").traces if trace.condition == "instructed"]
    assert len(told) == 6 and all(len(trace.prompt_ids) > len(INSTRUCTION) for trace in told)
    out = command("readout", "run", "--most-lost", 1, "--forced").out
    assert "Not guaranteed" in out and "takes 374 item groups" in out and "by a forced suffix" in out
    again = Run.open("run")
    assert (len(rows_of(again, "instruction")), len(rows_of(again, "no-thinking"))) == (6, 60)
    stopped = rows_of(again, "entertained").query("stopped")
    assert len(stopped) and (stopped["tokens_spent"] - stopped["thinking_tokens"] == len(told[0].suffix_ids)).all()
    command("report", "run")
    assert "one promise" in command("readout", "run", "--most-lost", 1, "--most-changed", 1, status=2).err
    assert "greater than or equal" in command("readout", "run", "--most-lost", 0, status=2).err


def test_the_rivals_answers_are_written_on_once_the_runs_limit_is_raised(tmp_path, planted_folder):
    for max_answer, cut_off in ((1, True), (4, False)):
        run = trace_into(tmp_path / "run", planted_folder, planted.items(2), doses="natural", max_answer=max_answer)
        assert {trace.cut_off_at is not None for trace in rival_traces.rivals(run, dtype="float32").traces} == {cut_off}
