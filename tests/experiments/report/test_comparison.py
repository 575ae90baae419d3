"""`compare` sets runs side by side, with the effects of their own reports."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from secondthoughts.experiments.stages.hypotheses.compute import analyse
from support import synthetic, worlds
from support.traced import page_of
from support.worlds import FALL, capped, with_items


@pytest.mark.slow
def test_compare_sets_runs_beside_the_paper(tmp_path, command):
    fall, rise = {"off": 90, "natural": 30}, {"off": 30, "natural": 90}
    for name, rates, stage in (("Qwen/Qwen3-4B", fall, "RL"), ("<b>base", rise, "base")):
        traces = worlds.traces("some", rates | {"128": 50, "few-shot/off": rates["natural"]}, 20)
        synthetic.run(tmp_path / "runs" / stage, traces, worlds.manifest(name, parameters=4e9, stage=stage))
    assert "some: a clear fall in 1 and a clear rise in 1 of 2 runs" in command("compare", "runs", "--out", "both").out
    row = pd.read_csv("both/effects.csv").set_index("model").loc["Qwen3-4B"]
    assert (row["effect"], row["paper_effect"], row["paper_high"]) == (-60, -37.2, -17.9)
    drawn = {path.stem for path in tmp_path.glob("both/figures/*.pdf")}
    assert drawn == {"effects", "heat_map", "curves", "budgets", "sizes", "stages"}
    assert "<b>base" not in (tmp_path / "both/compare.html").read_text()
    assert json.loads((tmp_path / "both/compare.json").read_text())["hypotheses"][1]["verdict"] == "supported"
    assert "is a run" in command("compare", "runs", "--out", "runs/RL", status=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_report_and_compare_give_a_family_one_effect(command, tmp_path):
    rates = {"inference": 80, "flipped": 20, "felicity": 50}
    traces = [t for form, r in rates.items() for t in worlds.traces("some", {"off": 90, "natural": r}, 10, format=form)]
    # One family's missing answers must not change how another is measured.
    traces += capped(worlds.traces("or", FALL, 40))
    traces[1] = replace(traces[1], answer="No")
    synthetic.run(tmp_path / "run", traces)
    command("report", "run")
    said = page_of("run")
    assert "or: 100% of forced answers" in said and "some: 90% of written answers" in said
    command("compare", "run", "--out", "both")
    alone, beside = (pd.read_csv(f"{folder}/effects.csv").set_index("family") for folder in ("run", "both"))
    columns = ["effect", "low", "high", "items", "before", "after", "measure", "left_out", "traces"]
    assert beside.loc["some", "effect"] == pytest.approx(100 * (14 - 27) / 30)
    pd.testing.assert_frame_equal(beside[columns], alone[columns])
    assert list(alone.loc["or", ["effect", "measure", "committed", "written_left_out"]]) == [-100, "forced", 0, 40]


@pytest.mark.usefixtures("unrendered_figures")
def test_a_family_is_compared_at_the_fullest_dose_that_it_has(command, tmp_path):
    stopped = "settled-0123abcd"
    family_doses = {"some": ("natural", stopped), "or": ("128", stopped), "modal": (stopped,), "verb": ()}
    traces = [
        trace
        for family, doses in family_doses.items()
        for trace in worlds.traces(family, {"off": 100} | dict(zip(doses, (0, 50), strict=False)), 12)
    ]
    synthetic.run(tmp_path / "run", traces)
    said = " ".join(command("compare", "run", "--out", "both").out.split())
    rows = pd.read_csv("both/effects.csv")[["family", "top", "effect"]].to_numpy().tolist()
    assert sorted(rows) == [["modal", stopped, -100], ["or", "128", -100], ["some", "natural", -100]]
    assert "on or is that of a budget of 128" in said and "no estimate for verb" in said


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered_figures")
def test_a_familys_name_alone_does_not_make_it_an_implicature(command, tmp_path):
    def sums(family):
        return with_items(worlds.traces(family, FALL, 12), pragmatic=None, literal=None, correct="Yes")

    assert analyse(worlds.run(sums("indirect"))).hypotheses == []
    assert analyse(worlds.run(worlds.traces("verb", FALL, **{"class": "neither"}))).hypotheses == []
    synthetic.run(tmp_path / "run", sums("scale"), worlds.manifest("Qwen/Qwen3-4B"))
    command("compare", "run", "--out", "both")
    assert pd.read_csv("both/effects.csv")["paper_effect"].isna().all()
