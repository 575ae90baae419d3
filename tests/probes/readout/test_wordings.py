"""A promise about new wordings is calibrated on wordings that the map never saw."""

from dataclasses import replace

import numpy as np
import pytest

from secondthoughts.activations.residuals import HeldResiduals
from secondthoughts.probes import Promise, TooFewTraces, fit_readout
from secondthoughts.probes.readout.signals import final_answer
from support import synthetic

WORDINGS = 10


def worded(number, wording):
    """Every trace ends on No. A wording shows in an axis of its own, whose sign a map can only learn by heart."""
    is_kept = wording % 2 == 0
    asked = synthetic.item(number, extra={"wording": str(wording)}, correct=None if is_kept else "No")
    made = synthetic.trace(asked, synthetic.step(8, 16), signal=3)
    arrays = {
        key: rows + 6 * np.eye(synthetic.WIDTH, dtype="f")[-1 - wording] for key, rows in made.source.arrays.items()
    }
    return replace(made, source=HeldResiduals(arrays))


@pytest.mark.slow
def test_a_rule_that_knows_its_wordings_by_heart_gains_nothing_with_wordings_held_out(tmp_path):
    run = synthetic.run(tmp_path, [worded(number, number % WORDINGS) for number in range(120)])
    usual, wary = (fit_readout(run, promise=Promise(tolerance=20), new_wordings=new) for new in (False, True))

    def changed(fit):
        endings, signals = fit.calibrated.endings(), fit.calibrated.applied
        traces = [trace for trace in fit.calibrated.split.calibrating if not trace.item.correct]
        return np.mean([signals[trace].answers[endings[trace]] != final_answer(trace) for trace in traces])

    assert changed(usual) > 0.7 > 0.3 > changed(wary)
    assert "over 5 wordings that were each held out" in str(wary.readout.calibration)
    assert wary.readout.domain.limit > usual.readout.domain.limit


def test_too_few_wordings_are_refused(tmp_path):
    run = synthetic.run(tmp_path, [worded(number, number % 2) for number in range(12)])
    with pytest.raises(TooFewTraces, match="tell 2 apart"):
        fit_readout(run, "settled", new_wordings=True)
