"""Review with no server: `predict --review`, `checks`, `add`, and the store as traffic."""

import getpass
import json
import logging
import random
import time

import openpyxl
import pytest
from sqlalchemy import select

from deciderflow.api import UserError
from deciderflow.core.formats.versions import Index
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import Store
from deciderflow.feedback.mangled_ids import lookalikes
from deciderflow.feedback.store import REVIEWED_FILE, added_rows, audit_rows, read_audit
from deciderflow.feedback.tables import decisions, labels
from deciderflow.registry.releases import withdraw_by_checks
from support.sheets import fill, sheet_rows, team_of, traffic
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages


@pytest.fixture
def own(encoded, monkeypatch, caplog):
    monkeypatch.setattr(kept, "chance", random.Random(0))
    caplog.set_level(logging.INFO, "deciderflow")
    change_params(encoded, data={"id": "ticket"}, live={"check_rate": 0.2})
    return encoded


def tickets(count, start=3000, ids=None):
    rows = messages(count, list(WORDS), start)
    return [{"ticket": ids[n] if ids else f"T{start + n}", "text": row["text"]} for n, row in enumerate(rows)]


def review(workspace, rows):
    """The rows with their answers."""
    workspace.predict(write_csv(workspace.root / "in.csv", rows), out := workspace.root / "out.csv", review=True)
    return sheet_rows(out)


def stored(workspace, query):
    with (store := Store(workspace)).reading() as connection:
        rows = connection.execute(query).all()
    store.close()
    return rows


def stored_ids(workspace):
    return [row.id for row in stored(workspace, select(decisions.c.id).order_by(decisions.c.number))]


def stored_labels(workspace):
    query = select(decisions.c.id, labels.c.label, labels.c.author, labels.c.blind)
    return {id: rest for id, *rest in stored(workspace, query.join(labels, labels.c.decision == decisions.c.number))}


def team(workspace):
    return workspace.status().questions["team"]


def test_a_file_is_the_same_decisions_on_a_second_pass(own, caplog):
    rows = tickets(5, ids=["007", "", "empty", "007", "x"])
    rows[2]["text"] = ""
    first = review(own, rows)
    ids = [row["decision_id"] for row in first]
    assert ids == ["007", ids[1], "", "", "x"] and stored_ids(own) == ["007", ids[1], "x"]
    assert [row["team_clears"] for row in first] == ["true", "true", "", "false", "true"]
    assert "live certificate: 3 of 4" in caplog.text and "another message, the first at line 5" in caplog.text
    assert review(own, rows) == first and "had 3 rows already" in caplog.text
    for marker in (own.local / "written").iterdir():  # as in a clone
        marker.unlink()
    assert review(own, rows) == first and team(own).cleared == 3


@pytest.mark.parametrize("bad", ["x" * 201, "1.23457E+15"], ids=["long", "rounded"])
def test_a_bad_id_far_down_keeps_nothing(own, bad):
    with pytest.raises(UserError, match="line 5002: 'ticket' holds no id"):
        review(own, [*tickets(5000), {"ticket": bad, "text": "parcel"}])
    assert not own.has_store and not (own.root / "out.csv").exists()


def test_rows_that_the_store_did_not_take_neither_clear_nor_get_an_id(own, caplog):
    with (store := Store(own)).writing() as connection:  # the first part's transaction fails, and the second's does not
        fault = "BEFORE INSERT ON decisions WHEN NEW.id = 'T3400' BEGIN SELECT json(NEW.id); END"
        connection.exec_driver_sql(f"CREATE TRIGGER fault {fault}")
    store.close()
    found = review(own, tickets(510))
    assert {(row["team_clears"], row["decision_id"]) for row in found[:500]} == {("false", "")}
    assert [row["decision_id"] for row in found[500:]] == stored_ids(own)
    assert "did not take 500 rows" in caplog.text


def test_a_store_that_cannot_be_opened_still_leaves_answers(own):
    own.store_file.write_text("no database, " * 100)
    found = review(own, tickets(3))
    assert [(row["team_answer"], row["team_clears"]) for row in found] == [
        (team_of(row["text"]), "false") for row in found
    ]


