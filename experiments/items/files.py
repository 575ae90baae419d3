"""Reading an item file: CSV, TSV, JSON Lines or xlsx."""

import csv
import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl

from secondthoughts.activations import Item, UserError
from secondthoughts.experiments.items.columns import as_item, column_name, text_of
from secondthoughts.experiments.items.mapping import mapped, needed_columns

Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each row's place in the file, such as `row 3`, and its cells by column."""

HEADER_WITHIN = 20
"""Titles and notes may come before the header, in this many rows."""
MOST_BYTES = 250_000_000


def read_item_file(path: Path, columns: Mapping[str, str]) -> list[Item]:
    readers = {".csv": _delimited, ".tsv": _delimited, ".jsonl": _json_lines, ".xlsx": _workbook}
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} is not an item file: its name has to end in one of {', '.join(readers)}.")
    try:
        _check_size(path.stat().st_size)
        return _items(readers[path.suffix.lower()](path, needed_columns(columns)), columns)
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from error
    except (UserError, OSError) as error:
        raise UserError(f"{path}: {error}") from error


def _check_size(size: int, how: str = "") -> None:
    if size > MOST_BYTES:
        raise UserError(f"It has {size / 1e6:,.0f} MB{how}, and the limit is {MOST_BYTES / 1e6:,.0f}. Split it.")


def _items(rows: Rows, columns: Mapping[str, str]) -> list[Item]:
    items, places = [], dict[str, str]()
    for place, row in rows:
        try:
            item = as_item(row := mapped(row, columns))
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
        if item.id in places:
            what = f"the id {item.id!r}" if text_of(row.get("id")) else "the prompt and options"
            raise UserError(f"{place} repeats {what} of {places[item.id]}. Remove it, or give it an id of its own.")
        places[item.id] = place
        items.append(item)
    if not items:
        raise UserError("It holds no items.")
    return items


def _json_lines(path: Path, needed: Sequence[str]) -> Rows:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except json.JSONDecodeError as error:
                raise UserError(f"line {number} is not JSON ({error.msg}). Put one whole item on each line.") from error
            if not isinstance(row, dict):
                raise UserError(f'line {number} is not an object such as {{"prompt": ...}}.')
            yield f"line {number}", dict(zip(_columns(row), row.values(), strict=True))


def _delimited(path: Path, needed: Sequence[str]) -> Rows:
    text = path.read_text(encoding="utf-8-sig")
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))  # its default is below our limit for a prompt
    # Prompts are full of commas, so only the header can tell what separates the cells.
    for delimiter in ",\t;":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            if _has_header(csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True), needed):
                yield from _below_header(reader, needed)
                return
        except csv.Error as error:
            raise UserError(
                f"line {reader.line_num}: {error}. A cell that opens with a quotation mark has to be quoted as a "
                "whole, with its own quotation marks doubled."
            ) from error
    raise _no_header(needed)


def _workbook(path: Path, needed: Sequence[str]) -> Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(part.file_size for part in archive.infolist()), " when unpacked")
        book = openpyxl.load_workbook(path, data_only=True)
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise UserError("It is damaged or is not an xlsx workbook.") from error
    sheets = [sheet for sheet in book.worksheets if _has_header(sheet.values, needed)]
    if len(sheets) > 1:
        raise UserError(f"The sheets {', '.join(s.title for s in sheets)} all hold items. Save one of them alone.")
    if not sheets:
        raise _no_header(needed)
    yield from _below_header(sheets[0].values, needed)


def _is_header(cells: Sequence[Any], needed: Sequence[str]) -> bool:
    return {column_name(name).casefold() for name in needed} <= {column_name(cell).casefold() for cell in cells}


def _has_header(rows: Iterable[Sequence[Any]], needed: Sequence[str]) -> bool:
    return any(_is_header(cells, needed) for cells in islice(rows, HEADER_WITHIN))


def _no_header(needed: Sequence[str]) -> UserError:
    names = " and ".join(f"`{name}`" for name in needed)
    return UserError(
        f"None of its first {HEADER_WITHIN} rows is a header with the columns {names}. "
        "For other names, give a mapping such as --column 'prompt={question}'."
    )


def _columns(headers: Iterable[Any]) -> list[str]:
    names = list(map(column_name, headers))
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"The column `{twice[0]}` appears twice.")
    return names


def _below_header(rows: Iterable[Sequence[Any]], needed: Sequence[str]) -> Rows:
    numbered = enumerate(rows, start=1)
    columns = _columns(next((cells for _, cells in numbered if _is_header(cells, needed)), ()))
    for number, cells in numbered:
        if any(map(text_of, cells[len(columns) :])):
            raise UserError(f"row {number} has more cells than the header. Quote a cell that holds the separator.")
        if any(map(text_of, cells)):
            yield f"row {number}", {name: cell for name, cell in zip_longest(columns, cells) if name}
