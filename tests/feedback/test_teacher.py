"""`label`, against a server on loopback."""

import json
import logging
import threading
from collections import Counter

import pytest
from ruamel.yaml import YAML
from sqlalchemy import select

from deciderflow.api import UserError, Workspace
from deciderflow.core.dvc import create_workspace
from deciderflow.core.files import file_hash
from deciderflow.core.params.checks import check_params
from deciderflow.core.workspace import SPLITS
from deciderflow.data.record_files import open_split
from deciderflow.feedback import llm
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.store import current_dataset
from deciderflow.feedback.tables import decisions
from deciderflow.feedback.teacher_file import ANSWERS_FILE, teacher_labels
from support.commands import eventually, started
from support.llm import Refusal, language_model, rightly
from support.review import Desk
from support.sheets import team_of
from support.weeks import PARAMS, messages, write_csv
from support.workspaces import change_params

KEY = "sk-0123456789secret"
POOL = [row["text"] for row in messages(24, start=5000)]


@pytest.fixture
def server(monkeypatch, caplog):
    monkeypatch.setenv(llm.KEY_VARIABLE, KEY)
    monkeypatch.setattr(llm, "FIRST_WAIT", 0.001)
    caplog.set_level(logging.INFO, "deciderflow")
    with language_model() as found:
        yield found


@pytest.fixture
def fresh(tmp_path, server):
    """A workspace that has never run."""
    write_csv(tmp_path / "data" / "week1.csv", messages(40))
    YAML().dump({"data": PARAMS["data"]}, tmp_path / "params.yaml")
    return with_pool(Workspace(tmp_path), server, POOL)


def with_pool(workspace, server, texts):
    write_csv(workspace.root / "pool.csv", [{"text": text} for text in texts])
    change_params(workspace, data={"unlabelled": "pool.csv"}, llm={"url": server.url, "model": "big"})
    return workspace


def taught(workspace):
    with current_dataset(workspace, data := check_params(workspace).data) as dataset:
        records = teacher_labels(workspace, data, dataset.labels.fixed.questions).values()
    return {record.state: {decision.id: decision.label for decision in record.decisions} for record in records}


def test_each_message_is_paid_for_once_and_only_to_the_server_named(fresh, server, monkeypatch, caplog):
    with language_model() as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"):
            monkeypatch.setenv(name, "X-Other: theirs")
        assert [fresh.label(rows=10), fresh.label(rows=100), fresh.label(rows=100)] == [10, 14, 0]
    assert sorted(server.messages) == sorted(POOL) and not other.requests
    assert taught(fresh) == {text: {"team": team_of(text)} for text in POOL}
    headers, body = server.requests[0]
    assert headers["authorization"] == f"Bearer {KEY}" and "theirs" not in str(headers)
    schema = body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["team"]["enum"] == ["billing", "shipping", "technical", "(none)"]
    assert len({request.body["messages"][0]["content"] for request in server.requests}) == 1
    assert caplog.messages[0] == f"Sending 10 messages to 127.0.0.1:{server.server_port}, for big to label."
    assert "10 messages, with 70 tokens" in caplog.text and KEY not in caplog.text
    assert not any(KEY.encode() in path.read_bytes() for path in fresh.root.rglob("*") if path.is_file())


def test_nothing_is_sent_without_a_url_or_along_a_redirect(fresh, server, monkeypatch):
    with language_model() as other:
        server.reply = lambda _: Refusal(307, headers={"Location": f"{other.url}/chat/completions"})
        with pytest.raises(UserError, match="redirects"):
            fresh.label()
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        change_params(fresh, llm={"url": None})
        with pytest.raises(UserError, match="No language model is set"):
            fresh.label()
    assert not other.requests


@pytest.mark.parametrize(
    ("refusal", "told", "calls"),
    [
        (Refusal(401, f"Incorrect key: {KEY}"), "refused the key in DECIDERFLOW_LLM_KEY", 1),
        (Refusal(404, f"no such model for {KEY}"), "no such model.*Check llm.model", 2),
        (Refusal(429, headers={"Retry-After": "3600"}), "rate limit or a quota", 1),
        (Refusal(429), "rate limit or a quota", 8),
        (Refusal(200), "10 failed calls in a row.*no chat completion", 10),
    ],
)
def test_a_refusal_stops_early_and_changes_nothing(fresh, server, refusal, told, calls):
    server.reply, before = lambda _: refusal, fresh.params_file.read_text()
    with pytest.raises(UserError, match=told) as raised:
        fresh.label()
    assert KEY not in str(raised.value) and len(server.requests) == calls
    assert fresh.params_file.read_text() == before and not (fresh.root / ANSWERS_FILE).exists()


