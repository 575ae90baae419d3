"""The page and the tables of a run."""

import csv

import pytest

from secondthoughts.experiments.report import report
from support import synthetic


@pytest.mark.slow
def test_text_stays_text(tmp_path, command):
    attack = "=1+1</script><img src=x>{{ 7*7 }}$\\frac$\x1b[2J"
    items = [synthetic.item(n, prompt=f"{attack}{n}", family=attack, extra={"answer": attack}) for n in range(2)]
    traces = [synthetic.trace(item, synthetic.step(9), tokens=[attack] * 60, answer_text=attack) for item in items]
    run = synthetic.run(tmp_path / "run", traces)
    report(run)
    page = (run.path / "report.html").read_text()
    assert "<img src=x>" not in page
    assert "{{ 7*7 }}" in page
    assert page.count("</script>") == 4
    with (run.path / "answers.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["family"], row["item_answer"], row["answer"]) == (f"'{attack}", f"'{attack}", "No")
    assert float(row["log_odds"]) == pytest.approx(-4)
    assert "\x1b" not in command("report", run.path).out
