"""A task with four options and one correct answer is measured and told in its own terms."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

from secondthoughts.activations import Item
from secondthoughts.experiments.stages.curves.compute import curves
from support import synthetic

FOREIGN = re.compile(r"(?i).{,40}(?:pragmatic|literal|implicat|reading|cancel|flipped|speaker|hypothes).{,40}")


def four_way(number, lead, dose="natural"):
    """`lead` is that of the correct option over each other one, in logits."""
    item = Item(f"Sum {number}?", list("ABCD"), correct="ABCD"[number % 4], family=["verb", "scale"][number % 2])
    trace = synthetic.trace(synthetic.item(number), lead, dose=dose)
    logits = np.outer(np.asarray(lead)[trace.cuts], np.eye(4)[number % 4]) + np.array([0, 0.01, 0.02, 0.03])
    logprobs = (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)
    answer = "ABCD"[logprobs[-1].argmax()]
    fields = {"option_ids": [[[n]] for n in range(4)], "answer": answer, "answer_text": answer}
    return replace(trace, item=item, option_logprobs=logprobs, **fields)


def test_an_option_that_leads_with_less_than_half_is_the_answer(tmp_path):
    run = synthetic.run(tmp_path, [four_way(number, [0.5] * 9) for number in range(4)])
    assert all((trace.log_odds < 0).all() and trace.forced_answer == trace.item.correct for trace in run.traces)
    assert [row.rate.value for row in curves(run).curves] == [pytest.approx([100] * 3)] * 2


@pytest.mark.slow
def test_no_stage_figure_or_page_speaks_of_implicature(command, tmp_path, unrendered_figures):
    leads = [synthetic.step(14 + number if number % 3 else 99, before=5 if number % 7 else -4) for number in range(30)]
    doses = {"off": 1, "8": 9, "16": 17, "natural": None}
    traces = [four_way(number, lead[:end], dose) for number, lead in enumerate(leads) for dose, end in doses.items()]
    run = synthetic.run(tmp_path / "run", traces)
    said = "".join(command(stage, "run").out for stage in ("probe", "locate", "readout", "report"))
    page = (run.path / "report.html").read_text()
    said += command("readout", "run", "--most-lost", 20).out
    assert "hold the correct answer and then abandon it" in said and "The settled readout answers" in said
    unread = r"<(script|style).*?</\1>|<[^>]*>|figures/\w+\.pdf"
    page = re.sub(unread, " ", page, flags=re.DOTALL)
    labels = [text.get_text() for figure in unrendered_figures for text in figure.findobj(Text)]
    assert "Not yet abandoned (%)" in labels
    assert not FOREIGN.findall("\n".join([said, html.unescape(page), *labels]))
