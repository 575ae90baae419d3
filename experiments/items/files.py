"""Reading an item file, or another table of the user's: CSV, TSV, JSON, JSON Lines, Parquet or xlsx."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from secondthoughts.activations import Item, UserError
from secondthoughts.activations.errors import errors_at, first_line
from secondthoughts.activations.item import GAPS
from secondthoughts.experiments.items.choices import as_our_rows, is_published
from secondthoughts.experiments.items.columns import (
    FURTHER,
    KNOWN,
    MOST_BYTES,
    UNCALCULATED,
    as_item,
    check_file_size,
    column_name,
    text_of,
)
from secondthoughts.experiments.items.hub import HUB, hub_rows
from secondthoughts.experiments.items.mapping import Needed, mapped, needed_columns
from secondthoughts.experiments.items.problems import as_free_rows, free_among
from secondthoughts.experiments.items.workbooks import Sheet, read_sheets

Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each row's place in the file, such as `row 3`, and its cells by column."""

MMLU = ("question", "A", "B", "C", "D", "answer")
"""The columns of its CSV files, which have no header."""
HEADER_WITHIN = 20
"""Titles and notes may come before the header, in this many rows."""
STRAY_RETURN = re.compile(r"_x000[Dd]_\n?")
"""A workbook's carriage return, which pandas and R pass on into a text file as it is written there."""
STRAY_RETURN_IN_JSON = re.compile(r"_x000[Dd]_(?:\\r)?(?:\\n)?")


def read_items(source: str | Path, columns: Mapping[str, str], orders: int = 1) -> list[Item]:
    """Returns the items of a file, or of a data set on the hub. `columns` says how to make ours from its own."""
    if str(source).startswith(HUB):
        with errors_at(str(source)):
            return _items(_numbered("row", hub_rows(str(source))), columns, orders)
    advice = " For other names, give a mapping such as --column 'prompt={question}'."
    with reading_rows(Path(source), needed_columns(columns), advice) as rows:
        return _items(rows, columns, orders)


@contextmanager
def reading_rows(path: Path, needed: Needed, advice: str = "") -> Iterator[Rows]:
    """Yields the rows under a header with the needed columns. Errors that are raised meanwhile name the file.

    The `advice` is for a file that has no such header.
    """
    readers = {".csv": _delimited, ".tsv": _delimited, ".xlsx": _workbook}
    readers |= {".jsonl": _json_lines, ".json": _json, ".parquet": _parquet}
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} is not an item file or table: its name has to end in one of {', '.join(readers)}.")
    try:
        check_file_size(path.stat().st_size)
        yield readers[path.suffix.lower()](path, needed)
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from error
    except _NoHeader as error:
        names = " and ".join(f"`{names[0]}`" for names in _alternatives(needed))
        lack = f"None of its first {HEADER_WITHIN} rows is a header with the columns {names}."
        raise UserError(f"{path}: {lack}{advice}") from error
    except (UserError, OSError) as error:
        raise UserError(f"{path}: {error}") from error


class _NoHeader(Exception):
    """A table has no row with the needed columns."""


def mapped_rows(rows: Rows, columns: Mapping[str, str], orders: int = 1) -> list[tuple[str, dict[str, Any]]]:
    """Returns the rows with our columns, made by the mapping or from a published shape."""
    found = []
    for place, row in rows:
        with errors_at(place):
            found.append((place, mapped(row, columns)))
    free, places = free_among(found), {place: number for number, (place, _) in enumerate(found)}
    ours = as_free_rows([(place, row) for place, row in found if place in free])
    others = [(place, row) for place, row in found if place not in free]
    if is_lettered := bool(others) and all(is_published(row) for _, row in others):
        others = list(as_our_rows(others, orders))
    if orders > 1 and not is_lettered:
        raise UserError(
            "--orders shuffles the `choices` of a `question`, and these prompts have none, or name them already."
        )
    return sorted([*ours, *others], key=lambda pair: places[pair[0]])


def _items(rows: Rows, columns: Mapping[str, str], orders: int) -> list[Item]:
    items, places = [], dict[str, str]()
    for place, row in mapped_rows(rows, columns, orders):
        with errors_at(place):
            item = as_item(row)
            if item.id in GAPS and item.id in places:  # one item may be called NA, but in a second it is a gap
                item = as_item(row := row | {"id": None})
        if item.id in places:
            what = f"the id {item.id!r}" if text_of(row.get("id")) else "the prompt and options"
            raise UserError(f"{place} repeats {what} of {places[item.id]}. Remove it, or give it an id of its own.")
        places[item.id] = place
        items.append(item)
    if not items:
        raise UserError("It holds no items.")
    return items


def _json_lines(path: Path, needed: Needed) -> Rows:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                row = json.loads(STRAY_RETURN_IN_JSON.sub(r"\\n", line))
            except json.JSONDecodeError as error:
                raise UserError(f"line {number} is not JSON ({error.msg}). Put one whole item on each line.") from error
            except (ValueError, RecursionError) as error:
                raise UserError(f"line {number} has a number too long, or lists too deep, to be read.") from error
            yield _object(f"line {number}", row)


