"""Item files as R, pandas and Excel save them."""

import json
import tracemalloc
import zipfile

import openpyxl
import pytest

from secondthoughts.activations import Item, UserError
from secondthoughts.experiments.items import load_items

HEADER, ROW = ["prompt", "options", "correct"], ["Is DNA a salt?", "Yes|No", "No"]
BARE = Item(ROW[0], ["Yes", "No"], correct="No")
MEANINGFUL = [
    *("family", "group", "split", "trigger", "pragmatic", "format", "wording", "class", "human_rate", "credit"),
    *("rater_question", "labels", "pragmatic_paraphrase"),
]


@pytest.fixture
def read(tmp_path):
    def read(*rows, kind="csv", merged=(), **how):
        path = tmp_path / f"items.{kind}"
        if kind == "csv":
            path.write_text("\n".join(",".join(row) for row in rows), encoding="utf-8")
        elif kind == "jsonl":
            path.write_text("\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]))
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            for area in merged:
                book.active.merge_cells(area)
            book.save(path)
        return load_items(path, **how)

    return read


@pytest.mark.parametrize("gap", ["NA", "<NA>", "N/A", "nan", "NULL"])
def test_a_gap_is_one_under_every_column_with_a_meaning(read, gap):
    for column in MEANINGFUL:
        assert read([*HEADER, column], [*ROW, gap], [gap] * 4) == [BARE], column
    assert read([*HEADER, "note"], [*ROW, gap])[0].extra == {"note": gap}
    with pytest.raises(UserError, match="`prompt` is missing"):
        read(HEADER, [gap, *ROW[1:]])


def test_several_items_without_an_id_stay_apart(read):
    items = read([*HEADER, "id"], *([prompt, *ROW[1:], "NA"] for prompt in "ABC"))
    assert len({item.id for item in items}) == len({item.group for item in items}) == 3


def test_a_split_is_known_in_any_case(read):
    rows = [[f"Q{name}", *ROW[1:], name] for name in ("Train", "TRAINING", "Test", "Calibration", "Pilot")]
    assert [i.split for i in read([*HEADER, "Split"], *rows)] == ["train", "train", "test", "calibration", "Pilot"]
    for asked in ("train", "Train"):
        assert len(read([*HEADER, "Split"], *rows, where={"split": [asked]})) == 2


def test_a_merged_cell_counts_for_each_item_that_it_covers(read):
    rows = [
        ["My items"],
        [*HEADER, "family", "group", "note", None],
        ["A", "Yes|No", "No", "first", None, "wide"],
        ["B", None, "Yes"],
        [],
        ["C", "a|b", "a", None, "own"],
    ]
    items = read(*rows, kind="xlsx", merged=["A1:E1", "F2:G2", "F3:G3", "B3:B4", "D3:E5", "A4:A5"])
    assert [(item.prompt, item.options, item.family, item.group) for item in items] == [
        ("A", ("Yes", "No"), "first", "first"),
        ("B", ("Yes", "No"), "first", "first"),
        ("C", ("a", "b"), "items", "own"),
    ]


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ([["group", "Question"], [None, *HEADER]], ["A1:A2", "B1:D1"]),
        ([["group", *HEADER], []], ["A1:A2", "B1:B2", "C1:C2", "D1:D2"]),
        ([["About", *HEADER], ["group", None, "(with bars)"]], ["B1:B2", "D1:D2"]),
        ([["group", *HEADER, None, "A note beside the table"]], ["F1:F9"]),
    ],
)
def test_a_header_may_be_merged_over_two_rows(read, header, merged):
    (item,) = read(*header, ["first", *ROW], kind="xlsx", merged=merged)
    assert (item.prompt, item.group, item.extra) == (ROW[0], "first", {})


@pytest.mark.parametrize(("kind", "quote"), [("xlsx", ""), ("csv", '"'), ("jsonl", "")])
def test_excels_carriage_return_is_a_line_break(read, kind, quote):
    prompt = f"{quote}One_x000D_\ntwo_x000D_three_x0041__x000D_{quote}"
    (item,) = read(["group_x000D_", *HEADER], ["first_x000D_", prompt, *ROW[1:]], kind=kind)
    assert (item.prompt, item.group) == ("One\ntwo\nthree_x0041_", "first")


@pytest.mark.parametrize(
    ("kind", "error"),
    [("xlsx", "#REF!"), ("xlsx", "#N/A"), *(("csv", e) for e in ("#DIV/0!", "#NAME?", "#BEZUG!", "#¡REF!", "Err:502"))],
)
def test_an_error_cell_is_refused_wherever_it_would_count(read, kind, error):
    with pytest.raises(UserError, match="row 2: `prompt` is the spreadsheet error"):
        read(HEADER, [error, *ROW[1:]], kind=kind)
    for column in ("id", "group", "family", "rater_question"):
        with pytest.raises(UserError, match=f"row 2: `{column}` is the spreadsheet error"):
            read([*HEADER, column], [*ROW, error], kind=kind)
    with pytest.raises(UserError, match="`note` is the spreadsheet error"):
        read([*HEADER, "note"], [*ROW, error], kind=kind, columns={"prompt": "{note} {prompt}"})
    (item,) = read([*HEADER, "note"], ["Which error?", f"{error}|#NUM!", error, error], kind=kind)
    assert (item.correct, item.extra) == (error, {"note": error})


