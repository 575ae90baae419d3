"""Random items, saved in random ways, read back as they were."""

import csv
import json
import random

import openpyxl
import pytest

from secondthoughts.activations import Item, UserError
from secondthoughts.experiments.items import load_items

PIECES = [
    "tea",
    "Grüße",
    "中文",
    "😀",
    ",",
    ";",
    "\t",
    '"',
    "'",
    "\n",
    " ",
    "|",
    "{x}",
    "<b>",
    "\\",
    "NA",
    "007",
    "\u2028",
]
OPTIONS = ["True", "False", "1", "2", "007", "NA", "None", "null", "1.50", "New York", "a, b", 'say "no"', "é", "-3"]
COLUMNS = ["id", "prompt", "options", "correct"]


def items_of(chance):
    def item(id_):
        options = chance.sample(OPTIONS, chance.randint(2, 5))
        prompt = f"Q{''.join(chance.choices(PIECES, k=chance.randrange(12)))}?"
        return Item(prompt, options, correct=chance.choice(options), id=id_)

    return list(map(item, chance.sample(["007", "7", "NA", "nan", "1e3", "TRUE", "a b", "x;y"], chance.randint(1, 6))))


def save(items, folder, kind, chance):
    listing = chance.choice(["|".join, json.dumps])
    names = {name: chance.choice([name, name.upper(), f" {name.title()} "]) for name in chance.sample(COLUMNS, 4)}
    rows = [[listing(item.options) if name == "options" else getattr(item, name) for name in names] for item in items]
    header, encoding = list(names.values()), chance.choice(["utf-8", "utf-8-sig"])
    path, ending = folder / f"items.{kind if kind.isalpha() else 'csv'}", chance.choice(["\n", "\r\n"])
    if kind == "jsonl":
        lines = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
        path.write_text("".join(line + "\n" * chance.randint(1, 2) for line in lines), encoding, newline=ending)
        return path
    rows.insert(chance.randint(0, len(rows)), chance.choice([[], [""] * 4]))
    rows = [["Items, second try; March"], []] * chance.randint(0, 1) + [header, *rows]
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
        return path
    with path.open("w", encoding=encoding, newline="") as file:
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=kind, lineterminator=ending, quoting=quoting).writerows(rows)
    return path


@pytest.mark.parametrize("kind", [",", ";", "\t", "xlsx", "jsonl"])
def test_any_saved_form_gives_the_same_items(tmp_path, kind):
    for seed in range(60):
        items = items_of(chance := random.Random(seed))
        assert load_items(save(items, tmp_path, kind, chance)) == items, seed


@pytest.mark.parametrize("kind", [",", "xlsx", "jsonl"])
@pytest.mark.slow
def test_a_mangled_file_is_read_or_refused_and_never_crashes(tmp_path, kind):
    refused = 0
    for seed in range(150):
        path = save(items_of(chance := random.Random(seed)), tmp_path, kind, chance)
        content = bytearray(path.read_bytes())
        start = chance.randrange(len(content))
        content[start : start + chance.choice([0, 1, 9999])] = chance.choice([b"", b'"', b"\0", b"\xff", b",", b"["])
        path.write_bytes(content)
        try:
            assert all(item.correct in item.options for item in load_items(path))
        except UserError as error:
            refused += 1
            assert path.name in str(error)
    assert refused > 30