def _json(path: Path, needed: Needed) -> Rows:
    try:
        rows = json.loads(path.read_text(encoding="utf-8-sig"))
    except json.JSONDecodeError as error:
        advice = " If it has an item on each line, name it .jsonl." if error.msg == "Extra data" else ""
        raise UserError(f"line {error.lineno} is not JSON ({error.msg}).{advice}") from error
    except RecursionError as error:
        raise UserError("Its lists are too deep to be read.") from error
    if isinstance(rows, dict) and len(lists := [value for value in rows.values() if isinstance(value, list)]) == 1:
        rows = lists[0]  # under a key such as `examples`
    if not isinstance(rows, list):
        raise UserError('It is not a list of objects. pandas writes one with orient="records".')
    return _numbered("entry", rows)


def _parquet(path: Path, needed: Needed) -> Rows:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_file_size(sum(group.total_byte_size for group in groups), " once it is unpacked")
            columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            return _numbered("row", file.read(columns).to_pylist())
    except pyarrow.ArrowException as error:
        raise UserError(f"It is damaged, or is not a Parquet file ({first_line(error)}).") from error


def _numbered(word: str, rows: Iterable[Any]) -> Rows:
    return (_object(f"{word} {number}", row) for number, row in enumerate(rows, start=1))


def _object(place: str, row: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(row, dict):
        raise UserError(f'{place} is not an object such as {{"prompt": ...}}.')
    return place, dict(zip(_columns(row), row.values(), strict=True))


def _delimited(path: Path, needed: Needed) -> Rows:
    text = path.read_text(encoding="utf-8-sig")
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))  # its default is below our limit for a prompt
    # Prompts are full of commas, so only the header can tell what separates the cells.
    for delimiter in ",\t;":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            lenient = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
            if _header_row(map(_with_line_breaks, lenient), needed):
                numbered = enumerate(map(_with_line_breaks, reader), start=1)
                header = next((cells for _, cells in numbered if _is_header(cells, needed)), [])
                yield from _named(header, numbered)
                return
        except csv.Error as error:
            raise UserError(
                f"line {reader.line_num}: {error}. A cell that opens with a quotation mark has to be quoted as a "
                "whole, with its own quotation marks doubled."
            ) from error
    rows = [cells for cells in csv.reader(io.StringIO(text)) if cells]
    if not (rows and all(len(cells) == len(MMLU) and cells[-1].strip() in MMLU[1:-1] for cells in rows)):
        raise _NoHeader
    yield from _named(MMLU, enumerate(rows, start=1))


def _with_line_breaks(cells: Sequence[str]) -> list[str]:
    return [STRAY_RETURN.sub("\n", cell) for cell in cells]


def _workbook(path: Path, needed: Needed) -> Rows:
    found = [(sheet, at) for sheet in read_sheets(path) if (at := _header_row(sheet.top(HEADER_WITHIN), needed))]
    if len(found) > 1:
        titles = ", ".join(sheet.title for sheet, _ in found)
        raise UserError(f"The sheets {titles} all hold items. Save one of them alone.")
    if not found:
        raise _NoHeader
    ((sheet, header_row),) = found
    header, last_row = _sheet_header(sheet, header_row, needed)
    # A note beside the table has no header and is ignored, since a workbook has no separator to go astray.
    yield from _named(header, ((number, cells[: len(header)]) for number, cells in sheet.below(last_row, len(header))))


def _sheet_header(sheet: Sheet, first_row: int, needed: Needed) -> tuple[list[Any], int]:
    """Returns the columns' names and the header's last row, which is a later one where cells are merged downwards.

    Of several names above one column, one with a meaning counts, and else the lowest.
    """
    wanted = {name for names in _alternatives(needed) for name in map(_folded, names)}
    *_, first = sheet.top(first_row)
    places = (column for column, cell in enumerate(first, start=1) if column_name(cell).casefold() in wanted)
    last_row = min(max(sheet.bottom_of(first_row, column) for column in places), first_row + HEADER_WITHIN)

    def rank(cell: Any) -> tuple[bool, bool]:
        return column_name(cell).casefold() in (*wanted, *KNOWN, *FURTHER), bool(text_of(cell))

    rows = islice(sheet.top(last_row), first_row - 1, None)
    return [max(reversed(names), key=rank) for names in zip_longest(*rows)], last_row


def _is_header(cells: Sequence[Any], needed: Needed) -> bool:
    present = set(map(_folded, cells))
    return all(present.intersection(map(_folded, names)) for names in _alternatives(needed))


def _alternatives(needed: Needed) -> list[tuple[str, ...]]:
    return [(names,) if isinstance(names, str) else names for names in needed]


def _folded(header: Any) -> str:
    return column_name(header).casefold()


def _header_row(rows: Iterable[Sequence[Any]], needed: Needed) -> int | None:
    """Returns the number of the header's row, counted from 1."""
    numbered = enumerate(islice(rows, HEADER_WITHIN), start=1)
    return next((number for number, cells in numbered if _is_header(cells, needed)), None)


def _columns(headers: Iterable[Any]) -> list[str]:
    names = list(map(column_name, headers))
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"The column `{twice[0]}` appears twice.")
    return names


def _named(header: Sequence[Any], rows: Iterable[tuple[int, Sequence[Any]]]) -> Rows:
    columns = _columns(header)
    for number, cells in rows:
        if any(map(text_of, cells[len(columns) :])):
            raise UserError(f"row {number} has more cells than the header. Quote a cell that holds the separator.")
        row = {name: cell for name, cell in zip_longest(columns, cells) if name}
        # R writes an empty row as one of NA.
        if any(cell is UNCALCULATED or text_of(cell) not in ("", *GAPS) for cell in row.values()):
            yield f"row {number}", row
