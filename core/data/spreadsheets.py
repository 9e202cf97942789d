"""Files whose rows are lists of text: CSV, TSV and xlsx."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from deciderflow.core.data.text import MAX_CHARACTERS, TOO_LONG, normalise
from deciderflow.core.errors import UserError
from deciderflow.core.params.data import as_text

Line = tuple[int, list[str]]
HEAD = 50  # the header is looked for in this many lines
WELL_QUOTED = re.compile(r'[^"]*|"[^"]*(?:""[^"]*)*"')


def text_lines(path: Path, name: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_CHARACTERS:
                raise UserError(f"{name}, line {number}: {TOO_LONG}")
            yield line


def find_header(head: Sequence[Line], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, and its line: the first with the most wanted names, else the widest."""
    names = set(map(normalise, wanted))
    fits = [
        ((len(names.intersection(map(normalise, cells))), sum(bool(cell.strip()) for cell in cells)), line)
        for line, cells in head
    ]
    if not fits:
        return (0, 0), 1
    most = max(found for (found, _), _ in fits)
    if most:
        return next(fit for fit in fits if fit[0][0] == most)
    usual = sorted(width for (_, width), _ in fits if width) or [0]
    return next(fit for fit in fits if fit[0][1] >= usual[len(usual) // 2])


def has_header(head: Sequence[Line], wanted: Sequence[str]) -> bool:
    return 0 < find_header(head, wanted)[0][0] == len(set(map(normalise, wanted)))


def read_delimited(path: Path, name: str, wanted: Sequence[str], width: int | None) -> Iterator[Line]:
    """`width` is the number of columns in a file with no header."""
    csv.field_size_limit(MAX_CHARACTERS)
    head = list(islice(text_lines(path, name), HEAD))
    if width and any(has_header(_tolerant_rows(head, delimiter), wanted) for delimiter in ",;\t|"):
        width = None

    def fit(delimiter: str) -> tuple[tuple[int, int], int]:
        rows = _tolerant_rows(head, delimiter)
        return ((sum(len(cells) == width for _, cells in rows), 0), 1) if width else find_header(rows, wanted)

    delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=lambda each: fit(each)[0])
    start = fit(delimiter)[1]
    literal = delimiter == "\t" and _quotes_are_text(islice(text_lines(path, name), start - 1, None))
    spaced = not width and any(f"{delimiter} " in line for line in head[start - 1 : start])
    reader = csv.reader(
        islice(text_lines(path, name), start - 1, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=spaced,
        strict=True,
    )
    yield from _tolerant_rows(head[: start - 1], delimiter)
    line = start
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        cause = f"{TOO_LONG} Or " if "limit" in str(error) else ""
        raise UserError(
            f"{name}, line {line}: {cause}a quotation mark opens a cell and none closes it at the cell's end. "
            'Close it, and write a quotation mark inside a cell as "".'
        ) from None


def _tolerant_rows(lines: Sequence[str], delimiter: str) -> list[Line]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    with suppress(csv.Error):  # the strict reading reports it
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    return rows


def _quotes_are_text(lines: Iterable[str]) -> bool:
    """Spreadsheets quote TSV cells and most programs do not. Here every line is a whole row, and a quote is stray."""
    widths, stray = set(), False
    for line in filter(str.strip, lines):
        widths.add(line.count("\t"))
        if '"' in line and not stray:
            stray = not all(map(WELL_QUOTED.fullmatch, line.rstrip("\n").split("\t")))
    return stray and len(widths) == 1


def read_workbook(path: Path, name: str, wanted: Sequence[str], width: int | None) -> Iterator[Line]:
    """The one sheet that has the wanted columns."""
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            heads = {sheet.title: list(islice(_sheet_rows(sheet), HEAD)) for sheet in book.worksheets}
            fits = {title: find_header(head, wanted)[0] for title, head in heads.items()}
            best = max(fits, key=fits.__getitem__)
            rivals = [title for title, (found, cells) in fits.items() if cells and found == fits[best][0]]
            if len(rivals) > 1 and (width or not wanted or has_header(heads[best], wanted)):
                raise UserError(
                    f"{name}: the sheets {', '.join(map(repr, rivals))} could each be the data. "
                    "Save each one that you want as a file of its own."
                )
            yield from _sheet_rows(book[best])
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} is damaged or no xlsx workbook ({error}). Save it again as xlsx or CSV.") from None


def _sheet_rows(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some exporters state a wrong size, and the rows past it would be lost
    for line, cells in enumerate(sheet.iter_rows(), 1):
        yield line, [_cell_text(cell) for cell in cells]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # shown as 007
    if isinstance(value, str):
        return value.replace("_x000D_\n", "\n").replace("\r\n", "\n")  # as in a text file; Excel escapes the CR
    return as_text(value) if isinstance(value, float | int | None) else str(value)