def test_sheets_alone_grant_a_version_and_then_its_challenger(own, any_store):
    withdraw_by_checks(own, "v2", "team", 1)
    assert {row["team_clears"] for row in review(own, tickets(600))} == {"false"}
    sheet = own.root / "checks.csv"
    asked = own.checks(45, sheet)
    rows = sheet_rows(sheet)
    assert [list(row.values()) for row in rows] == [[f"check-{check.id}", check.state, ""] for check in asked]
    write_csv(sheet, [rows[0], *(row | {"team": team_of(row["text"])} for row in rows[1:])])
    with pytest.raises(UserError, match="labels of checks"):
        own.checks(45, sheet)
    assert own.add(sheet) == len(rows) - 1 and own.add(sheet) == 0
    assert (team(own).state, team(own).open_checks) == ("uncertified", 1)
    assert own.checks(1, sheet) == asked[:1]
    own.add(fill(sheet))
    assert team(own).state == "certified"
    assert {tuple(rest) for _, *rest in stored_labels(own).values()} == {(getpass.getuser(), True)}
    assert 0 < own.add() == len(added_rows(own, REVIEWED_FILE)) < len(rows)

    run_stages(own)
    assert (own.status().champion, own.status().challenger, team(own).state) == ("v2", "v3", "certified")
    review(own, tickets(600, 9000))
    for _ in range(5):
        if Index.of(own).challenger:
            given = [{"id": c.id, "answers": {"team": team_of(c.state)}, "blind": True} for c in own.checks(100)]
            assert own.add_labels({"labels": given}).accepted == len(given)
    assert (own.status().champion, team(own).state) == ("v3", "certified")


def test_a_mistake_is_named_by_its_line_and_loses_no_other_label(own, any_store):
    ids = ["a", "b", "c", "007", "7", "08", "1000000000000000", "1000000000000001", "12"]
    review(own, tickets(len(ids), ids=ids))
    file = own.root / "labels.csv"
    file.write_text(
        "Ticket;team;author;blind\na;Billing;Ana;TRUE\nnobody;billing;;\nb;biling;;\nc;billing;;perhaps\n7;billing;;\n"
        "8;billing;;\n1E+15;billing;;\n1000000000000000;billing;;\n;billing;;\n12;account;;\n007;shipping;;no\nc;;;\n"
    )
    with pytest.raises(UserError) as raised:
        own.add(file)
    lines = str(raised.value).splitlines()[:-1]
    causes = ["'nobody'", "'biling'", "'perhaps'", "'007'", "'08'", "'1E+15'", "'1000000000000001'", "no id"]
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 3):
        assert f"line {number}: " in line and cause in line
    me = getpass.getuser()
    expected = {"a": ["billing", "Ana", True], "12": ["account", me, False], "007": ["shipping", me, False]}
    assert stored_labels(own) == expected and len(added_rows(own, REVIEWED_FILE)) == 3
    with pytest.raises(UserError, match="name that column `decision_id`"):
        own.add(write_csv(file, [{"Ticket No": "a", "team": "billing"}]))
    (file := own.root / "labels.jsonl").write_text(json.dumps({"id": "7", "team": "account"}))
    assert own.add(file) == 1 and stored_labels(own)["7"][0] == "account"


@pytest.mark.parametrize(
    ("stored_id", "given"),
    [
        ("1.10", "1.1"),
        ("+49", "49"),
        ("12e3", "12000"),
        ("9007199254740993", "9007199254740992"),
        ("1234567890123456789", "1234567890123450000"),
        ("1234567890123456789", "1234567890123456768"),
    ],
)
def test_an_id_is_known_for_what_a_spreadsheet_makes_of_it(stored_id, given):
    assert lookalikes([given, "0049", "5"], [stored_id, given, "5", "abc"]) == {given: [stored_id]}


def test_labels_beside_the_answers_are_not_blind_and_other_rows_go_by_their_text(own):
    found = review(own, tickets(60, ids=["007", "7", *(f"T{n}" for n in range(58))]))
    waiting = team(own).open_checks
    found[0]["decision_id"] = "7"
    assert own.add(write_csv(own.root / "seen.csv", [row | {"team": "billing", "blind": "yes"} for row in found])) == 60
    assert team(own).open_checks == waiting > 0
    assert [blind for _, _, blind in stored_labels(own).values()] == [False] * 60
    before = stored_labels(own)
    export = [{"id": "7", "text": "another message", "team": "legal"}, {"id": "new", "text": "more", "team": "legal"}]
    assert own.add(write_csv(own.root / "export.csv", export)) == 2
    assert stored_labels(own) == before and [row["text"] for row in added_rows(own)] == ["another message", "more"]


