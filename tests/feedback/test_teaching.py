import json
import random
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML
from sqlalchemy import select, update

from deciderflow.core.params.checks import given_params
from deciderflow.core.workspace import Workspace
from deciderflow.feedback import decisions, teaching
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.decisions import Case, keep_decisions, keep_label
from deciderflow.feedback.store import REVIEWED_FILE, added_rows, current_dataset
from deciderflow.feedback.tables import checks
from deciderflow.feedback.teaching import ID_KEY, teach
from deciderflow.monitoring.accounts import open_check
from support.weeks import messages, write_csv
from support.workspaces import change_params

TEAM = {"type": "choice", "instructions": "Which?", "criteria": ["billing", "shipping", "technical", "account"]}


@pytest.fixture
def review(tmp_path, monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))
    write_csv(tmp_path / "data" / "week1.csv", messages(60))
    data = {"train": "data/week1.csv", "state": "text", "questions": {"team": TEAM}}
    YAML().dump({"data": data, "live": {"check_rate": 0.1}}, tmp_path / "params.yaml")
    review = SimpleNamespace(workspace=Workspace(tmp_path), store=Store(Workspace(tmp_path)), draws={})
    yield review
    review.store.close()


def decide(review, count, *, checked_below=0.0, state=None, **answers):
    """Every decision is labelled, and those with a small draw as checks."""
    with review.store.writing() as connection:
        numbers = range(len(review.draws) + 1, len(review.draws) + count + 1)
        texts = {str(n): state or f"message {chr(97 + n % 26) * (1 + n // 26)}" for n in numbers}
        cases = [Case(id, {"text": text, "subject": "hello"}, text) for id, text in texts.items()]
        for number, draw in keep_decisions(connection, "v1", cases, [{}] * count):
            review.draws[number] = draw
            for question, label in (answers or {"team": "account"}).items():
                keep_label(connection, number, question, label, "Ann", blind=False)
            if draw < checked_below:
                open_check(connection, number, "team")
        connection.execute(update(checks).values(open=False, label="account"))


def taught(review):
    return {int(row[ID_KEY]) for row in added_rows(review.workspace, REVIEWED_FILE)}


def drawable(review):
    with review.store.reading() as connection:
        now = read_counters(connection)
    kept = {n for n, draw in review.draws.items() if n >= now.kept_from and draw <= now.kept_draw}
    return kept | {n for n in review.draws if n > now.taught_to}


def learnt(review):
    with current_dataset(review.workspace, given_params(review.workspace).data) as dataset:
        own = (record for record, split, _ in dataset if record.source == REVIEWED_FILE and split == "train")
        return [(record.state, {one.id: one.label for one in record.decisions}) for record in own]


@pytest.mark.usefixtures("any_store")
def test_the_newest_half_of_the_checks_is_kept_back_with_all_that_has_as_small_a_draw(review, monkeypatch):
    monkeypatch.setattr(teaching, "KEPT_DECISIONS", 10)
    assert teach(review) == 0 and given_params(review.workspace).data.added is None
    decide(review, 300, checked_below=0.05)
    with review.store.reading() as connection:
        checked = sorted(connection.scalars(select(checks.c.decision)))
    first = checked[-(len(checked) // 2)]
    kept = {n for n, draw in review.draws.items() if n >= first and draw <= 0.1}
    for _ in range(2):
        assert teach(review) == 300 - len(kept)
        assert (taught(review), drawable(review)) == (review.draws.keys() - kept, kept)
    assert given_params(review.workspace).data.added == REVIEWED_FILE


def test_what_any_file_has_taught_is_never_drawn_even_after_a_kill(review, monkeypatch):
    ever = set()
    for count, rate in [(100, 0.1), (30, 0.6), (60, 0.9), (200, 0.1), (10, 0.5)]:
        decide(review, count, checked_below=rate)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(teaching, "keep_added", lambda *_, **__: 1 / 0)
            teach(review)
        assert ever.isdisjoint(drawable(review))
        teach(review)
        ever |= taught(review)
        assert drawable(review) and ever.isdisjoint(drawable(review))


def test_early_checks_with_large_draws_do_not_keep_back_the_later_labels(review, monkeypatch):
    monkeypatch.setattr(teaching, "KEPT_DECISIONS", 10)
    decide(review, 60, checked_below=0.9)
    decide(review, 400, checked_below=0.03)
    teach(review)
    assert 5 < len(drawable(review)) < 60


def test_with_little_traffic_more_is_kept_back_but_nothing_that_was_chosen_to_teach(review):
    decide(review, 300, checked_below=0.05)
    teach(review)
    assert 0.4 < max(review.draws[number] for number in drawable(review)) <= teaching.RESERVED_DRAW
    assert taught(review) == review.draws.keys() - drawable(review)


def test_labels_are_spelt_as_the_training_files_spell_them(review):
    rows = [
        row | {"subject": "hi", "spam": ["junk", "fine"][n % 2], "mood": 1 + n % 2, "tags": "ab"[n % 2]}
        for n, row in enumerate(messages(60))
    ]
    write_csv(review.workspace.root / "data" / "week1.csv", rows)
    questions = {
        "team": TEAM,
        "is_spam": {"type": "noul", "instructions": "Which?", "column": "spam", "positive": "junk"},
        "mood": {"type": "score", "instructions": "Which?", "criteria": {1: "cross", 2: "glad"}},
        "tags": {"type": "multilabel"},
    }
    change_params(review.workspace, data={"questions": questions, "state": ["subject", "text"]})
    whole = {"team": "account", "is_spam": "false", "tags/a": "false", "tags/b": "true"}
    decide(review, 1, state="all", **whole, mood="glad")
    decide(review, 1, state="none", team="(none)", is_spam="(none)", **{"tags/a": "false", "tags/b": "false"})
    decide(review, 1, state="gone", team="retired", dropped="yes", **{"tags/a": "true"})
    assert teach(review) == 2
    assert learnt(review) == [
        ({"subject": "hello", "text": "all"}, whole | {"mood": "1"}),
        ({"subject": "hello", "text": "none"}, {"team": "(none)", "tags/a": "false", "tags/b": "false"}),
    ]


def test_records_with_their_own_questions_get_them_too(review):
    asked = {"type": "score", "instructions": "Mood?", "criteria": ["cross", "glad"]}
    records = [{"state": f"text {'x' * n}", "questions": {"mood": asked | {"label": n % 2}}} for n in range(40)]
    (review.workspace.root / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
    YAML().dump({"data": {"train": "records.jsonl"}}, review.workspace.params_file)
    decide(review, 1, state="thanks", mood="glad")
    teach(review)
    assert learnt(review) == [("thanks", {"mood": "1"})]


def test_the_later_label_of_a_state_holds_and_a_tested_state_teaches_nothing(review):
    with current_dataset(review.workspace, given_params(review.workspace).data) as dataset:
        decide(review, 1, state=next(record.state for record, split, _ in dataset if split == "test"))
    decide(review, 1, state="twice", team="billing")
    decide(review, 1, state="twice", team="shipping")
    assert teach(review) == 1
    assert learnt(review) == [("twice", {"team": "shipping"})]


def test_a_new_store_loses_nothing_that_another_has_taught(review, monkeypatch):
    decide(review, 2)
    teach(review)
    review.store.close()
    monkeypatch.setenv("DECIDERFLOW_STORE_URL", "sqlite:///other.db")
    review.store = Store(review.workspace)
    decide(review, 1)
    assert teach(review) == 3 and taught(review) == {1, 2, 3}
