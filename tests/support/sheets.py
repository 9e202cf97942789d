"""A person who fills sheets in."""

import csv

import openpyxl

from support.weeks import WORDS, messages, write_csv


def traffic(path, count=400, start=600, out_of_scope=0):
    rows = [{"text": row["text"]} for row in messages(count, list(WORDS), start)]
    return write_csv(path, rows + [{"text": f"{n} quarterly zebra xylophone"} for n in range(out_of_scope)])


def team_of(text):
    return next((team for team, word in WORDS.items() if word in text), "(none)")


def sheet_rows(path):
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def fill(path, label=team_of, column="team"):
    """Saves it beside the sheet, as CSV."""
    return write_csv(
        path.with_name(f"{path.stem}-done.csv"), [row | {column: label(row["text"])} for row in sheet_rows(path)]
    )
