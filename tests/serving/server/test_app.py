import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from typesafe_sdk import TypeSafeClient

from deciderflow.api import load
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.protocol import MAX_BODY_BYTES, zstd
from deciderflow.serving.server.traffic_log import TrafficLog
from support.commands import command
from support.servers import predicted, running
from support.states import EMPTY
from support.weeks import messages

TEXTS = [next(row["text"] for row in messages(200) if row["team"] == "billing"), "quarterly zebra xylophone"]
TEAM = {"type": "choice", "instructions": "Which team?"}
REORDERED = TEAM | {"criteria": dict.fromkeys(["technical", "account", "shipping", "billing"])}
OTHER = {"type": "noul", "instructions": "Is it raining?"}


@pytest.fixture(scope="module")
def encoder(encoder_weeks):
    with running(Served(load(encoder_weeks.root))) as client:
        yield client


@pytest.fixture(scope="module")
def decoder(two_weeks):
    with running(Served(load(two_weeks.root)), key="sesame") as client:
        client.headers["Authorization"] = "Bearer sesame"
        yield client


def ask(client, state, **questions):
    return client.post("/v1/systemone", json={"state": state, "questions": questions})


def test_predict_answers_as_the_python_interface(encoder, encoder_weeks):
    expected = [{"team": answers["team"]._asdict()} for answers in load(encoder_weeks.root).predict(TEXTS)]
    assert predicted(encoder, TEXTS[0], {"Text": TEXTS[1], "id": 7}) == {"version": "v2", "predictions": expected}
    assert [answers["team"]["clears"] for answers in expected] == [True, False]
    assert predicted(encoder)["predictions"] == []


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_a_trained_question_clears_in_any_order_and_under_any_id(request, kind):
    body = ask(request.getfixturevalue(kind), TEXTS[0], team=REORDERED, renamed=REORDERED).json()
    assert (body["model"], body["x_version"]) == ("decider-v2", "v2")
    assert body["answers"]["team"] == body["answers"]["renamed"]
    assert (body["answers"]["team"]["choice"], body["answers"]["team"]["x_clears"]) == ("billing", True)


def test_another_question_is_refused_by_an_encoder_and_never_cleared_by_a_decoder(encoder, decoder):
    refusal = ask(encoder, TEXTS[0], rain=OTHER)
    (fault,) = refusal.json()["detail"]
    assert (refusal.status_code, fault["loc"]) == (422, ["body", "questions", "rain"])
    assert "trained on: 'team'" in fault["msg"]
    answers = ask(decoder, TEXTS[0], team=REORDERED | {"instructions": "Which team? "}).json()["answers"]
    assert answers["team"]["x_clears"] is False


def test_a_decoder_passes_the_protocols_suite(decoder, tmp_path):
    command(tmp_path, f"jevcompat test {decoder.base_url} --key sesame --json report.json", NO_PROXY="127.0.0.1")
    summary = json.loads((tmp_path / "report.json").read_text())["summary"]
    assert (summary["MUST"]["passed"], summary["MUST"]["failed"]) == (32, 0)
    assert summary["SHOULD"]["passed"] >= 13


@pytest.mark.parametrize("compression", ["zstd", False])
def test_the_official_client_reads_the_answers(encoder, compression):
    with TypeSafeClient(api_key="any", base_url=str(encoder.base_url), compression=compression) as client:
        assert client.system_one(state=TEXTS[0], questions={"team": REORDERED}).answers["team"].choice == "billing"
        assert [model.name for model in client.models.list().models] == ["decider-v2"]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer sesam", "Basic sesame", b"Bearer s\xe9same"])
def test_all_but_health_needs_the_key(decoder, header):
    paths = ["/v1/models", "/metrics", "/openapi.json", "/absent", "/health"]
    assert [decoder.get(path, headers={"Authorization": header}).status_code for path in paths] == [401] * 4 + [200]
    assert decoder.post("/v1/predict", headers={"Authorization": header}).status_code == 401


