"""A trace's sentences, however its text is cut into tokens."""

import random
import re

import pytest

from secondthoughts.activations.sentences import split_sentences

CASES = [
    "Some are ripe.| Are all?| No!| Hmm",
    "It is 3.5 or 0.25.| That was in 1990.| then it fell.",
    "The options:\n|1. Some are.\n|2. All are.| Or none.\n\n|- a point\n|**3.** The last",
    'She says: "Some are ripe. Others are not."| So "some" is vague.| "Is it all?" she asks.',
    "He said “Wait. No.”| Then 'Yes. Fine' came.| It isn't all.| It's Nora's.",
    "Take a case, e.g. Dr. Lee vs. Mr. Day.| Apples, pears, etc. are fruit.| Well... maybe not.",
    'A 5" nail is short.| A 9" nail is not.',
    "(That is one case.)| The answer is **No.**| Choose option B.| Fine.",
    "Steps: 1. Read it.| 2. Think.| The answer is 4.| Yes.",
    "The U.S. law holds at 5 p.m. today, approx. ten times.| E.g. this.| It is in the U.S.| Fine.",
    "苹果 etc。|一些熟了。|都熟了吗\uff1f",
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("pattern", [r"(?s).", r" ?\w+| ?[^\w\s]|\s"])
def test_sentences_end_where_a_reader_would_end_them(case, pattern):
    tokens = re.findall(pattern, case.replace("|", ""))
    assert [sentence.text for sentence in split_sentences(tokens)] == [part.strip() for part in case.split("|")]


def test_a_token_that_closes_a_sentence_and_its_line_ends_that_sentence():
    assert split_sentences(["Yes", ".\n\n", "No", ".", "\n"]) == [(0, 2, "Yes."), (2, 5, "No.")]
    assert split_sentences([]) == split_sentences(["\n", " "]) == []


@pytest.mark.parametrize("seed", range(5))
def test_the_sentences_hold_every_token_once(seed):
    pieces = ["A", " b", ".", ". C", '"', "?", "\n", " ", "", "1", "e.g", "'", ".\n\n"]
    for tokens in (random.Random(f"{seed} {n}").choices(pieces, k=30) for n in range(100)):
        starts, ends, texts = zip(*split_sentences(tokens), strict=True)
        assert starts == (0, *ends[:-1]) and ends[-1] == len(tokens) and all(texts)
