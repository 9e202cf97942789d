import itertools
import math
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import func, select, text

from deciderflow.api import load
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.tables import accounts, bets, checks, decisions, labels, ledgers
from deciderflow.serving import review
from deciderflow.serving.server.champion import Served
from support.commands import eventually, started
from support.review import RIGHT, WRONG, Desk
from support.servers import predicted, reviewing, running, stored
from support.workspaces import change_params

TEXT = "7 invoice invoice invoice"
TEAM = {"type": "choice", "instructions": "Which team?"}
TEAM["criteria"] = dict.fromkeys(["technical", "account", "shipping", "billing"])
both_stores = pytest.mark.usefixtures("any_store")


@pytest.fixture
def workspace(encoded, monkeypatch):
    monkeypatch.setattr(kept, "chance", random.Random(0))
    monkeypatch.setattr(review, "PATIENCE_SECONDS", 60)  # however busy the machine is
    change_params(encoded, live={"check_rate": 0.5}, data={"id": "ticket"})
    return encoded


def clears(client, id=None):
    body = client.post("/v1/predict", json={"records": [TEXT], "ids": id and [id]}).raise_for_status().json()
    return body["predictions"][0]["team"]["clears"]


def label(client, ids, option=RIGHT, author="Ann"):
    sent = [{"id": id, "answers": {"team": option}, "author": author, "blind": True} for id in ids]
    return client.post("/v1/labels", json={"labels": sent}).raise_for_status().json()


def gauges(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(own.name, *sorted(own.labels.values())): own.value for family in families for own in family.samples}


@both_stores
def test_a_decision_is_kept_under_its_id_with_the_whole_record(workspace):
    with reviewing(workspace) as client:
        records = [{"text": TEXT, "Ticket": 7, "note": "a\0b"}, {"state": {"text": TEXT, "ticket": "inner"}}, TEXT]
        ids = predicted(client, *records)["ids"]
        given = client.post("/v1/predict", json={"records": records[:1], "ids": [8]}).json()["ids"]
        assert (ids[:2], len(ids[2]), given, predicted(client)["ids"]) == (["7", "inner"], 32, ["8"], [])
        for wrong in ([], ["a", "b"], [""], [None], ["x" * 201], "a"):
            refusal = client.post("/v1/predict", json={"records": [TEXT], "ids": wrong})
            assert (refusal.status_code, refusal.json()["detail"][0]["loc"][:2]) == (422, ["body", "ids"])
        assert client.post("/v1/predict", json={"records": [{"text": TEXT, "ticket": [1]}]}).status_code == 422
        body = client.post("/v1/systemone", json={"state": TEXT, "questions": {"mine": TEAM}}).json()
        assert body["answers"]["mine"]["x_clears"] and label(client, [body["x_id"]])["accepted"] == 1
    rows = stored(workspace, select(decisions).order_by(decisions.c.number))
    assert [row.id for row in rows] == [*ids, "8", body["x_id"]]
    assert rows[0].record == f'{{"text":"{TEXT}","Ticket":7,"note":"a\\u0000b"}}'
    assert {(row.version, *kept.cleared_answers(row).items()) for row in rows} == {("v2", ("team", RIGHT))}


@both_stores
def test_checks_labels_status_and_metrics_agree_up_to_a_withdrawal(workspace):
    with reviewing(workspace) as client:
        ids = predicted(client, *[TEXT] * 200)["ids"]
        drawn = client.get("/v1/checks", params={"limit": 1000}).json()["checks"]
        assert 70 < len(drawn) < 130 and drawn[0] == {"id": drawn[0]["id"], "state": TEXT, "questions": ["team"]}
        assert client.get("/v1/checks").json()["checks"] == drawn[:20]
        waiting = [check["id"] for check in drawn]
        assert waiting == [id for id in ids if id in waiting]
        receipt = label(client, ["nobody's", *waiting[:-12]])
        assert (receipt["accepted"], [error["id"] for error in receipt["errors"]]) == (len(drawn) - 12, ["nobody's"])
        status, figures = client.get("/v1/status").json(), gauges(client)
        team = status["questions"]["team"]
        assert (status["champion"], team["state"], team["cleared"], team["open_checks"]) == ("v2", "certified", 200, 12)
        ledger = (len(drawn) - 12) * math.log(1.05) + 12 * math.log(0.55)
        assert team["error_bound"] == pytest.approx(0.1 + (math.log(20) - ledger) / (0.5 * 0.5 * 200))
        for name in ("coverage", "cleared", "open_checks", "error_bound"):
            assert figures[f"deciderflow_{name}", "team"] == team[name]
        assert figures["deciderflow_state", "certified", "team"] == figures["deciderflow_store_up",] == 1
        label(client, waiting[-12:], WRONG)
        body = client.post("/v1/systemone", json={"state": TEXT, "questions": {"team": TEAM}}).json()
        assert not (clears(client) or body["answers"]["team"]["x_clears"])
        figures = gauges(client)
        assert (figures["deciderflow_state", "team", "withdrawn"], figures["deciderflow_coverage", "team"]) == (1, 0)
        assert figures["deciderflow_answers_total", "false", "v2"] == 2


