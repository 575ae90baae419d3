"""`locate`, for the reading: its kinds, its three events, and the probe's turns with their sets."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from secondthoughts.experiments import stages
from secondthoughts.experiments.stages.hypotheses.compute import analyse
from secondthoughts.experiments.stages.hypotheses.markers import markers
from secondthoughts.experiments.stages.label.courses import ReadingCourse, starting_readings
from secondthoughts.experiments.stages.tracks import save_readings
from secondthoughts.probes import Reading
from support import stating, synthetic, worlds

CASES = [
    # The start, what the sentences state, the kind, and where the reading is entertained and turns last.
    (0, [0, 1, 0, -1], "entertained-then-cancelled", 12, 24),
    (1, [0, 0, -1, -1], "unspoken-then-cancelled", 0, 18),
    (1, [-1, 1, -1, 0], "entertained-then-cancelled", 0, 18),
    (0, [0, 0, -1, -1], "never-held", None, None),
    (1, [0, 1, 1, 0], "held", 0, None),
    (-1, [0, 1, 0, 0], "adopted", 12, 12),
    (0, [1, -1, 1, 0], "restored", 6, 18),
    (1, [0, 0, 0, 0], "unstated", 0, None),
]


def table(run, name="cancellations.csv"):
    return pd.read_csv(run.path / name).replace(np.nan, None)


def pair(number, stated, answers=None, **settings):
    return {stating.trace(stating.item(2 * number + side), stated, answers, **settings): stated for side in range(2)}


def test_a_start_takes_both_questions_of_a_true_pair():
    def starts(*traces):
        return list(starting_readings(worlds.run(traces)).values())

    plain, flipped = pair(0, [0], start=1)
    assert starts(plain, flipped) == [1, 1] and starts(*pair(0, [0], start=-1)) == [-1, -1]
    says_yes_to_both = pair(0, [0])
    same_side = stating.trace(stating.item(1, pragmatic="Yes", literal="No"), [0], start=1)
    assert starts(plain) == starts(*says_yes_to_both) == starts(plain, same_side) == []
    assert starts(*pair(0, [0], start=0.1)) == []


def test_each_course_has_its_kind_and_its_events(tmp_path):
    stated = {}
    for number, (start, sides, *_) in enumerate(CASES):
        stated |= pair(number, sides, start=start)
    run = stating.run(tmp_path, stated)
    counts = stages.locate(run).turns.overall
    found = table(run)[["reading_kind", "entertained_cut", "stated_cut"]][::2]
    assert list(found.itertuples(index=False)) == [case[2:] for case in CASES]
    assert (counts.cancelled.value, counts.entertained_then_cancelled.value, counts.several_turns) == pytest.approx(
        (300 / 7, 200 / 7, 4)
    )
    turns = table(run, "turns.csv").query("item == 'item-4'")
    assert list(zip(turns["cut"], turns["to"], turns["is_last"], strict=True)) == [
        (6, "literal", False),
        (12, "pragmatic", False),
        (18, "literal", True),
    ]


def test_an_answer_change_is_no_cancellation_and_follows_one_with_a_lag(tmp_path):
    falls, stays = [1, 1, 1, 1, -1, -1, -1], [1] * 7
    turning, holding, stated = [1, 0, -1, 0, 0, 0, -1], [1, 0, 0, 0, 0, 0, 1], {}
    for number in range(24):
        sides, answers = [(turning, falls), (turning, stays), (holding, falls), (turning, falls)][number % 4]
        stated |= pair(number, sides, answers, start=1, words={2: " Wait"})
    run = stating.run(tmp_path, stated)
    found, rows = stages.locate(run).turns, table(run)
    assert list(rows.loc[4, ["kind", "reading_kind", "answer_cut"]]) == ["held-then-cancelled", "held", None]
    assert list(rows.loc[0, ["stated_cut", "answer_cut"]]) == [18, 28]
    link = found.answers
    assert (link.turning, link.changing, link.lag.traces, link.lag.mean.value) == (36, 36, 24, 10)
    assert link.without_change.value == link.without_turn.value == pytest.approx(100 / 3)
    assert [row.word for row in found.openings.top if row.p < 0.05] == ["wait"]


def as_reading(chances):
    stating_, side = logit(chances[:, :2].sum(axis=1)), np.log(chances[:, 0] / chances[:, 1])
    return Reading(*(np.append(0, np.repeat(values, stating.LENGTH)) for values in (side, stating_, side)))


def test_misses_and_false_alarms_count(tmp_path):
    truth = [[1, 0, -1, 0, 0]] * 5 + [[1, 0, 0, 0, 0]] * 2
    seen = [[1, 0, -1, 0, 0], [1, 0, 0, -1, 0], [1, 0, 0, 0, -1], [1, 0, 0, 0, 0], [-1, 0, 1, 0, 0], *truth[4:6]]
    run = stating.run(tmp_path, {stating.trace(stating.item(4 * n), sides): sides for n, sides in enumerate(truth)})
    sure = [np.where(np.array(sides)[:, None] == [1, -1, 0], 0.998, 0.001) for sides in seen]
    save_readings(run, {"probe": {t.id: as_reading(chances) for t, chances in zip(run.traces, sure, strict=True)}})
    found = stages.locate(run).turns.detection["all"]["probe"]
    assert (found.turns, found.exact.value, found.near.value, found.false_alarms.value) == (5, 20, 40, 50)
    assert list(table(run)["reading_cut"]) == [18, 24, 30, None, 18, 18, None]
    assert list(table(run).loc[1, ["reading_low", "reading_high"]]) == [24, 24]


@pytest.mark.parametrize("confidence", [1, 3])
def test_the_sets_cover_as_promised_also_for_an_overconfident_probe(tmp_path, confidence):
    random, stated, readings = np.random.default_rng(0), {}, {}
    for number in range(200):
        chances = random.dirichlet([0.2, 0.2, 0.4], 8) * 0.97 + 0.01
        sides = [random.choice([1, -1, 0], p=row) for row in chances]
        stated[trace := stating.trace(stating.item(4 * number), sides)] = sides
        readings[trace.id] = as_reading(chances**confidence / (chances**confidence).sum(axis=1, keepdims=True))
    save_readings(run := stating.run(tmp_path, stated), {"probe": readings})
    found = stages.locate(run).turns.detection["all"]["probe"]
    assert 77 < found.covered.value < 88 and found.set_size.value < 4
    assert found.is_calibrated and table(run).dropna(subset="reading_cut")["reading_low"].notna().all()


def test_thinking_that_states_nothing_is_no_evidence_against_a_cancellation(tmp_path):
    run = worlds.run(worlds.traces("some", {"off": 90, "natural": 30}))
    assert {row.id: row.verdict for row in analyse(run).hypotheses}["H7"] == "not run"
    assert stages.locate(stating.run(tmp_path, pair(0, [0, 0], [1, -1], start=1))).turns is None


def test_a_marker_that_opens_every_sentence_is_no_sign_of_a_cancellation():
    """The sentences are longer than the window."""
    courses = []
    for number in range(20):
        tokens = [" However", *[" so"] * (28 + number), "."] * 4
        trace = synthetic.trace(synthetic.item(number), np.zeros(len(tokens) + 1), tokens=tokens)
        courses.append(ReadingCourse(trace, 0, np.array([1, 0, -1 if number % 2 else 1, 0])))
    assert markers(courses).excess.value == 0
