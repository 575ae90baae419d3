"""Where reversals are put, which words come before them, and how the probe's compare."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.tracks import save_tracks
from support import synthetic


@pytest.fixture
def marked(tmp_path):
    """Each reversal passes through doubt, in a sentence of its own that begins with "Wait"."""
    traces = []
    for number in range(36):
        change = 999 if number % 3 == 0 else 40 + 4 * number
        tokens = [" so" if at % 5 else "." for at in range(1, 241)]
        log_odds = synthetic.step(change, 240).astype(float)
        if change < 240:
            tokens[change - 7 : change + 1] = [".", " Wait", " this", " =may", " be", " all", " here", "."]
            log_odds[change - 4 : change], log_odds[change : change + 4] = 0.5, -0.5
        traces.append(synthetic.trace(synthetic.item(number, group=str(number)), log_odds, tokens=tokens))
    return synthetic.run(tmp_path / "run", traces)


def late_tracks(run, tokens):
    return {t.id: t.log_odds_at(np.maximum(np.arange(t.thinking_tokens + 1) - tokens, 0)) for t in run.traces}


def test_a_reversal_has_its_bounds_its_sentence_and_its_words(marked):
    result, rows = stages.locate(marked), pd.read_csv(marked.path / "cancellations.csv").dropna(subset="cut")
    assert list(rows["cut"]) == [40 + 4 * number for number in range(36) if number % 3]
    assert set(rows["cut_low"] - rows["cut"]) == {-7}
    assert set(rows["cut_high"] - rows["cut"]) == {4}
    assert set(rows["sentence"]) == {"Wait this =may be all here."}
    words = {row.word: row for row in result.words.top}
    assert (words["wait"].before, words["wait"].elsewhere) == (24, 0)
    assert words["wait"].p == pytest.approx(scipy.stats.fisher_exact([[24, 0], [0, 12]]).pvalue, abs=1e-6)
    assert "so" not in words
    survival = result.families[0].survival
    expected = [100 - 100 * (rows["cut"] <= position).sum() / 36 for position in survival.positions]
    assert survival.rate.value.tolist() == pytest.approx(expected)


def test_neither_an_items_seeds_nor_a_familys_words_pass_for_a_cue(tmp_path):
    def saying(number, word, reverses, seed=0, family="some"):
        item = synthetic.item(number, group=str(number), family=family)
        return synthetic.trace(item, synthetic.step(30 if reverses else 99), seed=seed, tokens=[word] * 60)

    traces = [saying(0, " nora", True, seed) for seed in range(8)] + [saying(n, " so", False) for n in range(1, 21)]
    traces += [saying(n, " either", n > 21, family="or") for n in range(21, 41)]
    words = stages.locate(synthetic.run(tmp_path, traces)).words
    assert (words.cancellations, words.unchanged) == (20, 21)
    assert [(row.word, row.p) for row in words.top] == [("either", 1)]


def test_a_lag_is_measured_and_misses_and_false_alarms_count(marked):
    tracks = late_tracks(marked, 12)
    missed, flagged = marked.traces[1].id, marked.traces[0].id
    tracks |= {missed: np.full(241, 4.0), flagged: tracks[missed]}
    save_tracks(marked, {"probe": tracks, "text": {t.id: np.full(241, 4.0) for t in marked.traces}})
    result = stages.locate(marked)
    assert (result.lag.traces, result.lag.mean.value) == (23, 12)
    assert (result.probe.found, len(result.probe.pairs)) == (23, 24)
    assert (result.probe.flagged, result.probe.others) == (1, 12)
    assert result.rivals["text"].recall.value == 0
    assert 30 < result.rivals["position"].recall.value < 60
    offsets, rows = result.aligned.offsets, result.aligned.log_odds
    assert [offsets[rows[name] < 0][0] for name in ("forced", "probe")] == [0, 12]
