"""Two stray quotation marks make valid CSV, in which the rows between them are one cell."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

LINES_BEYOND_CHANCE = 5
LINES_JUDGED = 20  # of one cell
LABEL_CHARACTERS = 100
NUMBER = re.compile(r"\d+")
SPLIT_NUMBER = re.compile(r"\d,\d")

Form = tuple[int, str]  # a column, and a cell with its digits masked: labels, ids and dates all come again so


class Join(NamedTuple):
    """A row whose lines would be whole rows without its quotation marks."""

    first: int
    last: int
    unlike_prose: int  # lines
    swallowed: set[Form]  # what those would give to other columns than the quoted cell's


def possible_join(line: int, cells: Sequence[str], delimiter: str, width: int, *, spaced: bool) -> Join | None:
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
    return Join(line, line + len(lines) - 1, unlike_prose, swallowed) if unlike_prose else None


def first_join(joins: Sequence[Join], rows: Iterable[Sequence[str]]) -> Join | None:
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
