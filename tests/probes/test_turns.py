"""Turns of the reading, against an enumeration of all labellings."""

from itertools import product

import numpy as np
import pytest

from secondthoughts.probes.turns import SIDES, last_turn_chances, likeliest_turns, turns_of


def test_a_turn_gives_up_the_last_stated_reading_or_the_starting_one():
    stated = [0, -1, -1, 0, 1, 0, -1]
    assert turns_of(stated) == turns_of(stated, -1) == [(4, 1), (6, -1)]
    assert turns_of(stated, 1) == [(1, -1), (4, 1), (6, -1)]
    assert turns_of([0, 0], 1) == []


@pytest.mark.parametrize("start", [-1, 0, 1])
def test_the_chances_of_the_last_turn_are_those_of_all_labellings(start):
    chances, expected = np.random.default_rng(start + 1).dirichlet([1, 1, 1], 5), np.zeros((5, 2))
    for columns in product(range(3), repeat=5):
        if turns := turns_of([(*SIDES, 0)[column] for column in columns], start):
            expected[turns[-1].sentence, SIDES.index(turns[-1].to)] += chances[range(5), columns].prod()
    np.testing.assert_allclose(last_turn_chances(chances[:, :2], start), expected, atol=1e-12)


def test_nearly_sure_labels_give_their_own_turns():
    random = np.random.default_rng(0)
    for _ in range(100):
        stated, start = random.integers(-1, 2, random.integers(1, 12)), int(random.integers(-1, 2))
        chances = np.where(stated[:, None] == SIDES, 0.99, 0.002)
        assert likeliest_turns(chances, start) == turns_of(stated, start)
