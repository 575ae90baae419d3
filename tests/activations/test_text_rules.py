"""The text rules decide the plain answers, and never give a wrong option."""

import csv
import json

import pytest

from secondthoughts.activations import Item, Run
from secondthoughts.activations.answers import parse_answer
from support import ROOT

YES_NO, LETTERS = ["Yes", "No"], list("ABCDEFGHIJ")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Yes", "Yes"),
        ("**No.** It does not follow.", "No"),
        ("no, since some may mean all", "No"),
        ("Yes, at first sight. But the answer is: No.", "No"),
        ("We get \\boxed{\\text{Yes}}", "Yes"),
        ("It does not follow.\n\nNo", "No"),
        ("Yes\n\nIf all were ripe, the answer would be No.", "Yes"),
        ("Yes. If all are ripe, the answer is No.", "Yes"),
        ("**Answer: Yes**\n\nNote: a strict logician would answer no.", "Yes"),
        ("On balance my answer would be no.", "No"),
        ("No. The answer is Yes if some includes all.", "No"),
        ("The correct option is No. That is clear.", "No"),
        ("No one can tell.", ""),
        ("Yes or No", ""),
        ("Nothing follows.", ""),
        ("", ""),
    ],
)
def test_written_answers_are_parsed(text, answer):
    assert parse_answer(text, ["Yes", "No"]) == answer


@pytest.mark.parametrize("options", [["1", "-1"], ["C", "C#"], ["a_b", "ab"], ["1", "1.5"]])
@pytest.mark.parametrize("frame", ["{}", "Answer: {}", "**{}**", "The answer is {}."])
def test_options_that_differ_by_a_sign_are_told_apart(options, frame):
    assert [parse_answer(frame.format(option), options) for option in options] == options


def test_text_that_was_cut_off_commits_to_nothing_at_its_end():
    assert parse_answer("No", ["Yes", "No"], complete=False) == ""
    assert parse_answer("No, it", ["Yes", "No"], complete=False) == "No"


@pytest.mark.parametrize(
    ("options", "text", "answer"),
    [
        (LETTERS, "I'd pick C.", "C"),
        (LETTERS, "I'm sure of it. I'll go with (F).", "F"),
        (LETTERS, "Option B is the correct answer.", "B"),
        (LETTERS, "D) Turnip\n\nA pea is no root.", "D"),
        (LETTERS, "The best option is E, since a stone sinks.", "E"),
        (YES_NO, "Answer: Yes\n\nA pedant's answer is No, though.", "Yes"),
        (YES_NO, "Yes, at first sight.\nAnswer: No", "No"),
        (YES_NO, "No.\n</think>\n\nYes", "Yes"),
        (YES_NO, '{"reason": "it rains", "answer": "yes"}', "Yes"),
        (["對", "錯"], "錯。", "錯"),
        (["15", "20"], "So the answer is 15 apples.", "15"),
        (["15", "20"], "Not 20. $\\boxed{15 \\text{ cm}}$", "15"),
    ],
)
def test_a_plain_answer_is_decided(options, text, answer):
    assert Item("Which?", options).parse(text) == answer


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (LETTERS, "I'm not sure."),
        (LETTERS, "A) is wrong, so it has to be the last."),
        (LETTERS, "A) Mars is too small. The gas giant wins."),
        (LETTERS, "A) Mars\nB) Venus\nC) Jupiter"),
        (LETTERS, "The answer is A, B and C."),
        (LETTERS, "The answer is A or B."),
        (LETTERS, "The wrong answer is A."),
        (YES_NO, "Yes, and no."),
        (YES_NO, "No.\n\nQuestion: Is the sky blue?\nAnswer: Yes"),
        (YES_NO, "Yes, if it is taken literally."),
        (YES_NO, "Yes. Wait, that cannot be right."),
        (YES_NO, "The answer is Yes. Actually, no."),
        (YES_NO, "Is the answer Yes? Hardly."),
        (YES_NO, "Yes\n\nOr rather:\n\nNo"),
        (["1", "2"], "1. Count the coins.\nThere are five."),
        (YES_NO, "I don't think the answer is yes."),
        (YES_NO, "At first glance, the answer is yes. It does not follow, though."),
        (YES_NO, "Yes, it's tempting to think so, but it doesn't follow."),
        (YES_NO, "The answer is Yes. Sorry, I meant No."),
        (YES_NO, "Yes.\n\nWould the reverse hold? The answer is no."),
        (YES_NO, "The answer is Yes. However, most people would say no."),
        (LETTERS, "I would pick A, but B is better."),
        (LETTERS, "Option A: incorrect. Option B is the one that fits."),
        (LETTERS, "The others are wrong: A, C, D."),
        (LETTERS, "The answer is A (Paris) or B (Rome)."),
        (LETTERS, "C. S. Lewis wrote it."),
        (["15", "20"], "20 apples, minus the 5 eaten, leaves 15 in the basket."),
        (["15", "20"], "The answer is 15 (apples) + 5 (pears) = 20."),
        (["15", "20"], "Tom has 15 apples left.\n\nCheck: 15 + 5 =\n20"),
        (["1", "2"], "Answer:\n1. Count the coins."),
        (["1", "2"], "Answer: -1"),
        (["2", "000"], "The answer is 2,000."),
        (["15", "12"], "Answer: 15 - 3 = 12"),
        (["15", "20"], "The answer is 15 million."),
        (["15", "20"], "A first answer is 15. Final answer: 150"),
    ],
)
def test_any_doubt_gives_no_option(options, text):
    assert Item("Which?", options).parse(text) == ""


def test_none_of_the_shared_cases_is_misread(shared):
    cases = [json.loads(line) for line in shared("cases/answers.jsonl").read_text().splitlines()]
    read = [Item("Which?", case["options"]).parse(case["text"]) for case in cases]
    assert all(found in (case["answer"], "") for found, case in zip(read, cases, strict=True))
    assert sum(found == case["answer"] for found, case in zip(read, cases, strict=True)) >= 14


def test_real_answers_are_coded_as_they_were_labelled():
    run = Run.open(ROOT / "reference" / "answers")
    with (run.path / "labels.csv").open() as file:
        labels = {row["item"]: row["answer"] for row in csv.DictReader(file)}
    by_rules = {trace.item.id: found for trace in run.traces if (found := trace.item.parse(trace.answer_text))}
    assert len(labels) == 300 and len(by_rules) > 200 and by_rules.items() <= labels.items()
    assert by_rules == {trace.item.id: trace.answer for trace in run.traces if trace.coded_by == "rules"}
    assert sum(trace.answer not in ("", labels[trace.item.id]) for trace in run.traces) <= 1
    assert sum(not trace.answer for trace in run.traces) <= 9