def test_a_bad_request_is_refused_and_a_bad_label_by_itself(workspace):
    with reviewing(workspace) as client:
        for limit in (0, 1001, "all", 1.5):
            refusal = client.get("/v1/checks", params={"limit": limit})
            assert (refusal.status_code, refusal.json()["detail"][0]["loc"]) == (422, ["query", "limit"])
        for body in (b"", b"[]", b"{", b"{}", b'{"labels": {}}', b'{"labels": [NaN]}', b"\xff"):
            assert client.post("/v1/labels", content=body).status_code == 422
        assert client.post("/v1/labels", json={"labels": [0] * 1025}).status_code == 413
        assert label(client, []) == {"accepted": 0, "errors": []}
        clears(client, "t")
        good = {"id": "t", "answers": {"team": RIGHT}}
        odd = [True, 1.5, "a\0b", [], [[RIGHT]], {}, {"a": None}, "x" * 9999]
        bad = [*odd, None, good | {"blind": "yes"}, good | {"author": "a\0b"}, good | {"blnd": True}]
        bad += [good | {"id": value} for value in odd] + [good | {"answers": {"team": value}} for value in odd[:3]]
        bad += [good | {"answers": value} for value in (*odd, {"team": [[RIGHT]]}, {"team": {"a": None}})]
        receipt = client.post("/v1/labels", json={"labels": [*bad, good]}).raise_for_status().json()
        assert (receipt["accepted"], [error["index"] for error in receipt["errors"]]) == (1, list(range(len(bad))))
        described = client.get("/openapi.json").json()
        names = set(re.findall(r"'\$ref': '#/([^']*)'", str(described)))
        assert names <= {f"components/schemas/{name}" for name in described["components"]["schemas"]}


def test_the_records_need_the_key_and_with_none_other_sites_are_refused(workspace):
    def statuses(client, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        asked = [client.get(route, headers=headers) for route in ("/v1/checks", "/v1/status", "/metrics")]
        return {own.status_code for own in [*asked, client.post("/v1/labels", json={"labels": []}, headers=headers)]}

    with reviewing(workspace, "sesame") as client:
        assert statuses(client) == statuses(client, authorization="Bearer guess") == {401}
        assert statuses(client, authorization="Bearer sesame", host="desk.example") == {200}
    with reviewing(workspace) as client:
        own = str(client.base_url).rstrip("/")
        assert statuses(client, origin=own, sec_fetch_site="same-origin") == statuses(client, host="localhost") == {200}
        for foreign in ({"origin": "http://a.example"}, {"origin": "null"}, {"sec_fetch_site": "same-site"}):
            assert statuses(client, **foreign) == {403}
        assert statuses(client, host="a.example", origin="http://a.example") == {403}


@both_stores
def test_while_the_store_is_locked_nothing_clears_and_the_decisions_are_kept_as_such(workspace, monkeypatch):
    with reviewing(workspace) as client, closing(Store(workspace)) as other:
        assert clears(client, "before")
        with monkeypatch.context() as impatient, other.writing():
            impatient.setattr(review, "PATIENCE_SECONDS", 0.1)
            assert not (clears(client, "during") or clears(client, "before"))
            assert gauges(client)["deciderflow_store_up",] == 0
            assert "cannot write" in client.get("/v1/status").json()["notes"][0]
        assert clears(client, "after") and not clears(client, "during")
        assert client.get("/v1/status").json()["questions"]["team"]["cleared"] == 2
    assert [row.id for row in stored(workspace, select(decisions).order_by("number"))] == ["before", "during", "after"]


@both_stores
def test_while_the_store_refuses_nothing_clears_and_no_label_is_acknowledged(workspace, caplog):
    def rename(old, new):
        with closing(Store(workspace)) as store, store.reading() as connection:
            connection.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))
            connection.commit()

    with reviewing(workspace) as client:
        assert clears(client, "t")
        rename("counters", "away")
        assert not (clears(client) or clears(client, "t"))
        sent = client.post("/v1/labels", json={"labels": [{"id": "t", "answers": {"team": RIGHT}}]})
        for refusal in (sent, client.get("/v1/checks")):
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "5")
        rename("away", "counters")
        assert eventually(lambda: gauges(client)["deciderflow_store_up",]) and clears(client)
    assert "nothing clears" in caplog.text and "works again" in caplog.text


