import json
import re
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from deciderflow.core.data.tables import open_table
from deciderflow.core.data.text import MAX_CHARACTERS, MAX_DEPTH
from deciderflow.core.errors import UserError
from support.data import csv_text

HEADER = ["text", "label"]
ROWS = [['Zoë said "late", twice; then left', "007"], ["two\nlines", "7"], ["null", "NA"], ["None", "null"]]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = csv_text([HEADER, *ROWS])
JSON_LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)
AS_SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": csv_text([HEADER, *ROWS], delimiter=";"),
    "hinted.csv": "sep=;\n" + csv_text([HEADER, *ROWS], delimiter=";"),
    "tabs.tsv": csv_text([HEADER, *ROWS], delimiter="\t"),
    "empty-rows.csv": csv_text([[], HEADER, ["", ""], *ROWS, [" "], []]),
    "title.csv": csv_text([["Tickets, by text, label and day"], ["Text", "made today"], HEADER, *ROWS]),
    "CASE.CSV": csv_text([[" Text", "LABEL "], *ROWS]),
    "spaced.csv": "id, text, label\n" + "".join("1, " + csv_text([row])[:-1] + "\n" for row in ROWS),
    "trailing.csv": csv_text([[*row, "", ""] for row in [HEADER, *ROWS]]),
    "joined.csv": csv_text([HEADER, *ROWS[:2]]) + "\ufeff" + csv_text([HEADER, *ROWS[2:]]),
    "list.json": "\ufeff" + json.dumps(OBJECTS, indent=2),
    "lines.json": JSON_LINES,
    "lines.jsonl": JSON_LINES.replace("\n", "\r\n\r\n"),
    "list.jsonl": json.dumps(OBJECTS, indent=2),
}


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(path, HEADER, name=path.name, **options)
    columns = [table.column(name) for name in HEADER]
    return [[row.cells.get(column) for column in columns] for row in table.rows]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_users_save_it_gives_the_clean_rows(tmp_path, name):
    assert read(tmp_path / name, AS_SAVED[name]) == ROWS


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", notes=[["about", "this", "file"]], data=[["Title"], [], HEADER, *ROWS])
    assert read(path) == ROWS


def test_cells_of_a_workbook_read_as_they_show(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", data=[HEADER, [datetime(2025, 3, 1), 7], [True, 7.0], ["a_x000D_\nb", 7]])
    book = openpyxl.load_workbook(path)
    book["data"]["B2"].number_format = "000"
    book.save(path)
    assert read(path) == [["2025-03-01", "007"], ["true", "7"], ["a\nb", "7"]]


def test_two_sheets_that_fit_are_ambiguous(tmp_path):
    with pytest.raises(UserError, match="the sheets 'May', 'June' could each be the data"):
        read(save_workbook(tmp_path / "t.xlsx", May=[HEADER, *ROWS], June=[HEADER, *ROWS]))


def test_parquet(tmp_path):
    parquet.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == ROWS
    parquet.write_table(pa.table({"text": ["Zoë".encode()], "label": [date(2025, 3, 1)]}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == [["Zoë", "2025-03-01"]]


@pytest.mark.parametrize("rows", [ROWS, [HEADER, *ROWS], [row[::-1] for row in [HEADER, *ROWS]]])
def test_named_columns_stand_in_only_where_there_is_no_header(tmp_path, rows):
    assert read(tmp_path / "t.csv", csv_text(rows, delimiter=";"), columns=HEADER) == ROWS


def test_stray_quotes_in_a_tsv_join_no_rows(tmp_path):
    rows = [['"Who goes', "a"], ["there", "b"], ['tonight?"', "a"], ['"I do"', "b"]]
    assert read(tmp_path / "t.tsv", "".join("\t".join(row) + "\n" for row in [HEADER, *rows])) == rows


@pytest.mark.parametrize(
    ("name", "lines", "skipped"),
    [
        ("title.csv", [4, 5, 7, 8], [(1, "above the header"), (2, "above the header")]),
        ("joined.csv", [2, 3, 6, 7], [(5, "repeats the header")]),
        ("list.json", [2, 6, 10, 14], []),
        ("lines.jsonl", [1, 3, 5, 7], []),
    ],
)
def test_rows_have_the_lines_that_an_editor_shows(tmp_path, name, lines, skipped):
    (tmp_path / name).write_bytes(AS_SAVED[name].encode())
    table = open_table(tmp_path / name, HEADER)
    assert [row.line for row in table.rows] == lines
    assert table.skipped == skipped


def test_an_unlabelled_table_keeps_every_column_and_gives_states(tmp_path):
    (tmp_path / "t.csv").write_text("Body,,note,note,Plan\nhello,a,b,c,gold\n ,d,e,f,\n")
    table = open_table(tmp_path / "t.csv", ["body", "plan"])
    rows = list(table.rows)
    assert rows[0].cells == {"Body": "hello", "column 2": "a", "note": "b", "note 4": "c", "Plan": "gold"}
    assert list(map(table.state_reader("body"), rows)) == ["hello", None]
    assert list(map(table.state_reader(["body", "plan"]), rows)) == [{"body": "hello", "plan": "gold"}, None]


def nested(depth):
    return '{"label": "a", "text": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


REFUSED = {
    "missing.csv": ("body,team\na,b\n", "has no column 'text'. Its columns are 'body', 'team'"),
    "twice.csv": ("text,label,label\na,b,c\n", "has 2 columns named 'label'"),
    "wide.csv": ("text,label\na,b\nwell, no,b\n", "line 3 has 3 cells, and the table has 2 columns"),
    "open-quote.csv": ('text,label\na,b\n"c,d\ne,f\n', "line 3: a quotation mark opens a cell"),
    "windows.csv": ("text,label\nZoë,b\n".encode("cp1252"), "is not UTF-8"),
    "late-windows.csv": (b"text,label\n" + b"a,b\n" * 9000 + b"\xeb,b\n", "is not UTF-8"),
    "empty.csv": ("", "has no rows"),
    "old.xls": ("", "cannot read this kind of file"),
    "damaged.xlsx": ("text,label", "is damaged"),
    "damaged.parquet": ("text,label", "is damaged"),
    "broken.jsonl": (JSON_LINES + '{"text": }', "line 5: this is not JSON"),
    "broken.json": ('[\n{"text": "a",\n"label": b}]', "line 3: this is not JSON"),
    "cut.json": (json.dumps(OBJECTS)[:-1], "cut short"),
    "scalars.json": ("[1, 2]", "line 1: a record must be an object"),
    "key-twice.jsonl": ('{"label": "a", "text": "b", "label": "c"}', "line 1: the key 'label' stands twice"),
    "deep.jsonl": (nested(MAX_DEPTH + 1), "line 1: the record is nested over the limit"),
    "bottomless.json": (nested(100_000), "line 1: the record is nested over the limit"),
    "long.csv": ("text,label\n" + "a" * MAX_CHARACTERS + ",b", "line 2: the record is over the limit"),
    "tall.csv": ('text,label\n"' + ("a" * 999 + "\n") * 2001 + '",b', "line 2: the record is over the limit"),
    "long.json": (json.dumps([{"text": "a" * MAX_CHARACTERS}]), "line 1: the record is over the limit"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(UserError, match=f"^{name}.*{re.escape(cause)}"):
        read(tmp_path / name, content)


def test_records_at_the_limits_are_read(tmp_path):
    assert len(read(tmp_path / "t.jsonl", nested(MAX_DEPTH))) == 1
    assert read(tmp_path / "t.csv", "text,label\n" + "a" * (MAX_CHARACTERS - 2) + ",b")[0][1] == "b"
