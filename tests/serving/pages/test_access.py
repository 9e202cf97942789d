"""Who may do what, and that no page gives a check's answer away."""

import json
import random
import re
from contextlib import closing, contextmanager

import httpx
import pytest
from sqlalchemy import select

from deciderflow.api import load
from deciderflow.core.errors import UserError
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.tables import checks, decisions, labels
from deciderflow.serving.server.champion import Served
from support.helpdesk import team_of, traffic
from support.servers import predicted, reviewing, running, stored
from support.weeks import WORDS
from support.workspaces import change_params

KEY = {"authorization": "Bearer sesame"}
PAGES = ["/", "/review", "/decisions", "/decisions/1", "/try", "/docs"]
OWNERS = [
    *(("GET", path) for path in ("/decisions", "/decisions/1", "/try", "/docs", "/metrics", "/openapi.json")),
    *(("GET", f"/v1/{name}") for name in ("status", "checks", "models")),
    *(("POST", f"/v1/{name}") for name in ("predict", "systemone", "labels")),
    *(("POST", f"/actions/{name}") for name in ("promote", "retrain", "pause", "invite", "accept")),
    *(("POST", path) for path in ("/try", "/decisions/1", "/review/../try")),
]


@pytest.fixture
def workspace(encoded, monkeypatch):
    monkeypatch.setattr(kept, "chance", random.Random(0))
    monkeypatch.setattr("deciderflow.serving.review.PATIENCE_SECONDS", 60)
    change_params(encoded, live={"check_rate": 0.5})
    return encoded


def send(client, count=40):
    texts = traffic(count, list(WORDS), 0)
    client.post("/v1/predict", json={"records": [*texts.values()], "ids": [*texts]}, headers=KEY).raise_for_status()


