"""A probe says which questions are like those that it was fitted on."""

import numpy as np
import pytest

from secondthoughts.probes import Probe, ProbeFit
from support import synthetic
from support.synthetic import of_kind


@pytest.mark.slow
def test_a_probe_covers_a_question_only_with_the_pragmatic_answer_on_its_own_side(tmp_path):
    flipped = {"pragmatic": "No", "literal": "Yes"}
    traces = [of_kind(number, 1, **flipped) if number % 2 else of_kind(number, 0) for number in range(160)]
    ProbeFit.of(synthetic.run(tmp_path / "run", traces)).probe.save(tmp_path / "probe.h5")
    probe = Probe.load(tmp_path / "probe.h5")

    def covered(kind, **labels):
        return np.mean([probe.covers(of_kind(number, kind, **labels)) for number in range(200, 240)])

    assert covered(0) > 0.75 and covered(1, **flipped) > 0.75
    assert covered(1) == covered(0, **flipped) == covered(2) == covered(0, pragmatic=None, literal=None) == 0


def test_a_probe_with_too_few_groups_on_each_side_covers_neither(tmp_path):
    sides = {"pragmatic": "Yes", "literal": "No"}, {"pragmatic": "No", "literal": "Yes"}
    traces = [of_kind(2 * number, number % 2, **sides[number % 2]) for number in range(8)]
    assert not any(map(ProbeFit.of(synthetic.run(tmp_path, traces)).probe.covers, traces))


def test_a_probe_for_the_correct_answer_among_many_covers_no_question_without_one(tmp_path):
    def lettered(number, correct):
        options = [f"A{number}", f"B{number}"]
        return of_kind(number, 0, options=options, pragmatic=None, literal=None, correct=correct and options[1])

    probe = ProbeFit.of(synthetic.run(tmp_path, [lettered(number, True) for number in range(40)])).probe
    assert probe.covers(lettered(1, True)) and not probe.covers(lettered(1, None))
