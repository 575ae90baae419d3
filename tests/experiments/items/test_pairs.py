"""The set `pairs` keeps the reading apart from the answer, and holds back what it says it does."""

import re
from collections import Counter
from difflib import SequenceMatcher

import pandas as pd
import pytest

from secondthoughts.activations.item import with_joined_groups
from secondthoughts.experiments.items import as_row, load_items


@pytest.fixture(scope="module")
def rows():
    items = load_items("pairs")
    assert with_joined_groups(items) == items and len({item.prompt for item in items}) == len(items) == 576
    return pd.DataFrame(map(as_row, items))


def words(prompt):
    return re.findall(r"\w+", prompt)


def test_the_two_questions_of_a_pair_differ_in_one_short_phrase_and_in_their_answers(rows):
    for _, pair in rows.groupby("pair"):
        assert list(pair["pragmatic"]) == ["Yes", "No"] and list(pair["polarity"]) == ["plain", "flipped"]
        edits = SequenceMatcher(None, *map(words, pair["prompt"]), autojunk=False).get_opcodes()
        ((kind, start, end, *_),) = (edit for edit in edits if edit[0] != "equal")
        assert kind == "replace" and end - start <= 2


def test_twins_have_the_same_bag_of_words_and_only_one_is_rightly_literal(rows):
    for _, twins in rows.dropna(subset="cue").groupby(["group", "polarity"]):
        keeps, cancels = twins.to_dict("records")
        assert Counter(words(keeps["prompt"])) == Counter(words(cancels["prompt"]))
        assert cancels["correct"] == cancels["literal"] and pd.isna(keeps["correct"])


def test_some_wordings_cues_and_triggers_are_only_in_the_test_split(rows):
    seen, tested = rows[rows["split"] != "test"], rows[rows["split"] == "test"]
    assert set(seen["family"]) == {"some", "or", "rightly-cancelled"}
    assert {"modal", "scale", "presupposition"} < set(tested["family"])
    assert seen["variety"].nunique() == 7 and len(set(tested["variety"].dropna()) - set(seen["variety"])) == 3
    for part, phrasings in ((seen, "1234"), (tested, "12345")):
        scalars = part[part["family"].isin(["some", "or"])].groupby(["family", "frame"])["phrasing"]
        assert all(set(found) == set(phrasings) for _, found in scalars)


def test_each_cue_comes_with_both_words_and_both_frames(rows):
    for _, cued in rows[rows["cue"] == "keeps"].groupby("variety"):
        assert len(set(zip(cued["family"], cued["frame"], strict=True))) == 4
