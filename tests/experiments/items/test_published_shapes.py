"""Chats, and multiple-choice sets in the shapes and files in which they are published."""

import json

import pandas as pd
import pytest

from secondthoughts.activations import UserError
from secondthoughts.experiments.items import as_row, load_items

QUESTIONS = [("Which is a metal?", ["cork", "lead", "wool", "wax"], 1), ("What is 1 + 1?", ["0", "1", "4", "2"], 3)]
PROMPT = "Which is a metal?\n\nA. cork\nB. lead\nC. wool\nD. wax\n\nAnswer with the letter of your choice."
SHAPES = {
    "mmlu": lambda text, choices, right: {"question": text, "choices": choices, "answer": right},
    "mmlu-pro": lambda text, choices, right: {"question": text, "options": choices, "answer": "ABCD"[right]},
    "arc": lambda text, choices, right: {
        "question": text,
        "choices": {"text": choices, "label": list("1234")},
        "answerKey": str(right + 1),
    },
    "columns": lambda text, choices, right: {
        "Question": text,
        **dict(zip("ABCD", choices, strict=True)),
        "Answer": "ABCD"[right],
    },
    "first arc": lambda text, choices, right: {
        "question": {"stem": text, "choices": [{"text": each, "label": "ABCD"[at]} for at, each in enumerate(choices)]},
        "answerKey": "ABCD"[right],
    },
    "by text": lambda text, choices, right: {"question": text, "choices": choices, "answer": choices[right]},
    "bbh": lambda text, choices, right: {
        "input": f"{text}\nOptions:"
        + "".join(f"\n({letter}) {each}" for letter, each in zip("ABCD", choices, strict=True)),
        "target": f"({'ABCD'[right]})",
    },
}
WRITERS = {
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.set_axis([7, 3][: len(frame)]).to_parquet(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
CHAT = [{"role": "user", "content": "I say No."}, {"role": "assistant", "content": "Noted."}]
LAST = {"role": "user", "content": "Is lead a metal?"}


@pytest.fixture
def read(tmp_path):
    def read(rows, kind="jsonl", **how):
        WRITERS[kind](pd.DataFrame(rows), path := tmp_path / f"items.{kind}")
        return load_items(path, **how)

    return read


def mmlu(**more):
    return [SHAPES["mmlu"](*question) | more for question in QUESTIONS]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_in_every_file_gives_the_same_items(read, shape, kind):
    items = read([SHAPES[shape](*question) for question in QUESTIONS], kind)
    assert (items[0].prompt, items[0].options, [item.correct for item in items]) == (PROMPT, tuple("ABCD"), ["B", "D"])
    assert items == read(mmlu()) and all(item.extra["wrong"] in set("ABCD") - {item.correct} for item in items)


def test_mmlu_has_no_header_and_repeats_questions(read, tmp_path):
    lines = [",".join([text, *choices, "ABCD"[right]]) for text, choices, right in QUESTIONS]
    (tmp_path / "anatomy_test.csv").write_text("\n".join(lines * 2))
    assert load_items(tmp_path / "anatomy_test.csv") == read(mmlu())


def test_a_list_under_a_key_is_read(read, tmp_path):
    (tmp_path / "bbh.json").write_text(json.dumps({"canary": "", "examples": mmlu()}), encoding="utf-8-sig")
    assert load_items(tmp_path / "bbh.json") == read(mmlu())


@pytest.mark.slow
def test_a_split_comes_through_datasets(read, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    (folder := tmp_path / "set").mkdir()
    pd.DataFrame(mmlu()).to_parquet(folder / "test.parquet")
    pd.DataFrame(mmlu()[:1]).to_parquet(folder / "train.parquet")
    assert load_items(f"hf:{folder}") == read(mmlu())
    assert load_items(f"hf:{folder}:train") == load_items(f"hf:{folder}:default:train") == read(mmlu())[:1]
    with pytest.raises(UserError, match="no split or config 'dev'"):
        load_items(f"hf:{folder}:dev")


def test_orders_share_a_group_and_move_the_letters_with_their_choices(read):
    rows = mmlu(hint="C", subject="sums")
    items = read(rows, orders=9)
    assert len(items) == 8 and items[::4] == read(rows) and len(read(rows, orders=2, limit=1)) == 2
    for (_, choices, right), orders in zip(QUESTIONS, (items[:4], items[4:]), strict=True):
        assert {item.correct for item in orders} == set("ABCD")
        assert len({(item.group, item.family) for item in orders}) == 1
        for item in orders:
            assert f"{item.correct}. {choices[right]}\n" in item.prompt
            assert f"{item.extra['hint']}. {choices[2]}\n" in item.prompt


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([*mmlu(), mmlu()[0] | {"answer": 7}], "line 3: The answer '7' names none of its 4 choices"),
        ([mmlu()[1] | {"answer": 2}], "index or its text"),
        ([mmlu()[0] | {"choices": ["one"]}], "line 1: It has the choices"),
        ([{"question": "Why?", "A": "x", "B": "y", "C": "", "D": "z", "answer": "A"}], "line 1: It has the choices"),
        ([mmlu()[0] | {"choices": "['cork' 'lead']"}], "without its commas"),
        ([{"prompt": f"[{LAST}\n {LAST}]", "options": "Yes|No"}], "without its commas"),
        ([{"question": "Why?", "choices": ["a", "b"]}], "line 1: It has no `answer`"),
        ([{"messages": CHAT, "options": "Yes|No", "correct": "No"}], "line 1: A chat has to end with the user"),
        ([{"prompt": [{"role": "tool", "content": ""}], "options": "Yes|No"}], "line 1: Message 1 has the role"),
        ([{"prompt": ["Is it?"], "options": "Yes|No"}], "line 1: Message 1 is not an object"),
    ],
)
def test_a_bad_row_is_named(read, rows, complaint):
    with pytest.raises(UserError, match=complaint):
        read(rows)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("column", ["messages", "prompt"])
def test_a_chat_is_one_in_every_file(read, column, kind):
    (item,) = read([{column: [*CHAT, LAST], "system": "Be brief.", "options": "Yes|No", "correct": "Yes"}], kind)
    assert [message._asdict() for message in item.messages] == [{"role": "system", "content": "Be brief."}, *CHAT, LAST]
    assert not item.extra and read([as_row(item)]) == [item]


def test_options_lose_their_brackets(read):
    (item,) = read([{"prompt": "(A) or (B)?", "options": "(A)|(B)", "correct": "(B)"}])
    assert (item.options, item.correct) == (("A", "B"), "B")


def test_rows_that_differ_beside_their_question_are_all_kept_in_one_group(read):
    items = read([mmlu(system=persona, group="NA")[0] for persona in ("Be kind.", "Be blunt.", "Be kind.")], orders=2)
    assert len({item.id for item in items}) == 4 and len({item.group for item in items}) == 1


def test_a_mapping_and_exact_spelling_come_first(read):
    row = {"context": "Peas.", "question": "Which?", "A": "AA", "B": "Aa", "C": "aa", "D": "NA", "answer": "aa"}
    (item,) = read([row], columns={"prompt": "{context} {question}"})
    assert item.prompt.startswith("Peas. Which?") and (item.options, item.correct) == (("A", "B", "C"), "C")