def test_with_no_store_nothing_makes_one_or_trains_on_checks(own):
    for call in (own.checks, own.add, own.drift, own.audit_draw, lambda: own.add_labels([])):
        with pytest.raises(UserError, match="--review"):
            call()
    with pytest.raises(UserError, match="store is not here"):
        own.add(write_csv(own.root / "checks.csv", [{"sheet_id": "check-1", "text": "parcel", "team": "shipping"}]))
    assert not own.has_store


def test_drift_and_suggestions_read_the_store_or_several_files(own, monkeypatch):
    rows = tickets(150, 600)
    review(own, rows)
    own.add_labels([{"id": row["ticket"], "answers": {"team": "billing"}} for row in rows[:20]])
    taken = {row["text"] for row in rows[:20]} | {check.state for check in own.checks()}
    files = [traffic(own.root / "a.csv", 30, 7000), traffic(own.root / "b.csv", 40, 8000)]
    change_params(own, data={"unlabelled": "a.csv"})
    texts = {row["text"] for row in sheet_rows(own.suggest(rows=500, out=own.root / "next.csv"))}
    assert texts == {row["text"] for row in [*rows, *sheet_rows(files[0])]} - taken
    assert len(sheet_rows(own.suggest(files, rows=500, out=own.root / "next.csv"))) == 70
    assert own.drift([*files, files[0]]).rows == 70 and own.drift() == own.drift(own.root / "in.csv")
    review(own, [{"ticket": f"z{n}", "text": f"{n} quarterly zebra"} for n in range(100)])
    monkeypatch.setattr("deciderflow.feedback.stored_traffic.NEWEST", 100)
    assert (found := own.drift()).drifted and found.rows == 100
    own.audit_draw(files, 10, own.root / "audit.csv")
    assert (span := read_audit(own, 1).traffic).rows == 70 and span.command.endswith("draw a.csv b.csv")


def test_an_audit_of_the_store_leaves_out_what_expiry_and_training_have_picked_over(own, any_store, monkeypatch):
    def drawn_from(number):
        own.audit_draw(None, 100, sheet)
        return {row.state for row in audit_rows(own, read_audit(own, number))}

    old, middle, new, sheet = tickets(50), tickets(200, 4000), tickets(60, 6000), own.root / "audit.csv"
    review(own, old)
    own.add_labels([{"id": row["ticket"], "answers": {"team": team_of(row["text"])}} for row in old[:25]])
    now = time.time()
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: now + 100 * 86_400)
        review(own, middle)
    change_params(own, live={"keep_days": 1000})
    assert old[0]["ticket"] in stored_ids(own) and drawn_from(1) == {row["text"] for row in middle}
    review(own, new)
    assert drawn_from(1) == {row["text"] for row in middle} and not (own.root / "audits/2").exists()
    assert own.audit_check(fill(sheet)).coverage["team"] > 0

    own.add_labels([{"id": row["ticket"], "answers": {"team": team_of(row["text"])}} for row in new[:30]])
    own.add()
    run_stages(own)
    assert drawn_from(2) == {row["text"] for row in new[30:]}


def test_a_file_whose_hardest_rows_were_learnt_cannot_be_audited(own):
    small, sheet = traffic(own.root / "small.csv", 100), own.root / "sheet.csv"
    own.add(fill(own.suggest(small, rows=10, out=sheet)))
    run_stages(own)
    with pytest.raises(UserError, match="10 chosen rows of the 100"):
        own.audit_draw(small, 10, sheet)
    own.audit_draw([small, traffic(own.root / "more.csv", 150, 800)], 10, sheet)
    assert read_audit(own, 1).learnt_rows == 10


def test_a_workbook_is_replaced_once_the_store_has_its_labels(own):
    review(own, tickets(100, 600))
    first = own.checks(3, sheet := own.root / "checks.xlsx")
    assert own.checks(3, sheet) == first
    book = openpyxl.load_workbook(sheet)
    book.active["C2"] = team_of(first[0].state)
    book.save(sheet)
    for command in (lambda: own.checks(3, sheet), lambda: own.suggest(rows=3, out=sheet)):
        with pytest.raises(UserError, match="labels of checks"):
            command()
    own.add_labels([{"id": first[0].id, "answers": {"team": team_of(first[0].state)}}])
    with pytest.raises(UserError, match="labels of checks"):  # that one was not blind
        own.checks(3, sheet)
    assert own.add(sheet) == 1 and own.checks(2, sheet) == first[1:]
