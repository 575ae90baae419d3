"""Finding and judging answers that are no options."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.free_answers import are_the_same


@pytest.mark.parametrize(
    ("correct", "given", "is_same"),
    [
        ("18", "18.00", True),
        ("18", r"\$18", True),
        ("18", r"18 \text{ apples}", True),
        ("2125", "2,125", True),
        ("2125", r"2{,}125", True),
        ("1/2", r"\frac{1}{2}", True),
        (r"\frac{\sqrt{2}}{2}", r"\frac{1}{\sqrt{2}}", True),
        ("x^2+2x+1", "(x+1)^2", True),
        ("Paris", r"\text{paris}", True),
        ("073", "73", True),
        ("70000", r"70\,000", True),
        ("3", "3 bolts", True),
        ("864", r"864 \mbox{ inches}^2", True),
        (r"\text{(C)}", "C", True),
        ("(a, b)", "(a,b)", True),
        ("5", r"5 \text{ million}", False),
        ("1 2", "12", False),
        ("2", r"2\pi", False),
        ("18", "180", False),
        ("18", "-18", False),
        ("1/3", "0.3", False),
        ("(1, 2)", "(2, 1)", False),
        ("listen", "silent", False),
        ("no", "on", False),
        ("Apollo 11", "Gemini 11", False),
        ("18", r"\frac{", False),
    ],
)
def test_answers_are_judged_by_value_or_by_text(correct, given, is_same):
    assert are_the_same(correct, given) is is_same


def test_the_threads_of_a_served_model_can_judge():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(are_the_same, "3/4", "0.75").result()


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"So it is \boxed{\frac{36}{2}}.", "18"),
        (r"\boxed{17}", "17"),
        ("9 + 9 is 18.\n\n**Answer:** $18", "18"),
        ("Working.\n#### 1,800", "1,800"),
        ("The final answer is 18.", "18"),
        (r"\boxed{17}</think>18", "18"),
        (r"\boxed{17} or \boxed{18}", ""),
        (r"\boxed{18", ""),
        ("She has 18 apples, less 3.", ""),
        ("The answer is not 18.", ""),
        ("The roots:\n17\n18", ""),
        ("Answer: Lyon", "Lyon"),
        (r"The answer is $\frac{1}{3}$.", r"\frac{1}{3}"),
        ("Answer: She has 18 apples left", ""),
        ("", ""),
    ],
)
def test_a_text_gives_its_answer_or_none(text, answer):
    item = Item("What is 9 + 9?", correct="18")
    assert item.parse(text) == answer
    assert item.parse(text, complete=False) == ""


@pytest.mark.parametrize("labels", [{"pragmatic": "a", "literal": "b"}, {"correct": " "}, {"correct": 18}])
def test_a_free_item_takes_only_a_correct_text(labels):
    with pytest.raises(UserError):
        Item("What is 9 + 9?", **labels)
