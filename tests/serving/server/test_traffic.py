"""Many requests at once, and a champion that changes under them."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deciderflow.api import UserError, load
from deciderflow.serving.server import batching
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.traffic_log import TrafficLog
from support.commands import eventually
from support.servers import predicted, running
from support.weeks import messages


def held(model):
    """Its passes wait for the event, and are listed by their sizes."""
    go, sizes, answer = threading.Event(), [], model.answer_batch

    def waiting(records):
        sizes.append(len(records := list(records)))
        go.wait(60)
        if any(state == "poison" for state, _ in records):
            raise UserError("It overflows.")
        return answer(records)

    model.answer_batch = waiting
    return go, sizes


def queued(client):
    return next(
        float(line.split()[1])
        for line in client.get("/metrics").text.split("\n")
        if line.startswith("deciderflow_queued")
    )


def test_waiting_requests_share_a_pass_and_a_full_queue_says_when_to_return(encoded, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUED", 6)
    monkeypatch.setattr(batching, "PASS_SECONDS", 1e6)  # a pass that is held seems slow
    served = Served(load(encoded.root))
    go, sizes = held(served.model)
    with running(served) as client, ThreadPoolExecutor(6) as pool:
        first = pool.submit(predicted, client, "1 parcel parcel")
        eventually(lambda: sizes == [1])
        rest = [pool.submit(predicted, client, f"{n} error error") for n in range(5)]
        eventually(lambda: queued(client) == 6)
        refused = client.post("/v1/predict", json={"records": ["x"]})
        go.set()
        answers = [future.result()["predictions"][0]["team"]["answer"] for future in (first, *rest)]
        assert (answers, sizes, queued(client)) == (["shipping"] + ["technical"] * 5, [1, 5], 0)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")


def test_a_request_that_breaks_the_model_fails_alone(encoded):
    served = Served(load(encoded.root))
    go, sizes = held(served.model)
    with running(served) as client, ThreadPoolExecutor(3) as pool:
        sent = []
        for text in ("a", "poison", "b"):
            sent.append(pool.submit(client.post, "/v1/predict", json={"records": [text]}))
            eventually(lambda: sizes and queued(client) == len(sent))
        go.set()
        assert [future.result().status_code for future in sent] == [200, 422, 200]


LONG = "error " * 200


def large_request(shape, question):
    return {
        "long records": [f"{n} {LONG}" for n in range(8)],
        "many records": [f"{n} error" for n in range(400)],
        "many questions": [{"state": "error", "questions": {str(n): question for n in range(400)}}],
        "one huge record": [{"state": {"a": ["error"] * 80_000}, "questions": {str(n): question for n in range(4)}}],
    }[shape]


@pytest.mark.parametrize("shape", ["long records", "many records", "many questions", "one huge record"])
@pytest.mark.parametrize("weeks", ["encoder_weeks", "two_weeks"])
def test_a_short_request_gets_its_turn_and_a_large_one_all_its_answers(request, weeks, shape):
    served = Served(model := load(request.getfixturevalue(weeks).root))
    large, passes = large_request(shape, model.questions["team"]), []
    expected, answer, go = model.predict(large), model.answer_batch, threading.Event()

    def waiting(records):
        passes.append(records := list(records))
        go.wait(60)
        return answer(records)

    model.answer_batch = waiting
    with running(served) as client, ThreadPoolExecutor(2) as pool:
        first = pool.submit(predicted, client, *large)
        weight = eventually(lambda: passes and queued(client))
        short = pool.submit(predicted, client, short_text := "7 parcel parcel parcel")
        eventually(lambda: queued(client) > weight)
        go.set()
        assert short.result()["predictions"][0]["team"]["answer"] == "shipping"
        found = first.result()["predictions"]
    assert passes[1][0][0] == short_text
    assert sum(len(questions) for _, questions in passes[0]) <= sum(map(len, expected)) / 4
    assert [[(name, answer["probability"]) for name, answer in row.items()] for row in found] == [
        [(name, pytest.approx(answer.probability, abs=1e-3)) for name, answer in row.items()] for row in expected
    ]


def test_a_stream_of_short_requests_does_not_starve_a_large_one(encoder_weeks):
    with running(Served(load(encoder_weeks.root))) as client, ThreadPoolExecutor(9) as pool:
        large = pool.submit(predicted, client, *large_request("many records", None)[:200])

        def stream():
            return any(predicted(client, "parcel") and large.done() for _ in range(2000))

        assert all(future.result() for future in [pool.submit(stream) for _ in range(8)])


def test_nothing_more_is_computed_or_logged_for_a_client_that_left(encoder_weeks, tmp_path):
    served = Served(load(encoder_weeks.root))
    go, sizes = held(served.model)
    with running(served, traffic=TrafficLog(tmp_path / "log.jsonl")) as client:
        # One leaves in its first turn, and one while it waits.
        for records in (large_request("long records", None), ["error"]):
            body = json.dumps({"records": records}).encode()
            with socket.create_connection(("127.0.0.1", client.base_url.port)) as leaving:
                leaving.sendall(b"POST /v1/predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
                eventually(lambda: sizes and queued(client), 60)
            eventually(lambda: not queued(client), 60)
        go.set()
        predicted(client, "parcel", "invoice")
        assert 'status="499"} 2' in client.get("/metrics").text
    assert sum(sizes) == 3
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 2


def test_the_champion_changes_with_no_request_lost_or_crossed(encoded):
    texts = [row["text"] for row in messages(40, start=7000)]
    expected = {name: dict(zip(texts, load(encoded.root, name).predict(texts), strict=True)) for name in ("v1", "v2")}
    ended, seen = threading.Event(), []

    def client_loop(client, own):
        while not ended.is_set():
            for text in own:
                body = predicted(client, text)
                wanted = expected[body["version"]][text]["team"].probabilities
                assert body["predictions"][0]["team"]["probabilities"] == pytest.approx(wanted, rel=1e-3)
                seen.append(body["version"])

    with running(Served(load(encoded.root), encoded)) as client, ThreadPoolExecutor(4) as pool:
        loops = [pool.submit(client_loop, client, texts[start::4]) for start in range(4)]
        try:
            for name in ("v1", "v2"):
                encoded.promote(name)
                eventually(lambda name=name: seen[-8:] == [name] * 8, 60)
        finally:
            ended.set()
        assert [loop.exception() for loop in loops] == [None] * 4


@pytest.mark.parametrize("damage", [lambda content: content[:100], lambda content: b"x" * len(content)])
def test_a_damaged_version_leaves_the_old_one_serving(encoded, caplog, damage):
    heads = encoded.root / "releases/v1/heads.safetensors"
    encoded.promote("v1")
    heads.write_bytes(damage(heads.read_bytes()))
    with running(Served(load(encoded.root, "v2"), encoded)) as client:
        eventually(lambda: "cannot be served, so v2 stays" in caplog.text, 60)
        assert predicted(client, "x")["version"] == "v2"
    with pytest.raises(UserError, match=r"damaged|not as it was released"):
        load(encoded.root)


def test_it_will_not_listen_beyond_loopback_with_no_key(encoded, monkeypatch):
    monkeypatch.setenv("DECIDERFLOW_API_KEY", " ")
    with pytest.raises(UserError, match=r"Set DECIDERFLOW_API_KEY, or add --no-auth"):
        encoded.serve(host="0.0.0.0", port=0)


def test_the_status_route_follows_the_workspace_and_a_fixed_model_has_none(encoded):
    with running(Served(load(encoded.root), encoded, encoded.status)) as client:
        assert client.get("/v1/status").json()["champion"] == "v2"
        encoded.promote("v1")
        assert client.get("/v1/status").json() == encoded.status().model_dump() | {"champion": "v1"}
    with running(Served(load(encoded.root))) as client:
        assert client.get("/v1/status").status_code == 404
