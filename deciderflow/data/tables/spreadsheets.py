"""Text files whose rows are cells between separators, and the header of any table."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

from deciderflow.core.errors import UserError
from deciderflow.core.text import MAX_CHARACTERS, TOO_LONG, normalise

HEAD = 50  # the header is looked for in this many lines
WELL_QUOTED = re.compile(r'[^"]*|"[^"]*(?:""[^"]*)*"')
# To tell a text of several lines from rows that two stray quotation marks have joined:
LINES_BEYOND_CHANCE = 5
LINES_JUDGED = 20  # of one cell
LABEL_CHARACTERS = 100
NUMBER = re.compile(r"\d+")
SPLIT_NUMBER = re.compile(r"\d,\d")

Line = tuple[int, list[str]]
Form = tuple[int, str]  # a column, and a cell with its digits masked: labels, ids and dates all come again so


def text_lines(path: Path, name: str, errors: str = "strict") -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors=errors) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_CHARACTERS:
                raise UserError(f"{name}, line {number}: {TOO_LONG}")
            yield line


def find_header(head: Sequence[Line], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, as its wanted names and its width, and its line.

    That is the first line with the most wanted names, or else the first that is no title.
    """
    names = set(map(normalise, wanted))
    found = [len(names.intersection(map(normalise, cells))) for _, cells in head]
    filled = {line: [place for place, cell in enumerate(cells) if cell.strip()] for line, cells in head}
    if any(found):
        line = head[found.index(max(found))][0]
        return (max(found), len(filled[line])), line
    if not (rows := {line: places for line, places in filled.items() if places}):
        return (0, 0), head[0][0] if head else 1
    width, last = median_high(map(len, rows.values())), median_high(map(max, rows.values()))
    # A header may leave a column unnamed, as pandas does its index. A title neither fills the columns nor spans them.
    line = next(line for line, places in rows.items() if len(places) > width / 2 or places[-1] >= last)
    return (0, max(width, len(rows[line]))), line


def has_header(head: Sequence[Line], wanted: Sequence[str]) -> bool:
    return 0 < find_header(head, wanted)[0][0] == len(set(map(normalise, wanted)))


def read_delimited(path: Path, name: str, wanted: Sequence[str], width: int | None, notes: list[str]) -> Iterator[Line]:
    """`width` is the number of columns in a file with no header. Only a workbook has anything for `notes`."""
    csv.field_size_limit(MAX_CHARACTERS)
    head = list(islice(text_lines(path, name), HEAD))
    if width and any(has_header(_tolerant_rows(head, delimiter), wanted) for delimiter in ",;\t|"):
        width = None

    def fit(delimiter: str) -> tuple[tuple[int, int], int]:
        rows = _tolerant_rows(head, delimiter)
        return ((sum(len(cells) == width for _, cells in rows), 0), 1) if width else find_header(rows, wanted)

    delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=lambda candidate: fit(candidate)[0])
    start = fit(delimiter)[1]
    literal = delimiter == "\t" and _quotes_are_text(islice(text_lines(path, name), start - 1, None))
    spaced = not width and any(f"{delimiter} " in line for line in head[start - 1 : start])

    def rows() -> Iterator[tuple[int, list[str], bool]]:
        """Each with its first line, and whether it has more."""
        reader = csv.reader(
            islice(text_lines(path, name), start - 1, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
            skipinitialspace=spaced,
            strict=True,
        )
        line = start
        try:
            for cells in reader:
                yield line, cells, start + reader.line_num > line + 1
                line = start + reader.line_num
        except csv.Error as error:
            cause = f"{TOO_LONG} Or " if "limit" in str(error) else ""
            raise UserError(
                f"{name}, line {line}: {cause}a quotation mark opens a cell and none closes it at the cell's end. "
                'Close it, and write a quotation mark inside a cell as "".'
            ) from None

    yield from _tolerant_rows(head[: start - 1], delimiter)
    joins = []
    for line, cells, is_tall in rows():
        width = width or len(cells)
        if is_tall and (join := _possible_join(line, cells, delimiter, width, spaced=spaced)):
            joins.append(join)
        yield line, cells
    if joins and (join := _first_join(joins, (cells for _, cells, _ in rows()))):
        raise UserError(
            f"{name}, line {join.first}: a quotation mark there and another on line {join.last} make one row of "
            f"{join.last - join.first + 1:,} lines that are rows of their own. Remove the two marks. "
            "If the lines really are one text, save the file as .xlsx or .jsonl."
        )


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


class _Join(NamedTuple):
    """A row whose lines would be whole rows without its quotation marks."""

    first: int
    last: int
    unlike_prose: int  # lines
    swallowed: set[Form]  # what those would give to other columns than the quoted cell's


def _possible_join(line: int, cells: Sequence[str], delimiter: str, width: int, *, spaced: bool) -> _Join | None:
    """`spaced` says that this file has a blank after each separator, as prose has after a comma."""
    own = next(column for column, cell in enumerate(cells) if "\n" in cell)
    lines = _unquoted(cells, delimiter)
    written = [row for row in lines if len(row) > 1 or row[0][0].strip()]
    whole = [row for row in written if own < len(row) == width and row[own][0].strip()]
    if len(whole) < max(2, 0.75 * len(written)):
        return None
    unlike_prose, swallowed = 0, set[Form]()
    for row in whole[:LINES_JUDGED]:
        moved = {column: cell.lstrip() if spaced else cell for column, (cell, moves) in enumerate(row) if moves}
        if _is_prose(list(moved.values())):
            continue
        unlike_prose += 1
        if len(moved) > 1 or not SPLIT_NUMBER.search(delimiter.join(cell for cell, _ in row)):  # as in "1,000"
            swallowed |= {_form(column, cell) for column, cell in moved.items() if cell}
    return _Join(line, line + len(lines) - 1, unlike_prose, swallowed) if unlike_prose else None


def _first_join(joins: Sequence[_Join], rows: Iterable[Sequence[str]]) -> _Join | None:
    """The first that has many such lines, or has swallowed what its columns hold elsewhere. `rows` are the file's."""
    forms = (_form(column, cell) for cells in rows for column, cell in enumerate(cells) if len(cell) < LABEL_CHARACTERS)
    known = {form for join in joins for form in join.swallowed}.intersection(forms)
    return next((join for join in joins if join.unlike_prose >= LINES_BEYOND_CHANCE or join.swallowed & known), None)


def _unquoted(cells: Sequence[str], delimiter: str) -> list[list[tuple[str, bool]]]:
    """Each line's cells, were there no marks around the line breaks, and whether a cell would change its column."""
    lines: list[list[tuple[str, bool]]] = [[]]
    for cell in cells:
        own = len(lines[-1])
        for number, text in enumerate(cell.split("\n")):
            if number:
                lines.append([])
            parts = text.split(delimiter) if "\n" in cell else [text]
            lines[-1] += [(part, column != own) for column, part in enumerate(parts, len(lines[-1]))]
    return lines


def _is_prose(moved: Sequence[str]) -> bool:
    """Prose has a blank after a comma, or ends a greeting's line with one."""
    return moved in ([], [""]) or any(cell[:1].isspace() for cell in moved)


def _form(column: int, cell: str) -> Form:
    return column, NUMBER.sub("0", cell)