def test_a_broken_parameter_file_or_a_missing_champion_stops_no_clearing(workspace):
    with reviewing(workspace) as client:
        workspace.params_file.write_text("data: [")
        assert clears(client)
        workspace.params_file.unlink()
        assert clears(client)
        (workspace.root / "releases/v1/version.json").unlink()
        index = workspace.root / "releases/index.json"
        index.write_text(index.read_text().replace('"champion": 2', '"champion": 1'))
        assert clears(client) and client.get("/v1/status").status_code == 503


@pytest.mark.parametrize("pinned", [False, True])
def test_without_review_no_text_is_kept_and_a_withdrawal_stops_the_clearing(workspace, pinned):
    with running(Served(load(workspace.root), workspace, pinned=pinned)) as client:
        assert clears(client, "t") and "ids" not in predicted(client, TEXT)
        assert client.get("/v1/checks").status_code == 404 and not workspace.has_store
        desk = Desk(workspace, fixed=True)
        desk.send(40)
        desk.label(desk.checks(), WRONG)
        desk.review.store.close()
        assert eventually(lambda: not clears(client))
    assert TEXT not in str(stored(workspace, select(decisions)))


@both_stores
def test_two_servers_and_a_kill_lose_no_acknowledged_label_and_count_none_twice(workspace, tmp_path):
    log, acknowledged, numbers, killed = tmp_path / "log", {}, itertools.count(), threading.Event()

    def work(client, author):
        """Two workers send each id, so that it reaches both servers."""
        while not killed.is_set():
            try:
                clears(client, f"t{next(numbers) // 2}")
                ids = [check["id"] for check in client.get("/v1/checks", params={"limit": 3}).json()["checks"]]
                assert not label(client, ids, author=author)["errors"]
                acknowledged.setdefault(author, set()).update(ids)
            except httpx.TransportError:
                assert author == "victim"
                time.sleep(0.05)

    with (
        started(workspace.root, "deciderflow serve --review --port 0", log) as process,
        reviewing(workspace) as survivor,
        ThreadPoolExecutor(4) as threads,
    ):
        url = eventually(lambda: process.poll() or re.search(r"at (http://\S+)\. ", log.read_text()))[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as victim:
            workers = [threads.submit(work, *own) for own in [(victim, "victim"), (survivor, "survivor")] * 2]
            try:
                eventually(lambda: len(acknowledged.get("victim", ())) >= 20 or any(own.done() for own in workers))
                process.kill()
            finally:
                killed.set()
            for worker in workers:
                worker.result()
        labelled = select(decisions.c.id).join(labels, labels.c.decision == decisions.c.number)
        assert {row.id for row in stored(workspace, labelled)} >= set.union(*acknowledged.values())
        drawn = select(decisions.c.id).join(checks, checks.c.decision == decisions.c.number)
        count = label(survivor, [row.id for row in stored(workspace, drawn)])["accepted"]
    with closing(Store(workspace)) as store, store.reading() as connection:
        counters, rows = read_counters(connection), connection.execute(select(decisions)).all()
        account, ledger = (connection.execute(select(table)).one() for table in (accounts, ledgers))
        assert connection.scalar(select(func.count()).select_from(bets)) == account.counted == counters.labels == count
    cleared = [row for row in rows if kept.cleared_answers(row)]
    assert (counters.decisions, ledger.cleared) == (len(rows), len(cleared))
    assert count == sum(row.draw < 0.5 for row in cleared)
    assert ledger.log_wealth == pytest.approx(count * math.log(1.05))