@contextmanager
def guest(client, link):
    other = httpx.Client(base_url=client.base_url, trust_env=False, timeout=120)
    arrival = other.get(httpx.URL(link).path, headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"})
    assert (arrival.headers["location"], "HttpOnly" in arrival.headers["set-cookie"]) == ("/review", True)
    with closing(other):
        yield other


def items(client, seat="1"):
    return client.post("/review/next", json={"seat": seat}).raise_for_status().json()["items"]


def answer(client, id, do="label", seat="1", **more):
    given = {"seat": seat, "id": id, "do": do, "is_check": True, "answers": {"team": team_of(id)}}
    return client.post("/review/answer", json=given | more)


@pytest.mark.parametrize("key", ["sesame", ""])
def test_a_link_labels_under_its_name_and_does_nothing_more(workspace, key):
    link = workspace.invite("Ana <b>")
    with reviewing(workspace, key) as client, guest(client, link) as ana:
        send(client)
        assert {ana.request(*route, json={}).status_code for route in OWNERS} == {403}
        assert ana.get("/").headers["location"] == "/review" and "Ana &lt;b&gt;" in ana.get("/review").text
        given = [item["id"] for item in items(ana)]
        assert answer(ana, given[0], author="Boss").status_code == 200
        other = next(id for (id,) in stored(workspace, select(decisions.c.id)) if id not in given)
        assert answer(ana, other).status_code == 422
        assert stored(workspace, select(labels.c.author, labels.c.blind)) == [("Ana <b>", True)]
        workspace.revoke("ana <B>")
        assert {ana.get("/review").status_code, answer(ana, given[1]).status_code, ana.get(link[21:]).status_code} == {
            401
        }
    assert link.rpartition("/")[2].encode() not in workspace.store_file.read_bytes()
    for name in ("", " ", "Owner", "a\0", "x" * 81):
        with pytest.raises(UserError, match="Give the person's name"):
            workspace.invite(name)


def test_the_key_makes_an_owner_and_stays_out_of_the_browser(workspace):
    with reviewing(workspace, "sesame") as client:
        send(client)
        assert {client.get(path).status_code for path in PAGES} == {401}
        assert client.post("/sign-in", data={"key": "open"}).status_code == 401
        cookie = client.post("/sign-in", data={"key": "sesame"}).headers["set-cookie"]
        assert "sesame" not in cookie and {client.get(path).status_code for path in PAGES} == {200}
        assert client.post("/actions/pause", headers={"origin": "http://127.0.0.1:9"}).status_code == 403
        later = re.sub(r"=\d+\.", "=99999999999.", cookie.partition(";")[0])
        assert client.get("/", headers={"cookie": later}).status_code == 401
        client.post("/sign-out")
        assert client.get("/").status_code == 401


def test_with_no_key_no_other_site_or_machine_is_the_owner(workspace):
    rebound, browser = {"host": "a.example"}, {"accept-language": "en"}
    with reviewing(workspace) as client:
        send(client)
        for foreign in (rebound, {"origin": "http://a.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
            assert {client.get(path, headers=foreign).status_code for path in PAGES} == {403}
            assert client.post("/actions/pause", headers=foreign).status_code == 403
        proxied = {"x-forwarded-for": "192.0.2.1"}
        assert [client.get(path, headers=proxied).status_code for path in PAGES] == [303, 403, 403, 403, 200, 200]
        shown = client.post("/try", data={"cell0": "1 invoice"}, headers=proxied).text
        assert "billing" in shown and "invoice invoice" not in shown  # the training data
        assert not workspace.status().paused
    with running(Served(load(workspace.root))) as client:
        body = {"records": ["1 invoice"]}
        assert client.post("/v1/predict", json=body, headers=rebound).status_code == 200  # a program behind a proxy
        assert (
            client.post("/v1/predict", json=body, headers=rebound | {"origin": "http://a.example"}).status_code == 403
        )
        assert client.get("/v1/models", headers=rebound | browser).status_code == 403
        assert "serve --review" in client.get("/review").text


@pytest.mark.usefixtures("any_store")
def test_no_page_gives_away_a_checks_answer_until_it_is_labelled(workspace):
    with reviewing(workspace) as client:
        texts = traffic(12, list(WORDS), 0)
        old = [
            {
                "text": text,
                "team": "gave it away",
                "Team_answer": "gave it away",
                "answers": "gave it away",
                "shop": "north",
            }
            for text in texts.values()
        ]
        client.post("/v1/predict", json={"records": old, "ids": [*texts]}).raise_for_status()
        found = [item for item in items(client) if item["isCheck"]]
        pages = {item["html"].replace(texts[item["id"]], "") for item in found}
        assert len({team_of(item["id"]) for item in found}) > 1 and len(pages) == 1
        assert "north" in (page := pages.pop()) and "gave it away" not in page
        id, text = found[0]["id"], texts[found[0]["id"]]
        client.post("/v1/predict", json={"records": [text.upper()], "ids": ["again"]}).raise_for_status()
        numbers = dict(stored(workspace, select(decisions.c.id, decisions.c.number)))

        def told():
            views = [client.get("/decisions", params={"text": text}), client.post("/try", data={"cell0": text})]
            views += [client.get(f"/decisions/{numbers[name]}") for name in (id, "again")]
            filters = ({"answer": team_of(id)}, {"cleared": "yes"})
            views += [client.get("/decisions", params={"id": id} | own) for own in filters]
            return [
                f"<bdi>team</bdi>: <bdi>{team_of(id)}" in view.text or f'/{numbers[id]}"' in view.text * (place > 3)
                for place, view in enumerate(views)
            ]

        assert not any(told()) and "gave it away" not in client.get(f"/decisions/{numbers[id]}").text
        for (name,) in stored(workspace, select(decisions.c.id).join(checks, checks.c.decision == decisions.c.number)):
            given = {"id": name, "answers": {"team": team_of(text if name == "again" else name)}, "blind": True}
            client.post("/v1/labels", json={"labels": [given]})
        assert all(told())


@pytest.mark.usefixtures("any_store")
def test_two_seats_never_share_a_message_and_an_idle_one_lets_go(workspace, monkeypatch):
    with reviewing(workspace) as client:
        send(client)
        first, second = ({item["id"] for item in items(client, seat)} for seat in "12")
        assert (len(first), len(second), first & second) == (5, 5, set())
        monkeypatch.setattr("deciderflow.monitoring.claims.CLAIM_SECONDS", 0)
        assert {item["id"] for item in items(client, "1")} == first
        assert {item["id"] for item in items(client, "3")} == first


@pytest.mark.usefixtures("any_store")
def test_undo_puts_a_check_and_the_bound_back(workspace):
    change_params(workspace, live={"check_rate": 1})
    with reviewing(workspace) as client:
        send(client, 60)
        for _ in range(8):
            for item in items(client):
                answer(client, item["id"]).raise_for_status()
        id, before = items(client)[0]["id"], client.get("/v1/status").json()["questions"]["team"]
        for action in ({"answers": {"team": "(none)"}, "proposals": {"team": "legal"}}, {"do": "skip"}, {}):
            answer(client, id, **action).raise_for_status()
            assert client.get("/v1/status").json()["questions"]["team"]["open_checks"] == before["open_checks"] - 1
            answer(client, id, "undo").raise_for_status()
            after = client.get("/v1/status").json()["questions"]["team"]
            assert after.pop("error_bound") == pytest.approx(before["error_bound"]) and after.items() <= before.items()
        assert len(stored(workspace, select(labels))) == 40 and "legal" not in client.get("/").text


def test_odd_addresses_and_forms_get_words_and_no_traceback(workspace):
    with reviewing(workspace) as client:
        predicted(client, 'Über "quoted" 100% invoice', "_ parcel")
        for words, count in (("über", 1), ('"quoted"', 1), ("%", 1), ("_", 1), ("PARCEL", 1), ("\0", 0), ("", 2)):
            assert client.get("/decisions", params={"text": words}).text.count('href="/decisions/') == count, words
        for path in ("/decisions/x", "/decisions/" + "9" * 30, "/decisions?before=-1", "/static/site.py", "/nowhere"):
            assert (found := client.get(path)).status_code in (404, 422) and "<h1>" in found.text, path
        for path, form in (
            ("/try", {}),
            ("/try", {"cell0": "x" * 60_000}),
            ("/actions/promote", {"version": "--help"}),
        ):
            assert client.post(path, data=form).status_code in (413, 422)
        assert client.post("/review/answer", content=json.dumps({"seat": "skipped"})).status_code == 422
