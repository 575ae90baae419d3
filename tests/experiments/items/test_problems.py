"""Problems with free answers, in the shapes in which they are published and saved."""

import datetime
import json

import pandas as pd
import pytest

from secondthoughts.activations import UserError
from secondthoughts.experiments.items.columns import as_row
from secondthoughts.experiments.items.files import read_items
from secondthoughts.experiments.items.logs import read_log

GSM8K = [
    {"question": "Ann has 3 bags of 6.\nHow many?", "answer": "3*6=<<3*6=18>>18\n#### 18"},
    {"question": "What is 25 times 85?", "answer": "It is 2125.\n#### 2,125"},
]
SAVERS = {
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.json": lambda table, path: table.to_json(path, orient="records"),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "excel.csv": lambda table, path: table.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
}


def saved(folder, rows, name="a.jsonl"):
    SAVERS[name](pd.DataFrame(rows), folder / name)
    return folder / name


@pytest.mark.parametrize("name", SAVERS)
def test_gsm8k_needs_no_mapping(tmp_path, name):
    first, second = read_items(saved(tmp_path, [*GSM8K, GSM8K[0]], name), {})
    assert (first.correct, second.correct, first.options, first.extra) == ("18", "2125", (), {})
    assert first.prompt == "Ann has 3 bags of 6.\nHow many?\n\nPut your final answer in \\boxed{}."


@pytest.mark.parametrize("name", SAVERS)
def test_numbers_are_read_as_they_look(tmp_path, name):
    rows = [{"prompt": "Halve 5.", "correct": 2.5}, {"prompt": "Halve 0.", "correct": 0}]
    assert [item.correct for item in read_items(saved(tmp_path, rows, name), {})] in (["2.5", "0"], ["2.5", "0.0"])


def test_math_has_its_answer_in_a_box(tmp_path):
    rows = [
        {"problem": "Halve 1.", "solution": r"Not \boxed{2} but $\boxed{\frac{1}{2}}$.", "type": "Algebra"},
        {"problem": "Which?\n(A) circle\n(B) line", "solution": r"So $\boxed B$.", "type": "Algebra"},
        {"problem": "The roots?", "solution": r"\boxed{1,2}", "type": "Algebra"},
    ]
    items = read_items(saved(tmp_path, rows), {})
    assert [(item.correct, item.family) for item in items] == [
        (r"\frac{1}{2}", "Algebra"),
        ("B", "Algebra"),
        ("1,2", "Algebra"),
    ]
    (tmp_path / "again.jsonl").write_text("\n".join(json.dumps(as_row(item)) for item in items))
    assert read_items(tmp_path / "again.jsonl", {}) == items


def test_a_table_may_have_both_kinds(tmp_path):
    rows = [
        {"question": "Sum?", "choices": "[]", "answer": "#### 4"},
        {"question": "Odd?", "choices": "x|y", "answer": "B"},
    ]
    items = read_items(saved(tmp_path, rows, "a.csv"), {})
    assert [(item.options, item.correct) for item in items] == [((), "4"), (("A", "B"), "B")]


@pytest.mark.parametrize(
    ("rows", "name", "complaint"),
    [
        ([GSM8K[0], {"question": "Why?", "answer": None}], "a.csv", "row 3: It has no `options`, and no `correct`"),
        ([{"question": "Halve 5.", "answer": "2,5"}], "excel.csv", "row 2: The answer 2,5 may be one number or two"),
        ([{"question": "Halve 1.", "answer": datetime.date(2026, 1, 2)}], "a.xlsx", "row 2: `answer` is the date"),
        ([{"question": "How far?", "answer": "2,500"}], "excel.csv", "Write 2.500 or 2500 or 2, 500"),
        ([{"problem": "Sum?", "solution": "She has 7."}], "a.csv", "row 2: `solution` is a worked solution"),
        ([{"question": "Where?", "answer": ["Paris", "paris"]}], "a.jsonl", "holds several values"),
        ([{"prompt": "Odd?", "option": "Yes|No", "correct": "No"}], "a.csv", "seems to name a choice"),
        ([{"question": "Halve 1.", "answer": "2-Jan"}], "a.csv", "row 2: `answer` is the date"),
        ([{"question": "Which?", "first": "x", "second": "y", "answer": "B"}], "a.csv", "seems to name a choice"),
        ([{"question": "Which?", "opt1": "x", "opt2": "y", "answer": 1}], "a.jsonl", "seems to name a choice"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, rows, name, complaint):
    with pytest.raises(UserError, match=complaint):
        read_items(saved(tmp_path, rows, name), {})


def test_a_log_of_gsm8k_has_free_answers(tmp_path):
    row = {"doc": GSM8K[1], "target": GSM8K[1]["answer"], "arguments": [["25 times 85?"]], "resps": [["Hm</think>2"]]}
    (logged,) = read_log(saved(tmp_path, [row]), {})
    assert (logged.item.options, logged.item.correct) == ((), "2125")
