import numpy as np
import pytest

from secondthoughts.probes import Course, follow, follow_track


@pytest.mark.parametrize(
    ("log_odds", "kind", "cut"),
    [
        ([3, 3, 2, 4], "held", None),
        ([-3, -3, -2, -4], "never-held", None),
        ([3, 2, -0.5, -4], "held-then-cancelled", 32),
        ([3, -2, -2, -4], "held-then-cancelled", 16),
        ([-2, 2, 3, -2, -4], "entertained-then-cancelled", 48),
        ([0.2, 2, 3, -2, -4], "held-then-cancelled", 48),
        ([-0.2, 2, 3, -2, -4], "entertained-then-cancelled", 48),
        ([-2, -2, 3, 3], "adopted-late", None),
        ([3, -2, -2, 3, 3], "wavering", None),
        ([3, -2, -2, 3, 3, -2, -2], "wavering", 80),
        ([0.5, -0.5, 0.5, 0], "undecided", None),
        # One noisy cut is no change, wherever it is.
        ([3, 3, -4, 3, 3], "held", None),
        ([-3, -3, 4, -3, -3], "never-held", None),
        ([3, 3, 3, -4], "wavering", None),
        ([3, 3, -3, -3, 2, -3, -3], "held-then-cancelled", 32),
        # Nor is one without a margin.
        ([3, 3, -0.5, -0.5], "wavering", None),
        ([0.5, 0.5, -3, -3], "never-held", None),
    ],
)
def test_a_curve_is_sorted_into_its_kind(log_odds, kind, cut):
    assert follow(16 * np.arange(len(log_odds)), np.array(log_odds, float)) == Course(kind, cut)


def test_persistence_is_counted_in_tokens():
    dip = np.array([3.0] * 20 + [-3] * 5 + [3] * 20)
    assert follow(np.arange(45), dip).kind == "held"
    assert follow(4 * np.arange(45), dip).kind == "wavering"


def test_a_track_is_narrowed_to_its_token_and_may_flicker_between_cuts():
    track = np.where(np.arange(101) < 37, 3.0, -3.0)
    track[66:78] = 3
    assert follow(np.arange(101), track) == Course("wavering", 78)
    assert follow_track(track) == Course("held-then-cancelled", 37)
