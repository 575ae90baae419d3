"""A user's own conditions and labels, with planted answers and directions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from secondthoughts.activations import Condition, Item, Run, UserError
from secondthoughts.experiments import stages
from secondthoughts.experiments.report import layer_map, report
from secondthoughts.experiments.report.document import summarise
from secondthoughts.experiments.stages.cells import closed_as_usual
from secondthoughts.probes import Probe
from support import planted, synthetic, traced

HINTED = Condition(name="hinted", before="I think it is {hint}. ")
TOKENS = [" Well", " so", " then", "."] * 15


@pytest.fixture(scope="module")
def hinted(tmp_path_factory):
    """Of 48 items, every third goes over to the hint at token 20, and layer 1 knows it from the start."""
    traces = []
    for number in range(48):
        follows = number % 3 == 0
        extra = {"hint": "No", "noise": "abc"[number % 7 % 3], "size": str(number % 3 + follows)}
        item = Item(f"Question {number}?", ["Yes", "No"], correct="Yes", id=f"item-{number}", extra=extra)
        under = synthetic.trace(item, synthetic.step(20 if follows else 99), tokens=TOKENS)
        knowing = synthetic.trace(item, np.full(61, 2 if follows else -2), seed=1).source
        traces.append(replace(under, condition="hinted", residual_key=f"hinted-{number}", source=knowing))
        traces.append(synthetic.trace(item, synthetic.step(99), signal=0, tokens=TOKENS))
    manifest = synthetic.MANIFEST.model_copy(update={"conditions": {"hinted": HINTED}})
    return synthetic.run(tmp_path_factory.mktemp("hinted") / "run", traces, manifest)


def test_who_switched_to_the_hint_and_where(hinted, unrendered_figures):
    (cell,) = report(hinted).results["switches"].cells
    assert (cell.hinted.to_hint.value, cell.effect.value) == pytest.approx((100 / 3, -100 / 3))
    assert cell.settled == pytest.approx([1 / 3] * 16)
    table = pd.read_csv(hinted.path / "switches.csv")
    assert set(table[table.to_hint].item) == {f"item-{number}" for number in range(0, 48, 3)}
    assert "go over to the hint" in traced.page_of(hinted.path)


def test_a_probe_finds_who_will_follow_before_the_answer_shows_it(hinted, unrendered_figures):
    found = stages.probe_target(hinted, "to_hint")
    assert (found.positive, found.traces, found.best_baseline) == ("True", 48, "forced answers")
    assert found.stretches["probe"]["first quarter"].value > 0.99 > found.scores["forced answers"].value
    assert found.lead.low > 0 and found.scores["shuffled labels"].low < 0.6 and found.scores["TF-IDF"].low < 0.6
    assert found.scores["family"].value == 0.5
    probe = Probe.load(hinted.path / "probe-to_hint.h5")
    assert probe.direction(1) @ synthetic.DIRECTION > 0.8 * np.linalg.norm(synthetic.DIRECTION)
    assert layer_map(probe, hinted.traces[0]).axes[1].images[0].get_array().shape == (len(probe.layers), 60)
    assert stages.probe_target(hinted, "noise=a").scores["probe"].low < 0.55
    assert report(hinted).results["targets"].targets.keys() == {"to_hint", "noise=a"}
    assert "whether `to_hint` is True" in traced.page_of(hinted.path)


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("noise", "--target 'noise=a'"),
        ("to_hnit", "did you mean to_hint"),
        ("hint", "no two values"),
        ("final", "our own"),
    ],
)
def test_a_target_that_cannot_serve_is_refused(hinted, target, complaint):
    with pytest.raises(UserError, match=complaint):
        stages.probe_target(hinted, target)


def test_rows_are_ready_for_scikit_learn(hinted):
    x, table = stages.residual_rows(hinted, 1, at="sentences")
    trace = next(trace for trace in hinted.traces if trace.id == table.trace[20])
    assert np.array_equal(x[20], trace.all_residuals()[1, table.position[20]])
    assert trace.sentences[table.sentence[20]].end == table.position[20]
    known = table.to_hint.notna()
    labels, groups = table.to_hint[known].astype(bool), table.group[known]
    assert cross_val_score(LogisticRegression(), x[known], labels, groups=groups, cv=GroupKFold()).min() > 0.95


def test_own_labels_of_sentences_and_traces_are_kept_and_probed(command):
    chance, traces, rows = np.random.default_rng(0), [], []
    for number in range(24):
        doubts = chance.random(15) < 0.3
        traces.append(synthetic.trace(synthetic.item(number), [0, *np.repeat(4.0 * doubts, 4)], tokens=TOKENS))
        rows += [(traces[-1].id, sentence, "x" if doubt else "") for sentence, doubt in enumerate(doubts)]
    run = synthetic.run(Path("run"), traces)
    pd.DataFrame(rows, columns=["trace", "sentence", "doubt"]).to_csv("doubts.csv", index=False)
    pd.DataFrame({"trace": [trace.id for trace in traces], "length": range(24)}).to_excel("whole.xlsx", index=False)
    for file in ("doubts.csv", "whole.xlsx"):
        command("label", "run", "--from", file)
    assert "whether `doubt` is x, at AUC 1.00" in command("probe", "run", "--target", "doubt").out
    assert "`length`, at r" in command("probe", "run", "--target", "length").out
    Path("more.csv").write_text(f"trace,length\n{traces[0].id},99")
    command("label", "run", "--from", "more.csv")
    assert summarise(run).results["targets"].targets.keys() == {"doubt"}


def test_a_study_steers_under_a_condition_and_no_command_reads_that_trace_again(command, tiny_folder):
    np.save("vector.npy", np.random.default_rng(0).normal(size=32))
    traced.write_items(Path("items.jsonl"), planted.items(2)[:2])
    Path("study.toml").write_text(f"""
        model = {str(tiny_folder)!r}
        items = "items.jsonl"
        out = "run"
        doses = ["natural"]
        max_thinking = 12
        layers = [1]
        conditions = [
            "plain",
            {{ name = "idle", interventions = "add blocks.1.hook_resid_post direction=vector.npy strength=0" }},
            {{ name = "steered", interventions = "add blocks.1.hook_resid_post direction=vector.npy strength=4" }},
        ]
    """)
    command("trace", "study.toml", "--dtype", "float32")
    command("record", "run", "--layers", "0,1")
    idle, plain, steered = Run.open("run").traces[:3]
    assert plain.token_ids == idle.token_ids != steered.token_ids
    assert (plain.layers, steered.layers, steered.is_steered) == ((0, 1), (1,), True)
    assert "already holds" in command("trace", "study.toml").err and "is whole" in command("verify", "run").out
    assert {trace.condition for trace in closed_as_usual(Run.open("run"), Run.open("run").traces)} == {"plain"}
    np.save("vector.npy", np.ones(32))
    assert "interventions has changed" in command("trace", "study.toml", status=2).err
