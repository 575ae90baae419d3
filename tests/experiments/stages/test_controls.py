"""The controls of `probe` and `locate`, each on a run where it should fire and one where it should not."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression

from secondthoughts.activations import Item, Lens, Run
from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.experiments import stages
from secondthoughts.experiments.report import report
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.stages.tracks import load_tracks, save_tracks
from secondthoughts.experiments.statistics.intervals import pearson
from secondthoughts.probes import Feature, Probe, ProbeFit, targets
from secondthoughts.probes.fitting.baselines import logit_lens
from secondthoughts.probes.fitting.estimates import estimate
from support import synthetic


def mixed_formats(state):
    """Plain and flipped questions whose readings rise or fall. Residuals carry the `reading`, or else the answer."""
    traces, random = [], np.random.default_rng(0)
    for number in range(48):
        flipped = number % 2
        labels = {"pragmatic": "No", "literal": "Yes"} if flipped else {}
        item = synthetic.item(number, extra={"format": ["plain", "flipped"][flipped]}, **labels)
        reading = random.choice([-1, 1]) * synthetic.step(random.integers(10, 50))
        traces.append(synthetic.trace(item, reading, signal=-1 if flipped and state == "answer" else 1))
    return traces


@pytest.mark.parametrize(("state", "sign"), [("reading", 1), ("answer", -1)])
def test_transfer_across_formats_tells_a_reading_from_an_answer(tmp_path, state, sign):
    result = stages.probe(synthetic.run(tmp_path, mixed_formats(state)))
    (table,) = (table for table in result["transfer"] if table["across"] == "formats")
    assert table["levels"] == ["flipped, No", "plain, Yes"]
    for measure in ("within_r", "adjusted_r"):
        values = [[cell["value"] for cell in row] for row in table[measure]]
        np.testing.assert_allclose(values, [[1, sign], [sign, 1]], atol=0.1)
    by_text = result["options"]["within_r"]["value"]  # it reads running averages alone, which trail a step
    assert by_text > 0.8 if state == "answer" else by_text < 0.3
    assert result["scores"]["probe"]["within_r"]["value"] > 0.9
    assert (result["one_map"]["within_r"]["value"] > 0.9) == (state == "reading")
    chance = result["scores"]["shuffled labels"]["within_r"]
    assert chance["low"] < 0 and chance["value"] < 0.2


def test_each_side_has_a_map_that_is_saved_and_serves_only_its_own_items(tmp_path):
    run = synthetic.run(tmp_path / "run", mixed_formats("answer"))
    fit = ProbeFit.of(run)
    np.testing.assert_allclose(fit.rows.at(lambda t, cuts: fit.track(t)[cuts]), fit.out_of_fold[:, 0], atol=1e-4)
    fit.probe.save(tmp_path / "probe.h5")
    loaded = Probe.load(tmp_path / "probe.h5")
    for trace in run.traces[:2]:
        assert np.corrcoef(loaded.track(trace)[trace.cuts], trace.log_odds)[0, 1] > 0.95
        assert np.corrcoef(fit.track(trace, synthetic.SIGNAL_LAYER)[trace.cuts], trace.log_odds)[0, 1] > 0.95
    assert loaded.layer == synthetic.SIGNAL_LAYER
    assert loaded.map_for(Item("Why?", ["Yes", "No"])) is loaded.map
    assert loaded.map_for(Item("Why?", ["Yes", "No"], correct="Yes")) is loaded.map
    assert loaded.map_for(Item("Why?", ["True", "False"], "True", "False")) is loaded.map


def test_a_side_that_misses_a_fold_is_served_by_a_fit_on_all(tmp_path):
    traces = mixed_formats("reading")
    odd = synthetic.item(99, options=["True", "False"], pragmatic="True", literal="False")
    rows = targets.current([*traces, synthetic.trace(odd, synthetic.step(30))])
    assert list(rows.sides()) == ["No", "Yes"]
    estimates = estimate(rows, rows.at(lambda trace, cuts: trace.residuals(synthetic.SIGNAL_LAYER)[cuts]))
    assert np.abs(estimates - rows.targets)[rows.trace == len(traces)].max() < 1.5


def test_scores_match_a_plain_computation():
    rows = targets.current(mixed_formats("reading"))
    scorer, random = Scorer(rows), np.random.default_rng(0)
    other = scorer.targets + 4 * random.normal(size=len(scorer.targets))
    table = pd.DataFrame({"ours": other + scorer.targets + rows.trace + random.normal(size=len(other))})
    table = table.assign(forced=scorer.targets, other=other)
    within = table - table.groupby(rows.trace).transform("mean")
    left = within - LinearRegression().fit(within[["other"]], within).predict(within[["other"]])
    ours = table["ours"].to_numpy()
    assert scorer.r(ours).value == pytest.approx(within["ours"].corr(within["forced"]))
    assert scorer.r(ours, without=other[:, None]).value == pytest.approx(left["ours"].corr(left["forced"]))
    assert pearson(ours, other, list(scorer.groups)).value == pytest.approx(scipy.stats.pearsonr(ours, other)[0])
    assert scorer.calibration(scorer.targets)["error"] == 0 < 0.3 < scorer.calibration(scorer.targets / 9)["error"]


def test_a_clock_scores_well_until_position_is_removed():
    rows = targets.current(synthetic.cancelling()[0])
    scorer = Scorer(rows)
    clock, truth = (scorer.score(values) for values in (-1.0 * rows.positions, scorer.targets))
    assert clock["within_r"].value > 0.6
    assert clock["adjusted_r"].value == pytest.approx(0, abs=0.01)
    assert truth["adjusted_r"].value == pytest.approx(1)


@pytest.mark.parametrize(("layer", "reads"), [(0, False), (1, True)])
def test_the_logit_lens_reads_an_answer_that_lies_along_its_rows(layer, reads):
    rows = targets.current(mixed_formats("answer"))
    lens = Lens(np.array([5, 6]), np.outer([1, -1], synthetic.DIRECTION), np.zeros(2), centred=False, epsilon=1e-6)
    assert (Scorer(rows).r(logit_lens(rows, lens, [layer])).value > 0.9) == reads


@pytest.mark.parametrize("remembered", [True, False])
def test_a_trace_of_a_cancelled_reading_and_a_foregone_conclusion_are_found_where_planted(tmp_path, remembered):
    traces = []
    for number in range(72):
        trace = synthetic.trace(synthetic.item(number), synthetic.step([20 + number // 4, 0, 99][number % 3]))
        if remembered:
            trace.source.arrays["trace", 0][:, :2] += [3 * (number % 3 == 0), 3 * (number % 3 == 2)]
        # Without that memory, the state holds nothing at all.
        traces.append(replace(trace, source=HeldResiduals({("trace", 0): trace.residuals(0)})))
    result = stages.probe(run := synthetic.run(tmp_path, traces))
    assert (result["cancelled"]["scores"]["probe"]["auc"] > 0.8) == remembered
    assert result["cancelled"]["scores"]["position"]["auc"] == pytest.approx(0.5, abs=0.15)
    assert (result["final"]["r"]["probe"][0]["value"] > 0.8) == remembered
    assert Probe.load(run.path / "probe-final.h5").target == "final"


@pytest.fixture
def marked(tmp_path):
    """Each cancellation passes through doubt, in a sentence of its own that begins with "Wait"."""
    traces = []
    for number in range(36):
        change = 999 if number % 3 == 0 else 40 + 4 * number
        tokens = [" so" if at % 5 else "." for at in range(1, 241)]
        reading = synthetic.step(change, 240).astype(float)
        if change < 240:
            tokens[change - 7 : change + 1] = [".", " Wait", " this", " =may", " be", " all", " here", "."]
            reading[change - 4 : change], reading[change : change + 4] = 0.5, -0.5
        traces.append(synthetic.trace(synthetic.item(number, group=str(number)), reading, tokens=tokens))
    return synthetic.run(tmp_path / "run", traces)


def late_tracks(run, tokens):
    return {t.id: t.log_odds_at(np.maximum(np.arange(t.thinking_tokens + 1) - tokens, 0)) for t in run.traces}


def test_a_cancellation_has_its_bounds_its_sentence_and_its_words(marked):
    result, rows = stages.locate(marked), pd.read_csv(marked.path / "cancellations.csv").dropna(subset="cut")
    assert list(rows["cut"]) == [40 + 4 * number for number in range(36) if number % 3]
    assert set(rows["cut_low"] - rows["cut"]) == {-7}
    assert set(rows["cut_high"] - rows["cut"]) == {4}
    assert set(rows["sentence"]) == {"Wait this =may be all here."}
    words = {row["word"]: row for row in result["words"]["top"]}
    assert (words["wait"]["before"], words["wait"]["elsewhere"]) == (24, 0)
    assert words["wait"]["p"] == pytest.approx(scipy.stats.fisher_exact([[24, 0], [0, 12]]).pvalue, abs=1e-6)
    assert "so" not in words
    survival = result["families"][0]["survival"]
    expected = [100 - 100 * (rows["cut"] <= position).sum() / 36 for position in survival["positions"]]
    assert survival["rate"]["value"] == pytest.approx(expected)


def test_neither_an_items_seeds_nor_a_familys_words_pass_for_a_cue(tmp_path):
    def one(number, word, cancels, seed=0, family="some"):
        item = synthetic.item(number, group=str(number), family=family)
        return synthetic.trace(item, synthetic.step(30 if cancels else 99), seed=seed, tokens=[word] * 60)

    traces = [one(0, " nora", True, seed) for seed in range(8)] + [one(n, " so", False) for n in range(1, 21)]
    traces += [one(n, " either", n > 21, family="or") for n in range(21, 41)]
    words = stages.locate(synthetic.run(tmp_path, traces))["words"]
    assert (words["cancellations"], words["unchanged"]) == (20, 21)
    assert [(row["word"], row["p"]) for row in words["top"]] == [("either", 1)]


def test_a_lag_is_measured_and_misses_and_false_alarms_count(marked):
    tracks = late_tracks(marked, 12)
    missed, flagged = marked.traces[1].id, marked.traces[0].id
    tracks |= {missed: np.full(241, 4.0), flagged: tracks[missed]}
    save_tracks(marked, {"probe": tracks, "text": {t.id: np.full(241, 4.0) for t in marked.traces}})
    result = stages.locate(marked)
    assert (result["lag"]["traces"], result["lag"]["mean"]["value"]) == (23, 12)
    assert (result["probe"]["found"], len(result["probe"]["pairs"])) == (23, 24)
    assert (result["probe"]["flagged"], result["probe"]["others"]) == (1, 12)
    assert result["rivals"]["text"]["recall"]["value"] == 0
    assert 30 < result["rivals"]["position"]["recall"]["value"] < 60
    offsets, rows = np.array(result["aligned"]["offsets"]), result["aligned"]["log_odds"]
    assert [offsets[np.array(rows[name]) < 0][0] for name in ("forced", "probe")] == [0, 12]


def test_a_copy_without_residuals_keeps_its_probe_results(tmp_path):
    run = synthetic.run(tmp_path / "run", synthetic.cancelling()[0])
    fitted = stages.probe(run)
    copy = Run.open(shutil.copytree(run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("residuals")))
    assert stages.probe(copy)["scores"] == fitted["scores"] == report(copy)["probe"]["scores"]
    assert len(load_tracks(copy)) == 30


def test_items_outside_the_train_split_are_scored_apart(tmp_path):
    """Only the `train` items have the reading in their residuals."""
    traces = [
        synthetic.trace(
            synthetic.item(n, split="train" if n < 40 else "test"), synthetic.step(12 + n % 30), signal=float(n < 40)
        )
        for n in range(50)
    ]
    run = synthetic.run(tmp_path, traces)
    scored, located = stages.probe(run), stages.locate(run)
    assert scored["held_out"]["traces"] == len(located["held_out"]["probe"]["pairs"]) == 10
    assert scored["held_out"]["within_r"]["high"] < scored["scores"]["probe"]["within_r"]["value"]
    assert located["held_out"]["probe"]["pairs"] == located["probe"]["pairs"][40:]


def test_knowing_the_side_earns_nothing_across_traces(tmp_path):
    """The residuals are noise, and the model leans to Yes however the question is put."""
    random = np.random.default_rng(0)
    traces = [
        synthetic.trace(t.item, random.normal(4 if t.item.target == "Yes" else -4, 1, 61), signal=0)
        for t in mixed_formats("answer")
    ]
    result = stages.probe(synthetic.run(tmp_path, traces))
    assert max(r["value"] for r in result["final"]["r"]["probe"]) < 0.4
    assert np.max(result["heat_map"]["r"]) < 0.4


def test_a_small_side_borrows_the_shared_fit(tmp_path):
    traces = [
        synthetic.trace(t.item, t.log_odds_at(np.arange(61)), signal=0.1)
        for n, t in enumerate(mixed_formats("reading"))
        if t.item.target == "Yes" or n < 24
    ]
    fit = ProbeFit.of(synthetic.run(tmp_path, traces))
    side, shared = (fit.fits[name].fits[Feature(synthetic.SIGNAL_LAYER)] for name in ("No", None))
    assert np.array_equal(side.weight[-1], shared.weight[-1])


@pytest.mark.parametrize("method", ["ridge", "logistic"])
def test_a_saved_probe_with_sides_is_scored_without_them_too(tmp_path, method):
    run = synthetic.run(tmp_path, mixed_formats("answer"))
    ProbeFit.of(run, method=method).probe.save(tmp_path / "saved.h5")
    result = stages.probe(run, use=tmp_path / "saved.h5")
    assert result["one_map"]["within_r"]["value"] < 0.5 < 0.9 < result["scores"]["probe"]["within_r"]["value"]
