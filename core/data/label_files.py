"""Write a table that a person will fill in, in a spreadsheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deciderflow.core.data.row_files import CELL_CHARACTERS, JSON_LINES, NOT_IN_XML, Rows, stream_rows
from deciderflow.core.files import replacing
from deciderflow.core.params.data import as_text


class Choices(NamedTuple):
    options: list[str]
    strict: bool  # a cell holds one of them, and nothing else


def write_sheet(path: Path, columns: Sequence[str], choices: Mapping[str, Choices], rows: Rows) -> None:
    """The first of `columns` is an id. Each of `choices` becomes an empty column, in a workbook with a drop-down."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".xlsx":
            _write_workbook(draft, columns, choices, rows)
            return
        # Excel reads UTF-8 only after a byte order mark.
        with draft.open("w", encoding="utf-8" if suffix in JSON_LINES else "utf-8-sig", newline="") as stream:
            stream_rows(stream, suffix, [*columns, *choices], ({**row, **dict.fromkeys(choices)} for row in rows))


def _write_workbook(path: Path, columns: Sequence[str], choices: Mapping[str, Choices], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book: Any = Workbook()
    sheet, lists, wrapped = book.active, book.create_sheet("options"), Alignment(wrap_text=True, vertical="top")
    sheet.title, sheet.freeze_panes, lists.sheet_state = "labels", "A2", "hidden"

    def put(target: Any, line: int, column: int, text: str) -> None:
        """As text, whatever it looks like, and so is what is typed there."""
        cell = target.cell(line, column, NOT_IN_XML.sub(" ", text)[:CELL_CHARACTERS] or None)
        cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped

    header = [*columns, *choices]
    for line, row in enumerate([dict(zip(header, header, strict=True)), *rows], 1):
        for column, name in enumerate(header, 1):
            put(sheet, line, column, as_text(row.get(name)))
    for column, name in enumerate(header, 1):
        letter = get_column_letter(column)
        sheet.cell(1, column).font = Font(bold=True)
        sheet.column_dimensions[letter].width = 14 if column == 1 else 30 if name in choices else 80
        if name in choices:
            options, strict = choices[name]
            for line, option in enumerate(options, 1):
                put(lists, line, column, option)
            source = f"options!${letter}$1:${letter}${len(options)}"
            menu = DataValidation(type="list", formula1=source, allow_blank=True, showErrorMessage=strict)
            menu.errorStyle = "warning"  # a new class may be typed in
            menu.add(f"{letter}2:{letter}{max(2, sheet.max_row)}")
            sheet.add_data_validation(menu)
    book.save(path)