def test_a_formula_without_a_value_is_no_gap(read):
    with pytest.raises(UserError, match="row 2: `group` is a formula that was never calculated"):
        read([*HEADER, "group"], [*ROW, "=LEFT(A2, 6)"], kind="xlsx")
    assert read([*HEADER, "note"], [*ROW, "=LEN(A2)"], kind="xlsx") == [BARE]


@pytest.mark.parametrize("template", ["{a}|{b}|{c}", '["{a}", "{b}", "{c}"]'])
def test_a_mapped_cell_is_one_option(read, template):
    rows = ["prompt", "a", "b", "c", "correct"], ["Which?", "P(A|B)", 'a "b"', None, "P(A|B)"]
    assert read(*rows, kind="xlsx", columns={"options": template})[0].options == ("P(A|B)", 'a "b"')


def test_a_cell_that_is_all_the_options_is_still_a_list(read):
    rows = ["prompt", "choices", "kind", "correct"], ["Which?", "a|b", "1", "a"]
    for template in ("{choices}", "{kind:1=a|b,2=c|d}"):
        assert read(*rows, columns={"options": template})[0].options == ("a", "b")


@pytest.mark.parametrize(("cell", "listed"), [("x|y", ("x", "y")), ("['x', 'y|z']", ("x", "y|z")), ("x", ("x",))])
def test_a_list_in_a_cell_can_be_joined_by_more_options(read, cell, listed):
    rows = ["prompt", "choices", "correct"], ["Which?", cell, "x"]
    assert read(*rows, kind="xlsx", columns={"options": "{choices:list}|None"})[0].options == (*listed, "None")


@pytest.mark.parametrize("gap", ["NA", "<NA>", "NaN", "N/A"])
def test_a_gap_does_not_slip_into_a_mapped_text(read, gap):
    rows = [*HEADER, "context"], [*ROW, gap], ["Why?", *ROW[1:], "So."]
    for columns in ({"prompt": "{context} {prompt}"}, {"options": "Yes|No|{context}"}):
        with pytest.raises(UserError, match=rf"row 2: `context` is {gap}.*\{{context:{gap}=,\*\}}"):
            read(*rows, columns=columns)
    for translation, first in ((f"{gap}=,*", ROW[0]), (f"{gap}={gap},*", f"{gap} {ROW[0]}")):
        items = read(*rows, columns={"prompt": f"{{context:{translation}}} {{prompt}}"})
        assert [item.prompt for item in items] == [first, "So. Why?"]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("rater_question", "FALSE", "is no question"),
        ("credit", "1|0", "cannot have less"),
        ("human_rate", "5", "share"),
    ],
)
def test_a_column_that_only_has_our_name_is_refused_and_can_be_left_out(read, column, cell, message):
    rows = [*HEADER, column], [*ROW, cell]
    with pytest.raises(UserError, match=f"{message}.*--column {column}="):
        read(*rows)
    assert read(*rows, columns={column: ""}) == [BARE]


def test_half_a_pair_of_paraphrases_is_refused(read):
    with pytest.raises(UserError, match="give both or neither"):
        read([*HEADER, "pragmatic_paraphrase", "literal_paraphrase"], [*ROW, "only some", ""])


@pytest.mark.slow
def test_a_sheet_formatted_to_its_last_row_takes_little_memory(read, tmp_path):
    read(HEADER, ROW, kind="xlsx")
    empty = '<row r="{0}" s="0" customFormat="1"><c r="A{0}" s="0"/><c r="B{0}" s="0"/></row>'
    rows = "".join(map(empty.format, range(2**20 - 100_000, 2**20 + 1))).encode()
    with zipfile.ZipFile(tmp_path / "items.xlsx") as small, zipfile.ZipFile(tmp_path / "long.xlsx", "w") as long:
        for name in small.namelist():
            long.writestr(name, small.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    tracemalloc.start()
    try:
        assert load_items(tmp_path / "long.xlsx") == [BARE]
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "cells", [{"prompt": "Cut \ud83d"}, {"note": ["\ud83d"]}, {"\ud83d": "x"}, {"options": '["No", "\\ud83d"]'}]
)
def test_half_a_character_is_refused_with_its_place(command, tmp_path, cells):
    (tmp_path / "items.jsonl").write_text(json.dumps(dict(zip(HEADER, ROW, strict=True)) | cells))
    said = command("items", "items.jsonl", "--json", status=2).err
    assert "line 1" in said and "half of a character" in " ".join(said.split())


def test_json_that_python_will_not_parse_is_refused(tmp_path):
    (tmp_path / "items.jsonl").write_text('{"id": ' + "9" * 5000 + "}")
    with pytest.raises(UserError, match="line 1 has a number too long"):
        load_items(tmp_path / "items.jsonl")
