"""After `forget`, nothing in the workspace has the customer's text, and everything else holds as it did."""

import hashlib
import json
import logging
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from sqlalchemy import select

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.dvc import create_workspace, track_data
from deciderflow.core.formats.versions import Index
from deciderflow.data.record_files import open_split
from deciderflow.erasure import forget as erasure
from deciderflow.erasure.tables import TableFile
from deciderflow.feedback.decisions import Case
from deciderflow.feedback.sources import open_traffic
from deciderflow.feedback.store import audit_rows, read_audit
from deciderflow.feedback.tables import accounts, ledgers, scores
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import Answer
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.draw import awaited_audit
from deciderflow.monitoring.verdicts import judge
from support.commands import command
from support.review import RIGHT, WRONG, Desk
from support.sheets import fill, sheet_rows, team_of
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages

MARK = "quixotic"  # no escape changes it
SEVEN = {"customer": "7"}


def holding(root):
    """The files that have the mark."""

    def contents(path):
        if not zipfile.is_zipfile(path):
            return [path.read_bytes()]
        with zipfile.ZipFile(path) as archive:
            return [archive.read(name) for name in archive.namelist()]

    files = (path for path in root.rglob("*") if path.is_file() and not path.name.startswith("review.db"))
    found = {str(path.relative_to(root)) for path in files if any(MARK.encode() in part for part in contents(path))}
    # In another process, since closing a file here would end SQLite's locks on it.
    return found | set(command(root, f"sh -c 'grep -ls {MARK} review.db* || true'").split())


def killed(*_, **__):
    raise KeyboardInterrupt


def customers(count, start):
    """Every tenth row is of customer 7, who writes at length and with all that needs escaping."""
    rows = [row | {"customer": ["007", "77", "8"][n % 3]} for n, row in enumerate(messages(count, list(WORDS), start))]
    for n, row in enumerate(rows[::10]):
        more = f' {MARK} <Zoë & "{"abcdefghijklmnopqrstuvwxyz"[n % 26] * 5}">\nbye' + " so on" * 80 * (n % 2)
        row.update(customer="7", text=row["text"] + more)
    return rows


@pytest.fixture(scope="module")
def used(encoder_weeks, tmp_path_factory):
    """A workspace that has done a bit of everything."""
    workspace = Workspace(shutil.copytree(encoder_weeks.root, tmp_path_factory.mktemp("used") / "own"))
    root, rows = workspace.root, customers(120, 3000)
    for row in rows[::20]:  # so that the report quotes them
        row["team"] = WRONG if row["team"] == RIGHT else RIGHT
    thanks = [{"text": "thanks for the parcel", "team": WRONG, "customer": customer} for customer in ("7", "77")]
    write_csv(root / "data" / "week3.csv", rows + thanks)
    change_params(workspace, gate={"against_champion": False, "against_baselines": False})
    run_stages(workspace)
    traffic, pool = ([row | {"team": ""} for row in customers(200, start)] for start in (4000, 5000))
    workspace.audit_check(
        fill(workspace.audit_draw(write_csv(root / "traffic.csv", traffic), 100, root / "audit.xlsx"))
    )
    workspace.add(fill(workspace.suggest(write_csv(root / "pool.csv", pool), rows=100, out=root / "suggested.csv")))
    workspace.predict(root / "traffic.csv", root / "answers.xlsx")
    (root / "log.jsonl").write_text("".join(json.dumps({"state": row["text"], "answers": {}}) + "\n" for row in pool))
    return workspace


def with_dvc(workspace, *names):
    """Its cache also gets the outputs, as a run would leave them there."""
    create_workspace(root := workspace.root)
    (root / "dvc.yaml").unlink()  # it takes time to read
    earlier = shutil.copytree(workspace.out, root / "earlier", ignore=shutil.ignore_patterns("model", "train"))
    track_data(root, [earlier, *(root / name for name in names)])
    shutil.rmtree(earlier)
    (root / "earlier.dvc").unlink()


@pytest.fixture
def own(used, tmp_path):
    return Workspace(shutil.copytree(used.root, tmp_path / "own"))


def test_no_byte_of_the_text_is_left_and_an_export_brings_none_back(own, monkeypatch):
    root, export = own.root, (own.root / "data" / "week3.csv").read_bytes()
    own.predict(root / "pool.csv", root / "reviewed.csv", review=True)
    own.add_labels({"id": row["decision_id"], "answers": {"team": RIGHT}} for row in sheet_rows(root / "reviewed.csv"))
    own.add()
    with_dvc(own, "data/week3.csv", "data/added", "audits/1")
    (prefect := own.local / "prefect").mkdir()
    with closing(sqlite3.connect(prefect / "prefect.db")) as store, store:
        store.execute(
            "CREATE TABLE log AS SELECT ? AS message UNION SELECT 'kept'", [sheet_rows(root / "pool.csv")[0]["text"]]
        )
    places = {name.split("/")[0] for name in holding(root)}
    assert places >= {".dvc", ".deciderflow", "audits", "data", "mlartifacts", "out", "review.db", "answers.xlsx"}
    others = {path: [row for row in sheet_rows(path) if MARK not in row["text"]] for path in root.glob("*.*[vx]")}
    versions, before = Index.of(own).versions, holding(root)

    assert own.forget(SEVEN, confirm=lambda plan: "data/week3.csv: 13 rows" not in plan).refused
    assert holding(root) == before
    for step in ((TableFile, "remove"), (erasure, "_clean_dvc")):  # the second once no row says whose a text is
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*step, killed)
            own.forget(SEVEN)
    result = own.forget(SEVEN)
    assert holding(root) == set() and result.out_of_reach == []
    assert result.versions == [version.name for version in versions[2:]] and Index.of(own).versions == versions
    assert all(sheet_rows(path) == rows for path, rows in others.items())
    kept = sheet_rows(root / "data" / "week3.csv")
    assert len(kept) == 109 and kept[-1]["text"] == "thanks for the parcel"
    assert own.status().champion and load(root).predict(["a parcel"]) and own.drift(root / "traffic.csv").rows == 180
    assert hashlib.md5((root / "data/week3.csv").read_bytes()).hexdigest() in (root / "data/week3.csv.dvc").read_text()
    own.predict(root / "traffic.csv", root / "answers.xlsx")
    assert own.forget(SEVEN).removed == {}

    (root / "data" / "week3.csv").write_bytes(export)
    shutil.rmtree(root / ".dvc")  # it would only take time
    run_stages(own)
    learnt = [record.state for split in ("train", "validation", "test") for record in open_split(own, split)]
    assert holding(root) == {"data/week3.csv"} and learnt.count("thanks for the parcel") == 1