def test_calls_run_side_by_side_and_wait_out_a_rate_limit(fresh, server):
    together = threading.Barrier(4, timeout=60)

    def limited(request):
        if 1 < len(server.requests) <= 5:
            together.wait()
            return Refusal(429, headers={"Retry-After": "0.05"})
        return rightly(request)

    server.reply = limited
    assert fresh.label() == len(POOL) == len(server.requests) - 4


def test_a_time_out_loses_no_answer_and_leaves_its_message_for_later(fresh, server):
    change_params(fresh, llm={"timeout_seconds": 1, "concurrency": 1})
    server.reply = lambda request: (len(server.requests) <= 3 or server.ended.wait()) and rightly(request)
    with pytest.raises(UserError, match="timed out after 1 s"):
        fresh.label()
    assert set(taught(fresh)) == set(server.messages[:3])
    change_params(fresh, llm={"timeout_seconds": 60})
    server.reply = rightly
    assert fresh.label() == len(POOL) - 3


def test_nonsense_is_counted_left_out_and_asked_again_only_of_another_model(fresh, server, caplog):
    nonsense = dict(zip(POOL, ["Not billing!", '{"team": "sales"}', "", None, '{"team": {"a": 1}}'], strict=False))
    server.reply = lambda request: nonsense.get(request.message, rightly(request))
    assert [fresh.label(), fresh.label()] == [len(POOL) - 5, 0]
    assert "Left out 5 answers" in caplog.text and len(server.requests) == len(POOL)
    assert taught(fresh).keys() == set(POOL) - nonsense.keys()
    change_params(fresh, llm={"model": "bigger"})
    server.reply = rightly
    assert fresh.label() == 5 == len(server.requests) - len(POOL)


def test_a_model_that_never_names_an_option_is_stopped(fresh, server):
    change_params(fresh, llm={"concurrency": 1})
    write_csv(fresh.root / "pool.csv", messages(100, start=5000))
    server.reply = lambda _: "As a language model, I cannot."
    with pytest.raises(UserError, match="no answer of big was an option"):
        fresh.label()
    assert len(server.requests) == 20


@pytest.mark.parametrize("lacked", ["response_format", "temperature"])
def test_a_setting_that_the_server_lacks_is_dropped(fresh, server, lacked):
    forms = ["{}", '"{}".', '```json\n{{"label": "{}"}}\n```', '<think>{{"team": 1}}?</think> So: {{"Team": "{}"}}']

    def plain(request):
        form = forms[POOL.index(request.message) % len(forms)]
        return Refusal(400, f"{lacked} is unknown") if lacked in request.body else form.format(team_of(request.message))

    server.reply = plain
    assert fresh.label() == len(POOL) == len(server.requests) - 1
    assert taught(fresh) == {text: {"team": team_of(text)} for text in POOL}
    assert len(server.requests[-1].body.keys() & {"response_format", "temperature"}) == 1


def test_every_type_of_question_and_a_teams_own_answers(fresh, server):
    teams = {"billing": "About money", "shipping": None, "technical": None}
    questions = {
        "team": {"type": "choice", "instructions": "Who?", "criteria": teams},
        "spam": {"type": "noul", "positive": "junk", "instructions": "Is it unwanted?"},
        "stars": {"type": "score", "instructions": "How good?", "criteria": {1: "poor", 5: "fine"}},
        "tags": {"type": "multilabel", "criteria": ["late", "rude"]},
    }
    more = [{"spam": "junk", "stars": 1, "tags": "late"}, {"spam": "ham", "stars": 5, "tags": "rude"}]
    write_csv(fresh.root / "data" / "week1.csv", [row | more[n % 2] for n, row in enumerate(messages(40))])
    write_csv(fresh.root / "old.csv", [{"text": POOL[0], "team": "shipping"}, {"text": POOL[1], "team": "x"}])
    change_params(fresh, data={"questions": questions, "model_labelled": "old.csv"})
    server.reply = lambda _: json.dumps({"team": "(none)", "spam": "ham", "stars": 5, "tags": ["rude"]})
    assert fresh.label() == len(POOL)
    labels, found = {"spam": "false", "stars": "1", "tags/late": "false", "tags/rude": "true"}, taught(fresh)
    assert (found[POOL[0]], found[POOL[1]]) == ({"team": "shipping", **labels}, {"team": "(none)", **labels})
    prompts = {request.message: request.body["messages"][0]["content"] for request in server.requests}
    assert all(words in prompts[POOL[1]] for words in ("billing: About money", "Is it unwanted?", "5: fine", "- rude"))
    assert "billing" not in prompts[POOL[0]]


