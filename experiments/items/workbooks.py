"""The cells of an xlsx workbook, as Excel shows them."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.functions import iterparse

from secondthoughts.activations import UserError
from secondthoughts.experiments.items.columns import UNCALCULATED, check_file_size, text_of

CHUNK_BYTES = 2**22
MOST_UNPACKED_BYTES = 4_000_000_000
"""With the empty cells, which take time to skip but no memory."""
EMPTY_CELL = re.compile(rb'<c r="[^>]*(?:/>|></c>)')
EMPTY_ROW = re.compile(rb'<row r="[^>]*(?:/>|></row>)')
ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
"""How Excel writes a control character, or the underscore of a text that only looks like one."""


@dataclass(frozen=True)
class Sheet:
    """The cells of one worksheet, and the areas that are merged in it."""

    title: str
    rows: dict[int, dict[int, Any]]
    """The cells that hold something, by row and column. Both count from 1."""
    merged: list[CellRange]

    def top(self, count: int) -> Iterator[list[Any]]:
        """Yields the first rows, even empty ones. A merged cell counts in each of its rows, in its first column."""
        for number in range(1, count + 1):
            cells = dict(self.rows.get(number, {}))
            for area in self.merged:
                if area.min_row < number <= area.max_row:
                    cells[area.min_col] = self.rows.get(area.min_row, {}).get(area.min_col)
            yield _as_list(cells)

    def bottom_of(self, row: int, column: int) -> int:
        """Returns the last row of the cell at this place, which may be a merged one."""
        covering = (area for area in self.merged if area.min_col == column and area.min_row <= row <= area.max_row)
        return max((area.max_row for area in covering), default=row)

    def below(self, header: int, width: int) -> Iterator[tuple[int, list[Any]]]:
        """Yields the numbered rows under the header. A merged cell counts in each row and column that it covers."""
        rows = {number: dict(cells) for number, cells in self.rows.items() if number > header}
        last = max(rows, default=header)
        for area in self.merged:
            if (value := rows.get(area.min_row, {}).get(area.min_col)) is None:
                continue
            covered = dict.fromkeys(range(area.min_col, min(area.max_col, width) + 1), value)
            # A row with nothing of its own only makes the item above it taller.
            for number in filter(rows.__contains__, range(area.min_row, min(area.max_row, last) + 1)):
                rows[number] |= covered
        return ((number, _as_list(cells)) for number, cells in rows.items())


def read_sheets(path: Path) -> list[Sheet]:
    try:
        with zipfile.ZipFile(path) as archive:
            content = _without_empty_cells(archive)
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        with zipfile.ZipFile(content) as archive:
            return [_read(sheet, archive) for sheet in book.worksheets]
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise UserError("It is damaged or is not an xlsx workbook.") from error


def _without_empty_cells(archive: zipfile.ZipFile) -> IO[bytes]:
    """A sheet that is formatted to its last row lists millions of them, and openpyxl takes minutes over those."""
    check_file_size(sum(part.file_size for part in archive.infolist()), " when unpacked", MOST_UNPACKED_BYTES)
    content, size = io.BytesIO(), 0
    with zipfile.ZipFile(content, "w") as copy:
        for name in archive.namelist():
            with archive.open(name) as source, copy.open(name, "w") as target:
                while chunk := source.read(CHUNK_BYTES):
                    if "worksheets/" in name:  # the few that straddle two chunks stay, and do no harm
                        chunk = EMPTY_ROW.sub(b"", EMPTY_CELL.sub(b"", chunk))
                    size += target.write(chunk)
                    check_file_size(size, " or more when unpacked")
    return content


def _read(sheet: Any, archive: zipfile.ZipFile) -> Sheet:
    sheet.reset_dimensions()  # they include the formatted cells, and some programs write them wrongly
    rows = {
        number: {column: _unescaped(cell) for column, cell in enumerate(cells, start=1) if text_of(cell)}
        for number, cells in enumerate(sheet.values, start=1)
        if cells
    }
    # A read-only sheet tells neither of merged cells nor of formulas that lack a value.
    merged = []
    with archive.open(sheet._worksheet_path) as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                merged.append(CellRange(element.get("ref")))
            elif element.tag.endswith("}row"):
                for cell in filter(_is_uncalculated, element):
                    number, column = coordinate_to_tuple(cell.get("r"))
                    rows.setdefault(number, {})[column] = UNCALCULATED
                element.clear()
    return Sheet(sheet.title, {number: cells for number, cells in rows.items() if cells}, merged)


def _is_uncalculated(cell: Any) -> bool:
    """A formula whose value is the empty text has the type `str`."""
    return cell.find("{*}f") is not None and not cell.findtext("{*}v") and cell.get("t") != "str"


def _unescaped(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return re.sub(r"\r\n?", "\n", ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), cell))


def _as_list(cells: dict[int, Any]) -> list[Any]:
    return [cells.get(column) for column in range(1, max(cells, default=0) + 1)]
