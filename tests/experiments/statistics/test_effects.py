"""The one definition of an effect, in a simulation whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from secondthoughts.experiments.display.phrases import direction
from secondthoughts.experiments.statistics.effects import effect_of, pair


@pytest.mark.slow
def test_missing_answers_that_depend_on_the_answer_make_no_false_finding():
    """Thinking changes nothing here, and up to 60% of the thinking traces that would say No have no answer."""
    random, found, found_by_survivors = np.random.default_rng(0), 0, 0
    items = pd.DataFrame({"group": list(map(str, range(100))), "item": list(map(str, range(100)))})
    for lost in np.linspace(0, 0.6, 100):
        before, after = 100.0 * random.integers(2, size=(2, 100))
        after[(after == 0) & (random.random(100) < lost)] = np.nan
        pairs = pair(items.assign(written=before), items.assign(written=after), "written")
        found += abs(direction(effect_of(pairs)))
        found_by_survivors += abs(direction(effect_of(pairs.dropna())))
    assert found <= 5 and found_by_survivors >= 15