def test_records_with_questions_of_their_own(fresh, server):
    asked = {"type": "score", "instructions": "How bad?", "criteria": ["mild", "grave"]}
    records = [{"state": f"{n} words", "questions": {"q": asked | {"label": n % 2}}} for n in range(40)]
    (fresh.root / "own.jsonl").write_text("\n".join(map(json.dumps, records)))
    write_csv(fresh.root / "pool.csv", [{"state": text} for text in POOL[:2]])
    change_params(fresh, data={"train": "own.jsonl", "state": None, "questions": {}})
    server.reply = lambda request: "grave" if request.message == POOL[0] else "what?"
    assert [fresh.label(), fresh.label()] == [1, 0]
    assert taught(fresh) == {POOL[0]: {"q": "1"}} and len(server.requests) == 2


def test_a_long_message_is_cut_and_a_log_with_other_columns_is_paid_for_once(fresh, server):
    write_csv(fresh.root / "data" / "week1.csv", [row | {"channel": "mail"} for row in messages(40)])
    change_params(fresh, data={"state": ["text", "channel"]}, model={"max_state_tokens": 10})
    (log := fresh.root / "log.jsonl").write_text(json.dumps({"state": "my invoice " * 100}))
    assert [fresh.label(log), fresh.label(log)] == [1, 0]
    assert [len(message) for message in server.messages] == [60]


def test_a_kill_pays_for_nothing_twice(fresh, server, tmp_path_factory):
    create_workspace(fresh.root)
    (fresh.root / ".dvc" / "config.local").write_text("[cache]\ntype = hardlink\n")
    server.reply = lambda request: (request.message in server.messages[:6] or server.ended.wait()) and rightly(request)
    path = fresh.root / ANSWERS_FILE
    with started(fresh.root, "deciderflow label", tmp_path_factory.mktemp("log") / "log"):
        eventually(lambda: len(server.requests) == 10)
    answered = set(taught(fresh))
    assert answered == set(server.messages[:6])
    with path.open("a") as stream:
        stream.write('{"text": "a torn li')
    server.reply = rightly
    assert fresh.label() == len(POOL) - 6
    assert all(Counter(server.messages)[text] == 1 for text in answered) and taught(fresh).keys() == set(POOL)
    cached = [file for file in (fresh.root / ".dvc" / "cache").rglob("*") if file.is_file()]
    assert file_hash(path) in map(file_hash, cached)
    assert sorted(file.read_text().count("\n") for file in cached) == [1, 6, len(POOL)]


def test_evidence_is_never_sent_and_what_teaches_can_judge_no_later_version(encoded, server, monkeypatch):
    monkeypatch.setattr("deciderflow.feedback.teaching.KEPT_DECISIONS", 1)  # as with much traffic
    change_params(encoded, live={"check_rate": 0.5})
    desk = Desk(encoded, fixed=True)
    desk.send(100, state="invoice")
    desk.label(desk.checks())
    Desk(encoded).send(ids=[f"u{n}" for n in range(40)], state="invoice", probability=0.1)
    desk.send(40, state="invoice")
    waiting = {f"invoice {id}" for id in desk.checks()}
    known = [record.state for split in SPLITS for record in open_split(encoded, split)]
    assert with_pool(encoded, server, [*known, *waiting]).label(encoded.root / "pool.csv") == 0 and waiting
    with desk.review.store.reading() as connection:
        assert read_counters(connection).taught_to == 0
    encoded.label(rows=1000)
    with desk.review.store.reading() as connection:
        now, rows = read_counters(connection), connection.execute(select(decisions)).all()
    # A decision is a check, or is kept back to become one, by its draw.
    spared = [row for row in rows if row.draw <= 0.5 and (row.id.startswith("t") or row.number >= now.kept_from)]
    assert set(server.messages) == {f"invoice {row.id}" for row in rows if row not in spared}
    assert now.taught_to == 180 and any(row.id.startswith("u") for row in spared)
