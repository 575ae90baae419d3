import csv
import json
from collections import Counter

import openpyxl
import pandas as pd
import pytest

from secondthoughts.activations import Item, UserError
from secondthoughts.experiments.items import load_items

ROWS = [
    ["id", "prompt", "options", "correct", "note"],
    ["007", 'She said, "tea; or coffee".\nBoth?', "True|False", "True", "é"],
    ["NA", "How many?", "1|2|3", "2", ""],
]
EXPECTED = [
    Item(ROWS[1][1], ["True", "False"], correct="True", id="007", extra={"note": "é"}),
    Item("How many?", ["1", "2", "3"], correct="2", id="NA"),
]


@pytest.fixture(scope="module")
def builtin():
    return load_items()


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("untidy", [False, True])
def test_delimited_files_read_alike(tmp_path, delimiter, untidy):
    rows = [["My items"], [], [f" {name.upper()} " for name in ROWS[0][:4]] + ["note"], ROWS[1], [""] * 5, ROWS[2]]
    with (tmp_path / "items.csv").open("w", encoding="utf-8-sig" if untidy else "utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows if untidy else ROWS)
    assert load_items(tmp_path / "items.csv") == EXPECTED


def test_a_workbooks_typed_cells_read_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes about the items"])
    sheet = book.create_sheet()
    for row in (ROWS[0], [*ROWS[1][:3], True, "é"], [*ROWS[2][:3], 2.0]):
        sheet.append(row)
    book.save(tmp_path / "items.xlsx")
    assert load_items(tmp_path / "items.xlsx") == EXPECTED


def test_lists_from_pandas_and_json_are_options(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).assign(options=[["True", "False"], [1, 2, 3]])
    frame.to_csv(tmp_path / "items.csv")
    frame.to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    assert load_items(tmp_path / "items.csv") == load_items(tmp_path / "items.jsonl") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answers\nWhy?,Yes|No", "columns `prompt` and `options`"),
        ("a.csv", "prompt,options,correct\n", "holds no items"),
        ("a.csv", "prompt,options\nWhy?,Yes|No", "row 2: Say which option"),
        ("a.csv", "prompt,options,correct\nWhy?,Yes|No,Maybe", "row 2: The correct answer 'Maybe' is not one"),
        ("a.csv", "prompt,options,correct\nWhy?,Yes/No,Yes", "row 2: The options 'Yes/No' are not a list"),
        ("a.csv", "prompt,options,pragmatic\nWhy?,Yes|No,Yes", "give both"),
        ("a.csv", "prompt,options,correct\nWhy, then?,Yes|No,Yes", "row 2 has more cells"),
        ("a.csv", 'prompt,options,correct\n"Why?,Yes|No,Yes\nHow?,Yes|No,No', "quotation mark"),
        ("a.csv", "id,prompt,options,correct\n1,A,Yes|No,Yes\n1,B,Yes|No,No", "row 3 repeats the id '1' of row 2"),
        ("a.csv", "prompt,options,correct,Correct\nA,Yes|No,Yes,No", "appears twice"),
        ("a.csv", "prompt,options,correct\nCafé?,Yes|No,Yes", "not UTF-8"),
        ("a.jsonl", '\n{"prompt": "Why?"', "line 2 is not JSON"),
        ("a.xlsx", "text", "not an xlsx"),
        ("a.doc", "text", "has to end in"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, encoding="latin-1")
    with pytest.raises(UserError, match=message):
        load_items(tmp_path / name)


def test_the_items_command_prints_an_item_file(command, tmp_path, builtin):
    (tmp_path / "copy.jsonl").write_text(command("items", "builtin", "--json").out)
    assert load_items(tmp_path / "copy.jsonl") == builtin
    assert json.loads((tmp_path / "copy.jsonl").read_text().splitlines()[0])["options"] == ["Yes", "No"]
    assert "630 items" in command("items", "builtin", "--where", "family=some", "--where", "family=or").out
    assert "32 items in 19 groups" in command("items", "demo").out


def test_the_builtin_set_has_its_families(builtin):
    small = dict.fromkeys(["modal", "scale", "indirect", "knowledge", "presupposition"], 40)
    assert (
        Counter(i.family for i in builtin) == {"some": 315, "or": 315, "rightly-cancelled": 210, "control": 300} | small
    )
    assert len({item.prompt for item in builtin}) == len({item.id for item in builtin}) == len(builtin)
    assert {item.extra["labels"] for item in builtin} == {"model-labelled"}
    assert Counter(item.correct for item in builtin if item.family == "control") == {"Yes": 150, "No": 150}


def test_each_scalar_group_has_three_formats_and_a_twin(builtin):
    for twin in (item for item in builtin if item.family == "rightly-cancelled"):
        others = {i.extra["format"]: i.pragmatic for i in builtin if i.group == twin.group and i is not twin}
        assert others == {"inference": "Yes", "flipped": "No", "felicity": "No"}
        assert twin.correct == twin.literal


def test_splits_keep_groups_whole_and_cover_every_family(builtin):
    assert len({(item.group, item.split) for item in builtin}) == len({item.group for item in builtin})
    assert len({(item.family, item.split) for item in builtin}) == 3 * len({item.family for item in builtin})
    assert {item.split for item in load_items("demo")} == {"train"}


def test_a_limit_is_even_across_families_and_grows():
    few, more = load_items(limit=18), load_items(limit=40)
    assert set(Counter(item.family for item in few).values()) == {2}
    assert set(few) < set(more)
    assert len(more) == 40


def test_where_keeps_items_by_any_column():
    items = load_items(where={"family": ["some", "or"], "format": ["flipped"]})
    assert Counter((item.family, item.extra["format"]) for item in items) == {
        ("some", "flipped"): 105,
        ("or", "flipped"): 105,
    }


def test_a_mapping_brings_in_another_table(command, tmp_path):
    (tmp_path / "theirs.csv").write_text('Context,Question,label,source\n"Hi, {x}.",Well?,1,a\nBye.,Why?,0,b\n')
    mapping = ["prompt={context}\\n{Question}", "options=Yes|No", "correct={label:0=No,1=Yes}", "family={source}"]
    flags = [part for column in mapping for part in ("--column", column)]
    rows = list(map(json.loads, command("items", "theirs.csv", "--json", *flags).out.splitlines()))
    assert [(row["prompt"], row["correct"], row["family"]) for row in rows] == [
        ("Hi, {x}.\nWell?", "Yes", "a"),
        ("Bye.\nWhy?", "No", "b"),
    ]
    assert "row 3: `label` is '0'" in command("items", "theirs.csv", *flags, "--column=id={label:1=a}", status=2).err
    assert "`nowhere`" in command("items", "theirs.csv", *flags, "--column=id={nowhere}", status=2).err


def test_gaps_shares_and_spaced_headers_read_as_they_were_meant(tmp_path):
    (tmp_path / "r.csv").write_text(
        "Prompt;Options;Pragmatic;Literal;Correct;Trigger;Human Rate\n"
        "Some?;Yes|No;Yes;No;NA;NA;0,75\nAny?;Yes|No;NA;NA;No;Any;75%\nIs NA salt?;NA|CL;;;NA;NA;NA\n"
    )
    assert [(i.pragmatic, i.correct, i.trigger, i.extra) for i in load_items(tmp_path / "r.csv")] == [
        ("Yes", None, None, {"human_rate": "0.75"}),
        (None, "No", "Any", {"human_rate": "0.75"}),
        (None, "NA", "NA", {}),
    ]
    (tmp_path / "nan.jsonl").write_text('{"prompt": "Why?", "options": "a|b", "correct": "a", "pragmatic": NaN}')
    assert load_items(tmp_path / "nan.jsonl")[0].pragmatic is None


@pytest.mark.parametrize(
    ("row", "most", "message"),
    [
        (lambda size: f"{'x' * size},a|b,a,", 1_000_000, "row 2: The prompt has 1,000,001 characters"),
        (lambda size: f"Q,{'|'.join(map(str, range(size)))},0,", 256, "row 2: There are 257 options"),
        (lambda size: f"Q,a|{'b' * size},a,", 2000, "row 2: An option has 2,001 characters"),
        (lambda size: f"Q,a|b,a,{size}", 1, "row 2: `human_rate` is '2'"),
    ],
)
def test_a_limit_is_reached_and_not_passed(tmp_path, row, most, message):
    (path := tmp_path / "items.csv").write_text(f"prompt,options,correct,human_rate\n{row(most)}")
    assert len(load_items(path)) == 1
    path.write_text(f"prompt,options,correct,human_rate\n{row(most + 1)}")
    with pytest.raises(UserError, match=message):
        load_items(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "items.csv").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(UserError, match="1,000 MB, and the limit is 250"):
        load_items(tmp_path / "items.csv")
