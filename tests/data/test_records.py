import json
import pickle
from fractions import Fraction

import pytest
from decider.data import Example, Q

from deciderflow.core.errors import UserError
from support.data import prepare, write_csv

QUESTIONS = {
    "team": {"type": "choice", "instructions": "ProcessGroup?", "criteria": {"tax": "about tax", "fee": None}},
    "late": {"type": "noul", "instructions": "Late?"},
    "mood": {"type": "score", "instructions": "Mood?", "criteria": ["sad", "calm", "glad"]},
}


def answers(number):
    return {"team": ["tax", "fee"][number % 2], "late": number % 2 == 0, "mood": number % 3}


def inline(labels):
    return {"questions": {id: {**QUESTIONS[id], "label": label} for id, label in labels.items()}}


DIALECTS = {
    "inline": inline,
    "gold": lambda labels: {"gold": labels},
    "gold objects": lambda labels: {"gold": {id: {"label": label} for id, label in labels.items()}},
    "expected": lambda labels: {"expected": labels},
    "answers": lambda labels: {"answers": labels},
}


def make_records(dialect=inline):
    return [{"state": {"n": [n]}, "questions": QUESTIONS, **dialect(answers(n))} for n in range(30)]


def prepare_records(root, records):
    (root / "t.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return prepare(root, train="t.jsonl")


def assert_is_the_usual(prepared):
    assert [record.state for record in prepared.records] == [{"n": [n]} for n in range(30)]
    assert prepared.labels == [{id: str(label).lower() for id, label in answers(n).items()} for n in range(30)]
    assert {id: question.request() for id, question in prepared.questions.items()} == QUESTIONS
    assert prepared.complete


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_records(tmp_path, dialect):
    assert_is_the_usual(prepare_records(tmp_path, make_records(DIALECTS[dialect])))


def test_the_three_fields_may_be_json_strings_even_in_a_csv(tmp_path):
    records = [{key: json.dumps(value) for key, value in record.items()} for record in make_records(DIALECTS["gold"])]
    assert_is_the_usual(prepare_records(tmp_path, records))
    train = write_csv(tmp_path / "t.csv", [record.values() for record in records], list(records[0]))
    assert_is_the_usual(prepare(tmp_path, train=train))


@pytest.mark.parametrize(
    ("fields", "label", "target"),
    [
        ({"questions": {"team": {**QUESTIONS["team"], "target": {"fee": 0.75, "tax": 0.25}}}}, "fee", [0.25, 0.75]),
        ({"gold": {"team": {"label": "tax", "probabilities": {"fee": 0.5, "tax": 0.5}}}}, "tax", [0.5, 0.5]),
        ({"gold": {"late": {"noul": 0.25}}}, "false", [0.75, 0.25]),
        ({"gold": {"late": {"probabilities": {"true": 0.75, "false": 0.25}}}}, "true", [0.25, 0.75]),
        ({"gold": {"mood": {"probabilities": {"2": 0.66, "1": 0.33}}}}, "2", [0, 1 / 3, 2 / 3]),
    ],
)
def test_soft_labels_are_in_the_order_of_the_options(tmp_path, fields, label, target):
    prepared = prepare_records(tmp_path, [{"state": "x", "questions": QUESTIONS, **fields}, *make_records()])
    (decision,) = prepared.records[0].decisions
    assert (decision.label, decision.target) == (label, pytest.approx(target))


def test_questions_that_differ_travel_with_their_records(tmp_path):
    records = make_records()
    records[0]["questions"]["team"]["criteria"] = {"fee": None, "tax": "about tax"}
    records[1]["questions"]["own"] = {"type": "bool", "question": "Mine?", "label": 1}
    prepared = prepare_records(tmp_path, records)
    assert (list(prepared.questions), prepared.complete) == (["late", "mood"], False)
    assert [record.decisions[0].answer for record in prepared.records[:3]] == [1, 1, 0]
    assert prepared.records[1].decisions[3].question.request() == {"type": "noul", "instructions": "Mine?"}
    assert prepared.summary.questions["team"].labels == {"fee": 15, "tax": 15}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gold": {"team": "taxx"}}, "'taxx' is no option. The nearest is 'tax'"),
        ({"gold": {"mood": 3}}, "count from 0 to 2"),
        ({"gold": {"teem": "tax"}}, "it labels 'teem'"),
        ({"gold": {"team": "tax"}, "expected": {"team": "fee"}}, "labelled twice"),
        ({"gold": {"team": {"probabilities": {"tax": 0.5}}}}, "sums to 0.5"),
        ({"gold": {"late": {"noul": 1.5}}}, "from 0 to 1"),
        ({"gold": {"team": {"answer": "tax"}}}, "no `label`"),
        ({"gold": ["tax"]}, "`gold` must be an object"),
        ({"questions": {"q": {"type": "rank"}}}, "`type`"),
        ({"questions": {"q": {"instructions": "?", "criteria": ["a", "a", "b"]}}}, "two options have one name"),
    ],
)
def test_a_bad_record_names_its_line(tmp_path, fields, message):
    with pytest.raises(UserError, match=f"t.jsonl, line 31.*{message}"):
        prepare_records(tmp_path, [*make_records(), {"state": "x", "questions": QUESTIONS, **fields}])


def test_records_of_one_class_are_refused(tmp_path):
    with pytest.raises(UserError, match="at least two classes"):
        prepare_records(tmp_path, make_records(lambda _: {"gold": {"late": True}}))


def test_the_upstream_cache_keeps_its_evaluation_examples_apart(tmp_path):
    train = [Example(f"text {n}", [Q("Which?", ["b", "a"], n % 2)], "pick") for n in range(20)]
    train += [Example("x", [Q("Which?", ["b", "a"], -1)], "pick"), Example("y", train[0].qs, "pick", b"png")]
    evaluation = [Example("held out", [Q("Late?", ["no", "yes"], 1), Q("Who?", ["me", "you"], 0)], "two")]
    (tmp_path / "tasks.pkl").write_bytes(pickle.dumps((train, {"two": evaluation})))
    prepared = prepare(tmp_path, train="tasks.pkl")
    assert prepared.labels[:2] == [{"pick": "b"}, {"pick": "a"}]
    assert [(record.state, record.line) for record in prepared.splits["test"]] == [("held out", 23)]
    assert prepared.labels[-1] == {"two/1": "true", "two/2": "me"}
    assert prepared.summary.set_aside_counts == {"no label": 1, "it has an image": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(([Fraction(1, 2)], {})), "it holds fractions.Fraction"),
        (pickle.dumps((["text"], {})), "example 1 is damaged"),
        (pickle.dumps(([], {}))[:-3], "is no decider-ai data cache"),
    ],
)
def test_any_other_pickle_is_refused(tmp_path, content, message):
    (tmp_path / "tasks.pkl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, train="tasks.pkl")