def test_it_finds_rows_that_were_removed_by_hand_and_names_what_it_cannot_reach(own, tmp_path):
    root, rows = own.root, sheet_rows(own.root / "data" / "week3.csv")
    with_dvc(own, "data/week3.csv")
    write_csv(root / "data" / "week3.csv", [row for row in rows if row["customer"] != "7"])
    outside = write_csv(tmp_path / "outside.csv", rows[:1])
    change_params(own, data={"unlabelled": str(outside)})
    (root / "notes.md").write_text(f"They wrote: {rows[0]['text']}")
    (root / "old.csv").write_bytes("customer,text\n7,Le café\n".encode("cp1252"))
    command(root, "git add --force notes.md")
    (root / ".dvc" / "config.local").write_text(f"['remote \"team\"']\nurl = {tmp_path}\n")
    told = "\n".join(own.forget(SEVEN).out_of_reach)
    assert holding(root) == {"notes.md"} and sheet_rows(outside) == rows[:1]
    for words in (f"{outside} is outside", "stand in notes.md", "git's history", "old.csv could not", "remote 'team'"):
        assert words in told
    with pytest.raises(UserError, match=r"No record has a value for 'client'.*'customer'"):
        own.forget({"client": "7"})


def test_an_audit_proves_no_more_and_still_knows_its_traffic(own, caplog):
    def looks():
        audit = read_audit(own, 1)
        return [(found.look.labels, found.look.errors) for found in judge(audit, audit_rows(own, audit), thresholds)]

    def wrong(text):
        return "(none)" if MARK in text else team_of(text)

    traffic, thresholds = own.root / "traffic.csv", Released.of(own).thresholds
    own.audit_check(fill(own.root / "audit.xlsx", wrong))
    ((_, errors),) = before = looks()
    own.forget(SEVEN)
    assert errors > 0 and looks() == before
    with caplog.at_level(logging.INFO):
        more = own.audit_draw(traffic, 200, own.root / "more.csv")
    assert "the traffic of audit 1, which goes on" in caplog.text and all(row["text"] for row in sheet_rows(more))

    own.forget({"customer": "8"})  # some of whose rows are out being labelled
    own.audit_check(fill(more))
    assert awaited_audit(own) is None and looks()[0][1] > errors


class Customers(Desk):
    def send_from(self, customer, id):
        record = {"text": f"{MARK} message {id}", "customer": customer}
        answers = [{"team": Answer(RIGHT, 1.0, False, {})}]
        return self.review.decide(self.review.roles.champion.version, [Case(id, record, record["text"])], answers)

    def evidence(self):
        with self.review.store.reading() as connection:
            return connection.execute(
                select(accounts.c.wealth, accounts.c.counted, ledgers.c.log_wealth).join(
                    ledgers, ledgers.c.question == accounts.c.question
                )
            ).all()


def test_erasing_checks_neither_improves_nor_pauses_the_live_certificate(encoded, any_store):
    change_params(encoded, live={"check_rate": 1})
    (desk := Customers(encoded)).send(200)
    desk.grant()
    desk.label(desk.checks())
    assert desk.send_from("7", "wrong")[0]["team"].clears
    desk.label(["wrong"], WRONG)
    before = desk.evidence(), desk.team
    assert encoded.forget(SEVEN).removed == {"the review store": 1}
    assert (desk.evidence(), desk.team) == before and holding(encoded.root) == set()

    desk.send_from("8", "open")
    change_params(encoded, live={"max_wait_days": 1e-9})
    assert desk.team.state == "paused"
    encoded.forget({"decision_id": "open"})
    assert (desk.team.state, desk.checks()) == ("certified", []) and desk.evidence()[0][0] < before[0][0][0]

    with open_traffic(encoded, Released.of(encoded), None) as traffic:
        assert (traffic.start, len(list(traffic.states(0, None))), len(list(traffic.newest(None)))) == (0, 200, 200)

    encoded.promote("v1")  # which never answered them
    upkeep.tend(desk.review)
    with desk.review.store.reading() as connection:
        own = scores.c.model == Released.of(encoded).version.model_hash
        assert connection.scalars(select(scores.c.answer).where(own, scores.c.decision > 200)).all() == [RIGHT] * 2
