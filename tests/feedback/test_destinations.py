"""No command replaces an input or a person's labels, and a row comes back from a sheet as it was."""

import json
import shutil

import openpyxl
import pytest

from deciderflow.api import UserError
from deciderflow.data.tables.table import open_table
from support.sheets import fill, sheet_rows, traffic
from support.weeks import write_csv

LOSABLE = {
    "unreadable.csv": "sheet_id,text,team\naudit-1-0,Le café,shipping\n".encode("cp1252"),
    "broken.xlsx": b"PK half a workbook",
    "labelled.csv": b"text,team\na parcel,shipping\n",
    "renamed.csv": b"sheet_id,text,who\nrow-1,a parcel,shipping\n",
    "reviewed.csv": b"text,team,team_answer\na parcel,shipping,billing\n",
    "log.jsonl": b'{"state": "a parcel"}\n',
    "data/week1.csv": None,
    "traffic.csv": None,
}


def test_no_command_replaces_an_input_or_labels(encoded):
    file = traffic(encoded.root / "traffic.csv", 30)
    commands = [
        lambda out: encoded.audit_draw(file, 5, out),
        lambda out: encoded.suggest(file, rows=5, out=out),
        lambda out: encoded.predict(file, out),
        lambda out: encoded.compare("v1", "v2", out),
    ]
    for name, content in LOSABLE.items():
        if content:
            (encoded.root / name).write_bytes(content)
        before = (path := encoded.root / name).read_bytes()
        for command in commands:
            with pytest.raises(UserError, match="Name another file"):
                command(path)
        assert path.read_bytes() == before
    with pytest.raises(UserError, match="no log"):
        encoded.serve(log=encoded.root / "data/week1.csv")


def test_a_sheet_is_replaced_only_while_the_workspace_has_its_very_labels(encoded):
    file, sheet = traffic(encoded.root / "traffic.csv", 30), encoded.root / "sheet.csv"
    for write, keep in (
        (lambda: encoded.audit_draw(file, 5, sheet), encoded.audit_check),
        (lambda: encoded.suggest(file, rows=5, out=sheet), encoded.add),
    ):
        rows = sheet_rows(fill(write()))
        keep(write_csv(sheet, rows))
        write_csv(sheet, [rows[0] | {"team": "(none)"}, *rows[1:]])
        with pytest.raises(UserError, match="labels that the workspace lacks"):
            write()
        write_csv(sheet, rows)
        assert not any(row["team"] for row in sheet_rows(write()))


def test_answers_are_replaced_until_someone_changes_them(encoded):
    out = encoded.root / "answers.csv"
    for name in ("week1.csv", "week2.csv"):
        encoded.predict(encoded.root / "data" / name, out)
    shutil.rmtree(encoded.local / "written")  # as in a clone
    encoded.predict(encoded.root / "data/week2.csv", out)
    write_csv(out, [row | {"team_answer": "billing"} for row in sheet_rows(out)])
    with pytest.raises(UserError, match="has been changed"):
        encoded.predict(encoded.root / "data/week2.csv", out)


ALTERED = [
    "'=sum on my invoice",
    "an \x1b[1merror\x1b[0m \uffff shows",
    "a _x000D_ in my password",
    "my parcel" + " " * 33_000 + "is late",
    "my parcel" + " " * 33_000 + "is wet",
]


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool.jsonl").write_text("".join(json.dumps({"state": text}) + "\n" for text in ALTERED))
    return tmp_path / "pool.jsonl"


def filled_workbook(path):
    book = openpyxl.load_workbook(path)
    for (cell,) in book.active[f"C2:C{book.active.max_row}"]:
        cell.value = "billing"
    book.save(path)
    return path


@pytest.mark.parametrize("command", ["suggest", "draw"])
def test_texts_that_a_workbook_cannot_hold_come_back_as_they_were(encoded, pool, command):
    out = encoded.root / "a.xlsx"
    encoded.suggest(pool, rows=5, out=out) if command == "suggest" else encoded.audit_draw(pool, 5, out)
    assert encoded.add(filled_workbook(out)) == 5
    assert {row.cells["text"] for row in open_table(encoded.root / "data/added/labels.jsonl").rows} == set(ALTERED)


def test_a_clone_takes_the_suggestions_that_are_unaltered_and_refuses_the_others(encoded, pool):
    altered = filled_workbook(encoded.suggest(pool, rows=5, out=encoded.root / "a.xlsx"))
    plain = fill(encoded.suggest(traffic(encoded.root / "t.csv", 9), rows=5, out=encoded.root / "b.csv"))
    shutil.rmtree(encoded.local)
    with pytest.raises(UserError, match="not as it was suggested"):
        encoded.add(altered)
    assert encoded.add(plain) == 5


def test_answers_in_a_workbook_keep_characters_that_xml_lacks(encoded, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": ALTERED[1]}))
    encoded.predict(tmp_path / "in.jsonl", tmp_path / "out.xlsx")
    assert [row.cells["text"] for row in open_table(tmp_path / "out.xlsx").rows] == [ALTERED[1]]
