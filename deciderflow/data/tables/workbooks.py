"""The rows of an xlsx workbook, as the text that its cells show."""

import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from deciderflow.core.errors import UserError
from deciderflow.core.text import as_text, counted
from deciderflow.data.tables.spreadsheets import HEAD, Line, find_header, has_header

SHEET_ROWS = 1_048_576
SPARE_COLUMNS = 32  # read beyond the first rows' last; a formatted cell may stand thousands further on
MOST_UNPACKED = 2**30
ESCAPED = re.compile("_x(00[01][0-9A-Fa-f]|FFF[EF])_")
MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


def read_workbook(path: Path, name: str, wanted: Sequence[str], width: int | None, notes: list[str]) -> Iterator[Line]:
    """The one sheet that has the wanted columns. `notes` is whole once the rows are spent."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED:
                raise UserError(f"{name} unpacks to over the limit of 1 GiB. Save its data as CSV.")
        with warnings.catch_warnings(action="ignore"):  # of features that it does not keep
            book = load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            heads = {sheet.title: list(islice(_rows(sheet, name, None, []), HEAD)) for sheet in book.worksheets}
            fits = {title: find_header(head, wanted)[0] for title, head in heads.items()}
            best = max(fits, key=fits.__getitem__)
            rivals = [title for title, (found, cells) in fits.items() if cells and found == fits[best][0]]
            if len(rivals) > 1 and (width or not wanted or has_header(heads[best], wanted)):
                raise UserError(
                    f"{name}: the sheets {', '.join(map(repr, rivals))} could each be the data. "
                    "Save each one that you want as a file of its own."
                )
            errors: list[str] = []
            columns = max((len(cells) for _, cells in heads[best]), default=0) + SPARE_COLUMNS
            yield from _unmerged(_rows(book[best], name, columns, errors), _merges(book[best]))
    except (
        BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        SyntaxError,
        ValueError,
        TypeError,
        RuntimeError,
        AttributeError,
        OverflowError,
    ) as error:
        raise UserError(f"{name} is damaged or no xlsx workbook ({error}). Save it again as xlsx or CSV.") from None
    if errors:
        notes.append(f"{name}: {counted(len(errors), 'cell')} with an error, such as {errors[0]}, were read as empty.")


def _rows(sheet: Any, name: str, columns: int | None, errors: list[str]) -> Iterator[Line]:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # some exporters state a wrong size, and the rows past it would be lost
    before, blank = None, True
    for line, cells in enumerate(sheet.iter_rows(max_col=columns), 1):
        if line > SHEET_ROWS:
            raise UserError(
                f"{name} numbers a row past {SHEET_ROWS:,}, where a sheet ends. Save it again as xlsx or CSV."
            )
        if cells is before and blank and line > HEAD:  # one object stands for every absent row
            continue
        filled = [
            (place, cell) for place, cell in enumerate(cells) if cell is not EMPTY_CELL and cell.value is not None
        ]
        texts = [""] * (filled[-1][0] + 1 if filled else 0)
        for place, cell in filled:
            if cell.data_type == "e":
                errors.append(f"{cell.value} in {cell.coordinate}")
            else:
                texts[place] = _cell_text(cell)
        before, blank = cells, not filled
        yield line, texts


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # shown as 007
    if isinstance(value, str):
        # Excel escapes control characters. Line ends are as in a text file.
        return re.sub(r"\r\n?", "\n", ESCAPED.sub(lambda found: chr(int(found[1], 16)), value))
    return as_text(value) if isinstance(value, float | int | None) else str(value)


def _merges(sheet: Any) -> dict[int, dict[int, int]]:
    """By first row and column, a merged cell's last row. openpyxl gives these only for a sheet held in memory whole."""
    from openpyxl.utils import column_index_from_string

    found: dict[int, dict[int, int]] = defaultdict(dict)
    with sheet._get_source() as source:
        tail = b""
        while block := source.read(2**20):
            for column, first, last in MERGED.findall(tail + block):
                found[int(first)][column_index_from_string(column.decode()) - 1] = int(last)
            tail = block[-100:]
    return found


def _unmerged(rows: Iterator[Line], merges: dict[int, dict[int, int]]) -> Iterator[Line]:
    """A cell that is merged downwards holds for each of its rows that has something else."""
    held: dict[int, tuple[int, str]] = {}
    for line, cells in rows:
        held = {column: merge for column, merge in held.items() if merge[0] >= line}
        for column, (_, text) in held.items() if any(cells) else ():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        held |= {column: (last, cells[column]) for column, last in merges.get(line, {}).items() if column < len(cells)}
        yield line, cells
