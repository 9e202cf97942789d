"""Write rows as they come, to a file of the kind that its name gives or to the console, and never as formulas."""

import csv
import glob
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.files import replacing, sweep_drafts
from deciderflow.core.text import as_text
from deciderflow.data.tables.workbooks import SHEET_ROWS

Rows = Iterable[Mapping[str, JsonValue]]
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".xlsx", *JSON_LINES)
CELL_CHARACTERS = 32_767
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # full-width ones too


def check_file_name(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise UserError(f"--out {path}: name a file that ends in one of {', '.join(SUFFIXES)}.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UserError(f"--out {path}: {path.parent} is no folder that you can write to.")


def write_rows(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """The file is replaced only once the last row is written."""
    suffix = path.suffix.lower()
    sweep_drafts(path.parent, glob.escape(path.name))
    with replacing(path) as draft:
        if suffix == ".xlsx":
            _write_workbook(draft, columns, rows)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                stream_rows(stream, suffix, columns, rows)


def stream_rows(stream: TextIO, suffix: str, columns: Sequence[str], rows: Rows) -> None:
    if suffix in JSON_LINES:
        stream.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        return
    writer = csv.writer(stream, delimiter="\t" if suffix == ".tsv" else ",")
    writer.writerow(map(safe_cell, columns))
    writer.writerows([safe_cell(as_text(row.get(name))) for name in columns] for row in rows)


def _write_workbook(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: JsonValue, line: int) -> object:
        if isinstance(value, float | bool | None):
            return value
        text = as_text(value)  # whole numbers too, since a sheet keeps only 15 digits of an id
        text = NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)  # as Excel writes them
        if line > SHEET_ROWS or len(text) > CELL_CHARACTERS:
            raise UserError(f"--out: row {line} is past a workbook's size. Write a .csv.")
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # never a formula
        return written

    try:
        sheet.append([cell(name, 1) for name in columns])
        for line, row in enumerate(rows, 2):
            sheet.append([cell(row.get(name), line) for name in columns])
    finally:
        book.save(path)  # also after an error, since only this ends openpyxl's writer and removes its scratch file


def safe_cell(value: object) -> str:
    """With an apostrophe in front of what would be read as a formula. Numbers keep their sign."""
    text = "" if value is None else str(value)
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text


def unescaped_cell(text: str) -> str:
    """Without the apostrophe that `safe_cell` gave it."""
    return text[1:] if text.startswith("'") and safe_cell(text[1:]) == text else text