@pytest.mark.parametrize(
    ("body", "place"),
    [
        (b"{", []),
        (b'{"records": ["\xff"]}', []),
        (b'{"records": [NaN]}', []),
        (b"[" * 10**5, []),
        (b"{}", ["records"]),
        (b'{"records": "one"}', ["records"]),
        (b'{"records": ["fine", " "]}', ["records", 1]),
        (b'{"records": ["x"], "assets": {"a": {}}}', ["assets"]),
        (b'{"records": [{"state": "x", "assets": {"a": {}}}]}', ["records", 0, "assets"]),
        (b'{"records": [7]}', ["records", 0]),
        (b'{"records": [{"subject": "x"}]}', ["records", 0]),
        (b'{"records": [' + b"[" * 99 + b"]" * 99 + b"]}", ["records", 0]),
        (b'{"records": [{"state": "x", "questions": {"q": 1}}]}', ["records", 0, "questions", "q"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_is_refused_with_its_field(encoder, body, place):
    response = encoder.post("/v1/predict", content=body)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", *place])


@pytest.mark.parametrize("state", EMPTY, ids=ascii)
def test_an_empty_state_is_refused_on_both_routes(encoder, state):
    response = ask(encoder, state, team=REORDERED)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", "state"])
    for record in (state, {"state": state}, {"text": state, "id": 7}):
        response = encoder.post("/v1/predict", json={"records": ["fine", record]})
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", "records", 1])


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_both_routes_read_an_object_as_the_trained_column(request, kind):
    client, text = request.getfixturevalue(kind), "parcel error invoice"
    expected = ask(client, text, team=REORDERED).json()
    (plain,) = predicted(client, text)["predictions"]
    assert expected["answers"]["team"]["x_p_max"] == pytest.approx(plain["team"]["probability"], abs=1e-4)
    for state in ({"text": text}, {"id": 7, "Text": text}):
        assert ask(client, state, team=REORDERED).json() == expected
        assert predicted(client, {"state": state})["predictions"] == [plain]


def test_a_new_question_sees_the_whole_object(decoder):
    tokens = [
        ask(decoder, state, rain=OTHER).json()["usage"]["input_tokens"]
        for state in ("parcel", {"text": "parcel"}, {"text": "parcel", "weather": "wet"})
    ]
    assert tokens[0] == tokens[1] < tokens[2]


def test_images_are_refused_and_no_images_are_not(encoder):
    def post(assets):
        return encoder.post("/v1/systemone", json={"state": "x", "questions": {"team": REORDERED}, "assets": assets})

    refusal = post({"photo": {"type": "image", "data": "aGk="}})
    assert (refusal.status_code, refusal.json()["detail"][0]["loc"]) == (422, ["body", "assets"])
    assert [post(assets).status_code for assets in ({}, None)] == [200, 200]


def test_half_an_emoji_is_read_as_in_a_file(encoded, tmp_path):
    cut = ["parcel \ud83d", "\ude00 error \ud83d\U0001f600", "invoice \\ud83d \\\ud83d"]
    whole = ["parcel \ufffd", "\ufffd error \ufffd\U0001f600", "invoice \\ud83d \\\ufffd"]
    with running(Served(load(encoded.root)), traffic=TrafficLog(tmp_path / "log.jsonl")) as client:

        def post(path, **body):
            return client.post(path, content=json.dumps(body)).json()

        assert len(post("/v1/predict", records=cut)["predictions"]) == 3
        assert list(post("/v1/systemone", state="x", questions={"id\ud83d": REORDERED})["answers"]) == ["id\ufffd"]
        (fault,) = post("/v1/systemone", state="x", questions={"\ud83d": OTHER | {"instructions": "\udc00?"}})["detail"]
    assert (fault["loc"][-1], "'\ufffd?'" in fault["msg"]) == ("\ufffd", True)
    lines = list(map(json.loads, (tmp_path / "log.jsonl").read_bytes().splitlines()))
    assert ([line["state"] for line in lines], list(lines[3]["answers"])) == ([*whole, "x"], ["id\ufffd"])


def test_the_record_after_a_torn_line_starts_its_own_and_predict_keeps_every_row(encoded, tmp_path, caplog):
    log = tmp_path / "log.jsonl"
    log.write_bytes('{"state": "error"}\n{"state": "Zoë'.encode()[:-1])
    with running(Served(load(encoded.root)), traffic=TrafficLog(log)) as client:
        predicted(client, "parcel")
        predicted(client, "invoice")
    assert [json.loads(line)["state"] for line in log.read_bytes().splitlines()[2:]] == ["parcel", "invoice"]
    encoded.predict(log, tmp_path / "again.jsonl")
    rows = map(json.loads, (tmp_path / "again.jsonl").read_bytes().splitlines())
    assert [row.get("team_answer") for row in rows] == ["technical", None, "shipping", "billing"]
    assert "skipped 1 torn line, at line 2" in caplog.text


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["true", "0", "a"]), inner),
    max_leaves=6,
)
QUESTION = st.fixed_dictionaries(
    {"type": st.sampled_from(["choice", "noul", "score"]) | JSON},
    optional={"instructions": JSON, "criteria": JSON, "isolated": JSON},
)


@settings(max_examples=100)
@given(state=JSON, question=QUESTION)
def test_no_request_gives_a_500(decoder, state, question):
    record = {"state": state, "questions": {"q": question}}
    for path, body in (("/v1/systemone", record), ("/v1/predict", {"records": [record]})):
        assert decoder.post(path, content=json.dumps(body)).status_code in (200, 422)


def test_limits_hold_however_the_body_comes(encoder):
    large = json.dumps({"records": ["x"], "padding": " " * MAX_BODY_BYTES}).encode()
    for content, encoding, status in [
        (large, "identity", 413),
        (iter([large[:99], large[99:]]), "identity", 413),
        (gzip.compress(large), "gzip", 413),
        (zstd.compress(b" " * 2**28), "zstd", 413),
        (gzip.compress(b'{"records": ["x"]}'), "gzip", 200),
        (gzip.compress(b'{"records": ["x"]}')[:-9], "gzip", 400),
        (b"{}", "zstd", 400),
        (b"{}", "br", 415),
        (json.dumps({"records": ["x"] * 1025}), "identity", 413),
        (json.dumps({"records": ["x" * 10**6]}), "identity", 413),
    ]:
        response = encoder.post("/v1/predict", content=content, headers={"Content-Encoding": encoding})
        assert response.status_code == status
    assert ask(encoder, "x", **{str(n): REORDERED for n in range(1025)}).status_code == 413


def test_the_description_has_every_route_and_no_loose_reference(encoder):
    text = encoder.get("/openapi.json").text
    description = json.loads(text)
    assert set(description["paths"]) == {
        "/v1/systemone",
        "/v1/predict",
        "/v1/models",
        "/v1/status",
        "/health",
        "/metrics",
    }
    assert {reference.split("/")[-1] for reference in re.findall(r'"\$ref":"(.*?)"', text)} <= set(
        description["components"]["schemas"]
    )


def test_the_log_is_read_by_predict_and_the_metrics_count(encoded, tmp_path):
    texts = [*TEXTS, 'a "line"\nand\u2028another']
    with running(Served(load(encoded.root)), traffic=TrafficLog(tmp_path / "log.jsonl")) as client:
        predicted(client, *texts[:2])
        ask(client, texts[2], team=REORDERED)
        client.get("/private words")
        shown = client.get("/metrics").text
    encoded.predict(tmp_path / "log.jsonl", tmp_path / "again.jsonl")
    rows = list(map(json.loads, (tmp_path / "again.jsonl").read_bytes().splitlines()))
    assert [(row["state"], row["version"]) for row in rows] == [(text, "v2") for text in texts]
    assert all(row["answers"]["team"]["answer"] == row["team_answer"] for row in rows)
    samples = [sample for family in text_string_to_metric_families(shown) for sample in family.samples]
    found = {(sample.name.removeprefix("deciderflow_"), *sample.labels.values()): sample.value for sample in samples}
    assert found["clears_share", "v2"] == pytest.approx(1 / 3)
    assert found["requests_total", "/v1/predict", "200"] == found["requests_total", "other", "404"] == 1
