"""A file loses one person's rows, and every other byte stays."""

import io
import json
import threading
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from deciderflow.core.errors import UserError
from deciderflow.erasure.person import Person
from deciderflow.erasure.search import Search
from deciderflow.erasure.tables import TableFile, kind_of
from deciderflow.serving.server.traffic_log import TrafficLog

SECRET = "my card <4711> is lost, Zoë"


def remove(path, headerless=None, is_doomed=None):
    person = Person(("customer",), ("7",), ["text"], None)
    person.learn([{"customer": 7, "text": SECRET}])
    table = TableFile(path, kind_of(path), ["customer", "text", "state"], headerless)
    return table.remove(is_doomed or person.owns, needs_a_row=True)


# What stands between « and » goes.
FILES = {
    "excel.csv": '\ufeffExport\r\ncustomer;text\r\n007;a\r\n«7;"two\r\nlines; ""b"""\r\n»\r\n77;"c\nd"\r\n« 7 ;e»',
    "mac.tsv": "customer\ttext\r«7.0\ta\r»70\tcafé\r7.5\tb\r",
    "copy.csv.bak": 'text,Customer\n«a,7\n»"' + SECRET + '",8\n«"' + SECRET + '",\n»',
    "headerless.csv": "\ufeff«7,a\n»8,b\n",
    "fasttext.txt": f"__label__a other\n«__label__b {SECRET}\n»",
    "log.jsonl": '\ufeff«{"customer":7,"text":"a"}\n»{"customer": "07"}\r\n«{"state": "my ca\n»\n{"state":  "b"}\n',
    "nested.ndjson": '«{"state": {"customer": 7, "text": "a"}}\n»{"state": {"customer": 8, "text": "a"}}\n',
    "pretty.json": '[\r\n  «{"customer": 7},\r\n  »{"customer": 8, "x": {"}{": 1}}«,\r\n  {"customer": "7"}»\r\n]\r\n',
    "list.jsonl": '[{"customer":6}«,{"customer":7}»,{"customer":8}]',
}


@pytest.mark.parametrize("name", FILES)
def test_a_text_file_keeps_every_other_byte(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name].replace("«", "").replace("»", "").encode())
    path.chmod(0o640)
    assert remove(path, ["customer", "text"] if name == "headerless.csv" else None)
    assert path.read_bytes().decode() == "".join(part.split("»")[-1] for part in FILES[name].split("«"))
    assert path.stat().st_mode & 0o777 == 0o640 and list(tmp_path.iterdir()) == [path]


def test_a_file_whose_other_rows_would_change_stays(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(text := '{"customer": 7} {"customer": 8}\n{"customer": 9}\n')
    with pytest.raises(UserError, match="other rows"):
        remove(path)
    assert path.read_text() == text


def test_a_parquet_file_keeps_its_types(tmp_path):
    table = pa.table({"customer": pa.array([7, 8, 7], pa.int16()), "text": [SECRET, "b", "c"]})
    parquet.write_table(table, path := tmp_path / "a.parquet", compression="none")
    assert remove(path) == 2 and parquet.read_table(path) == table.slice(1, 1) and b"4711" not in path.read_bytes()


@pytest.mark.parametrize("has_formula", [False, True])
def test_a_workbook_keeps_its_other_sheets_and_formulas(tmp_path, has_formula):
    book, last = openpyxl.Workbook(), (77, "=A2" if has_formula else "c")
    for row in [("Notes", "of"), ("the", "team"), ("stay", "whole")]:
        book.active.append(row)
    sheet = book.create_sheet("tickets")
    for row in [("customer", "text"), (8, "a"), (7, SECRET), (7, "a"), last]:
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    assert remove(path) == 2
    notes, tickets = (list(sheet.values) for sheet in openpyxl.load_workbook(path))
    assert len(notes) == 3 and tickets == [("customer", "text"), (8, "a"), *[(None, None)] * 2 * has_formula, last]
    with zipfile.ZipFile(path) as archive:
        assert not any(b"4711" in archive.read(name) for name in archive.namelist())


def test_a_server_loses_no_line_of_a_log_that_is_rewritten(tmp_path):
    log, ended, sent = TrafficLog(path := tmp_path / "log.jsonl"), threading.Event(), ["first"]
    log.add("v1", [("first", {})], [{}])

    def serve():
        while not ended.wait(0.0002):
            sent.append(f"message {len(sent)}")
            log.add("v1", [(sent[-1], {})], [{}])

    (server := threading.Thread(target=serve)).start()
    try:
        for _ in range(30):
            log.add("v1", [(SECRET, {})], [{}])
            assert remove(path) == 1
    finally:
        ended.set()
        server.join()
    assert [json.loads(line)["state"] for line in path.read_text().splitlines()] == sent


def test_the_search_sees_through_escapes_and_archives():
    search, packed = Search([SECRET, "Ana"], "ana@example.com"), io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.xml", "my card &lt;4711&gt; is lost, Zoë")
    found = [json.dumps(SECRET).encode(), SECRET.encode("utf-16"), packed.getvalue(), b"to ana@example.com."]
    assert all(search.finds_in(io.BytesIO(content)) for content in found)
    assert not search.finds(b"Ana, of diana@example.com")
    page = "<p>Ana\n</p><p>Anatomy</p><p>Oh, my card &lt;4711&gt; is lost, Zoë!</p>".encode()
    assert len(redacted := search.redacted(page)) == len(page)
    assert b"".join(redacted.split()) == b"<p>(for</p><p>Anatomy</p><p>(forgotten)</p>"
