import json
import re
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from deciderflow.core.errors import UserError
from deciderflow.core.text import MAX_CHARACTERS, MAX_DEPTH
from deciderflow.data.tables.table import open_states, open_table
from support.data import csv_text
from support.states import EMPTY

HEADER = ["text", "label"]
ROWS = [['Zoë said "late", twice; then left', "007"], ["two\nlines", "7"], ["null", "NA"], ["None", "null"]]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = csv_text([HEADER, *ROWS])
JSON_LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)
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
    "from-a-chat.csv": f"```csv\n{CLEAN}```\n",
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


@pytest.mark.parametrize("title", [[], [["Tickets"]]])
@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (["", "text"], ["column 1", "text"]),
        (["", "text", "label"], ["column 1", "text", "label"]),
        (["text", "", "", "label"], ["text", "column 2", "column 3", "label"]),
    ],
)
def test_with_no_wanted_columns_a_header_may_leave_a_column_unnamed(tmp_path, header, columns, name, title):
    rows = [[f"cell {row} {column}" for column in range(len(header))] for row in range(3)]
    if name == "t.xlsx":
        save_workbook(tmp_path / name, data=[*title, header, *rows])
    else:
        (tmp_path / name).write_text(csv_text([*title, header, *rows], delimiter=";" if name == "t.csv" else "\t"))
    table = open_table(tmp_path / name)
    assert table.columns == columns
    assert [list(row.cells.values()) for row in table.rows] == rows


def test_nor_is_a_header_skipped_for_an_unnamed_last_column(tmp_path):
    (tmp_path / "t.csv").write_text("text,label,\na,b,note\nc,d,note\n")
    with pytest.raises(UserError, match="line 2 has 3 cells, and the table has 2 columns"):
        list(open_table(tmp_path / "t.csv").rows)


def states(path, content, trained="text"):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table, state = open_states(path, trained, None)
    return list(map(table.state_reader(state), table.rows))


@pytest.mark.parametrize("column", ["text", "state"])
def test_a_state_that_shows_nothing_is_empty(tmp_path, column):
    content = "".join(json.dumps({column: state}) + "\n" for state in [*EMPTY, 0])
    assert states(tmp_path / "t.jsonl", content) == [None] * len(EMPTY) + ["0"]


def test_an_object_under_state_is_read_as_the_trained_column(tmp_path):
    content = '{"state": {"Text": "a", "id": 1}}\n{"state": {"text": null, "id": 2}}\n{"state": {"other": "b"}}'
    assert states(tmp_path / "t.jsonl", content) == ["a", None, {"other": "b"}]


LOGGED = '{"version":null,"state":"Zoë \\"😀\\" \\u0007","answers":{"a":{"p":-1.5e-3,"c":true}}}'.encode()
STATE = 'Zoë "😀" \a'


def test_a_log_is_read_wherever_a_line_was_torn(tmp_path, caplog):
    log = tmp_path / "log.jsonl"
    for torn in [*(LOGGED[:length] for length in range(1, len(LOGGED))), b"\0" * 9, LOGGED[:30] + b"\0" * 9]:
        assert states(log, b"\n".join([LOGGED, torn])) == [STATE, None]
        assert states(log, b"\n".join([torn, LOGGED, b""])) == [None, STATE]
        # An older server went on in the same line. Where its record fits in as a value, it is lost too.
        assert states(log, b"\n".join([LOGGED, torn + LOGGED])) == [STATE, None] + [STATE] * (torn[-1:] != b":")
    caplog.clear()
    states(log, b"\n".join([LOGGED, LOGGED[:9], LOGGED, LOGGED[:50]]))
    assert len(caplog.messages) == 1 and "skipped 2 torn lines, the first at line 2" in caplog.text


@pytest.mark.parametrize(
    "line", [b"{'state': 'a'}", b'{"state": "a "b" c"}', b"state,time", b'{"state": "Zo\xeb"}', b'{"a": 1, "a": 2}']
)
def test_a_line_of_a_log_that_is_wrong_but_not_torn_is_refused(tmp_path, line):
    with pytest.raises(UserError, match=r"line 2|not UTF-8"):
        states(tmp_path / "log.jsonl", b"\n".join([LOGGED, line, LOGGED]))


TEAMS = ["billing", "shipping", "account"]
SHAPES = {
    "text first": lambda n, text: [text, TEAMS[n % 3]],
    "text last": lambda n, text: [TEAMS[n % 3], text],
    "text between": lambda n, text: [str(n), text, TEAMS[n % 3], ""],
    "sorted labels": lambda n, text: [text, TEAMS[n // 8]],
    "numbered labels": lambda n, text: [text, str(n % 3)],
    "no labels": lambda n, text: [f"T-{n}", text],
}


def shaped(shape, texts):
    rows = [SHAPES[shape](n, texts.get(n, f"message {n}")) for n in range(24)]
    return [["text" if cell == "message 0" else f"c{place}" for place, cell in enumerate(rows[0])], *rows]


@pytest.mark.parametrize("delimiter", [",", ";", ", "])
@pytest.mark.parametrize("last", [6, 7, 20])
@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_two_stray_quotes_join_are_refused_with_their_lines(tmp_path, shape, last, delimiter):
    rows = shaped(shape, {5: '"it is late', last: 'my screen is 27"'})
    (tmp_path / "t.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(UserError, match=f"line 7: a quotation mark there and another on line {last + 2} "):
        list(open_table(tmp_path / "t.csv", ["text"]).rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_text_of_several_lines_is_read(tmp_path, shape):
    texts = [
        "Hello, you\nplease, help\nthanks",
        "Dear team,\n\nit is late,\nregards,\nAnn",
        "hi,my card\nis lost",
        "I paid\n1,000 dollars",
        "I paid 1,000\ndollars",
        "It is about, well, billing\nor, shipping",
        "\nwhere is it?\n",
        "It shows this\nand no more\nsince Monday:\nlate,billing\nplease help",
    ]
    rows = shaped(shape, dict(enumerate(texts, 1)))
    (tmp_path / "t.csv").write_text(csv_text(rows))
    assert [list(row.cells.values()) for row in open_table(tmp_path / "t.csv", ["text"]).rows] == rows[1:]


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
    "torn.jsonl": (JSON_LINES + '{"text": "a', "line 5: this is not JSON"),
    "windows.jsonl": ('{"text": "Zoë"}'.encode("cp1252"), "is not UTF-8"),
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
