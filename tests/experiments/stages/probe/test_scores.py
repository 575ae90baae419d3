"""How estimates are scored against the forced answers."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression

from secondthoughts.activations import Lens
from secondthoughts.experiments.stages.probe.scores import Scorer
from secondthoughts.experiments.statistics.intervals import pearson
from secondthoughts.probes.fitting import targets
from secondthoughts.probes.fitting.baselines import lens_log_odds, logit_lens
from support import synthetic
from support.synthetic import mixed_formats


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
    assert scorer.calibration(scorer.targets).error == 0 < 0.3 < scorer.calibration(scorer.targets / 9).error


def test_a_clock_scores_well_until_position_is_removed():
    rows = targets.current(synthetic.cancelling()[0])
    scorer = Scorer(rows)
    clock, truth = (scorer.score(values) for values in (-1.0 * rows.positions, scorer.targets))
    assert clock.within_r.value > 0.6
    assert clock.adjusted_r.value == pytest.approx(0, abs=0.01)
    assert truth.adjusted_r.value == pytest.approx(1)


@pytest.mark.parametrize(("layer", "reads"), [(0, False), (1, True)])
def test_the_logit_lens_reads_an_answer_that_lies_along_its_rows(layer, reads):
    rows = targets.current(mixed_formats("answer"))
    lens = Lens(np.array([5, 6]), np.outer([1, -1], synthetic.DIRECTION), np.zeros(2), centred=False, epsilon=1e-6)
    log_odds = {trace.id: lens_log_odds(trace, lens, [layer]) for trace in rows.traces}
    assert (Scorer(rows).r(logit_lens(rows, log_odds)).value > 0.9) == reads
