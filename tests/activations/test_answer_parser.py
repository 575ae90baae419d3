import random

import pytest

from secondthoughts.activations.answers import parse_answer

OPTIONS = [
    "Yes",
    "No",
    "A",
    "B",
    "C#",
    "C",
    "1",
    "10",
    "1.5",
    "-1",
    "New York",
    "New York City",
    "(x)",
    "a+b",
    "ja",
    "否",
]
FRAMES = [
    "{}",
    "{}.",
    "**{}**",
    "Answer: {}",
    "The answer is {}.",
    "\\boxed{{{}}}",
    "{}, because it rains.",
    "Hm.\n\n{}",
]
CHATTER = ["Let me think.", "It depends on the weather.", "Both seem possible", "\n", "**", "<b>", "(", "\\", "if so"]


@pytest.fixture(params=[range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)], ids=["few", "many"])
def cases(request):
    return [(chance, chance.sample(OPTIONS, chance.randint(2, 6))) for chance in map(random.Random, request.param)]


def test_a_stated_option_is_found_in_any_frame_case_and_order(cases):
    for chance, options in cases:
        text = chance.choice(FRAMES).format(chance.choice([str, str.lower, str.upper])(options[0]))
        assert parse_answer(text, chance.sample(options, len(options))) == options[0], (text, options)


def test_the_last_stated_answer_counts(cases):
    for chance, (first, second, *others) in cases:
        text = f"The answer is {first}. {chance.choice(CHATTER)}\nFinal answer: {second}"
        assert parse_answer(text, [first, second, *others]) == second, text


def test_a_text_without_an_option_commits_to_none(cases):
    for chance, options in cases:
        assert parse_answer(" ".join(chance.choices(CHATTER, k=chance.randrange(6))), options) == ""


def test_a_text_that_breaks_off_never_gives_another_option(cases):
    for chance, options in cases:
        text = chance.choice(FRAMES).format(options[0])
        for end in range(len(text)):
            assert parse_answer(text[:end], options, complete=False) in ("", options[0]), (text[:end], options)
