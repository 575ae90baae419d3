"""R(t), on runs whose truth is known."""

from dataclasses import replace

import pytest

from secondthoughts.experiments.stages.curves.compute import curves
from secondthoughts.experiments.stages.curves.section import CURVES, leading
from support import synthetic, worlds
from support.worlds import FALL, findings


def test_a_finished_trace_keeps_its_last_value():
    traces = [synthetic.trace(synthetic.item(n), synthetic.step(4, length)) for n, length in enumerate((8, 8, 8))]
    traces.append(synthetic.trace(synthetic.item(3), synthetic.step(12, 20, before=-4, after=4)))
    (curve,) = curves(worlds.run(traces)).curves
    assert curve.positions.tolist() == [0, 4, 8, 12, 16, 20]
    assert curve.rate.value.tolist() == [75, 0, 0, 25, 25, 25]
    assert curve.lost.value.tolist() == [0, 75, 75, 75, 75, 75]
    assert curve.gained.value.tolist() == [0, 0, 0, 25, 25, 25]
    assert curve.running.tolist() == [100, 100, 25, 25, 25, 0]


@pytest.mark.parametrize(("sign", "said"), [(1, "its questions fall too"), (-1, "points to a drift")])
def test_flipped_questions_tell_a_real_fall_from_a_drift(sign, said):
    straight = [synthetic.item(2 * n, extra={"format": "inference"}) for n in range(8)]
    flipped = [synthetic.item(2 * n + 1, pragmatic="No", literal="Yes", extra={"format": "flipped"}) for n in range(8)]
    traces = [synthetic.trace(item, synthetic.step(30)) for item in straight]
    traces += [synthetic.trace(item, sign * synthetic.step(30)) for item in flipped]
    assert said in findings(CURVES, worlds.run(traces))[-1]
    third = [replace(item, id=f"{item.id}-third", extra={"format": "felicity"}) for item in flipped]
    traces += [synthetic.trace(item, -sign * synthetic.step(30)) for item in third]
    assert "depends on the wording" in " ".join(findings(CURVES, worlds.run(traces)))


def test_a_users_wordings_all_have_their_curves_and_free_text_has_none():
    run = worlds.run(*(worlds.traces(family, FALL, 2, wording=wording) for family in "abcde" for wording in "123"))
    assert len(leading(curves(run))) == 15
    noted = [worlds.traces("some", FALL, 1, wording=f"Sentence {number}") for number in range(20)]
    assert [(row.format, row.traces) for row in curves(worlds.run(*noted)).curves] == [("", 20)]
