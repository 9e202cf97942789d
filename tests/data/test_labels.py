import json
import re

import pytest
from pydantic import ValidationError

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.data.records import UNKNOWN
from support.data import asking, numbered, prepare, prepare_rows, write_csv


def first_labels(prepared, count):
    return [labels["label"] for labels in prepared.labels[:count]]


def test_lookalikes_of_nothing_and_of_numbers_are_five_strings(tmp_path):
    words = ["null", "NA", "None", "007", "7"]
    prepared = prepare_rows(tmp_path, [*zip(words, words, strict=True), *numbered(words)])
    assert [record.state for record in prepared.records[:5]] == first_labels(prepared, 5) == words
    assert prepared.summary.questions["label"].labels == dict.fromkeys(words, 21)


def test_spellings_are_one_class_under_the_commonest(tmp_path):
    prepared = prepare_rows(tmp_path, numbered(["Billing", "billing", "Billing", "Billing", "billing ", "Tax?"]))
    assert prepared.summary.questions["label"].labels == {"Billing": 100, "Tax?": 20}
    assert prepared.summary.questions["label"].spellings == {"Billing": ["Billing", "billing", "billing "]}
    assert "'Billing', 'billing', 'billing ' are one class" in prepared.notes


def test_declared_options_keep_their_order_spelling_and_descriptions(tmp_path):
    criteria = {"Tax": "about tax", 2: None, "unused": None}
    prepared = prepare_rows(tmp_path, numbered(["tax", "2"]), criteria=criteria)
    assert list(prepared.questions["label"].criteria.items()) == [("Tax", "about tax"), ("2", None), ("unused", None)]
    assert first_labels(prepared, 2) == ["Tax", "2"]
    assert prepared.summary.questions["label"].absent["train"] == ["unused"]


def test_a_noul_takes_the_usual_words(tmp_path):
    words = ["YES", "no", "True", "FALSE", "y", "N", "1", "0"]
    assert first_labels(prepare_rows(tmp_path, numbered(words), "noul"), 8) == ["true", "false"] * 4


def test_a_noul_with_other_words_is_told_which_is_true(tmp_path):
    prepared = prepare_rows(tmp_path, numbered(["human", "Bot"]), "noul", positive="bot")
    assert first_labels(prepared, 2) == ["false", "true"]


@pytest.mark.parametrize(
    ("labels", "criteria", "levels", "places"),
    [
        (["10", "2", "1", "9.0"], None, ["1", "2", "9", "10"], "3102"),
        (["High", "low", "medium"], ["low", "medium", "high"], ["low", "medium", "high"], "201"),
        (["1", "-1", "0"], {1: "glad", -1: "sad", 0: "calm"}, ["sad", "calm", "glad"], "201"),
    ],
)
def test_levels_are_in_numeric_or_declared_order(tmp_path, labels, criteria, levels, places):
    prepared = prepare_rows(tmp_path, numbered(labels), "score", criteria=criteria)
    assert prepared.questions["label"].criteria == prepared.summary.questions["label"].levels == levels
    assert first_labels(prepared, len(labels)) == list(places)


@pytest.mark.parametrize(
    ("labels", "question", "message"),
    [
        (
            ["tax", "biling"],
            {"criteria": ["tax", "billing"]},
            "t.csv, line 3: the label 'biling' .* nearest is 'billing'",
        ),
        (["human", "bot"], {"type": "noul"}, "which is true, 'human' or 'bot'"),
        (["yes", "no", "maybe"], {"type": "noul"}, "line 4: .* not 'maybe'"),
        (["human", "bot", "human", "bott"], {"type": "noul", "positive": "bot"}, "line 5: .* not 'bott'"),
        (["human", "bot"], {"type": "noul", "positive": "robot"}, "no row has the label 'robot'"),
        (["low", "high"], {"type": "score"}, "line 2: the level 'low' is no number"),
        (["1", "2"], {"type": "score", "criteria": ["bad", "fair", "good"]}, "write a map"),
        (map(str, range(11)), {"type": "score"}, "11 levels, and a score takes 10"),
        (map(str, range(256)), {}, "256 different labels, .* takes 255"),
        (["a", "A"], {}, "at least two classes"),
        (["yes", "Y"], {"type": "noul"}, "at least two classes"),
        (["a"], {"criteria": ["a", "b"]}, "at least two classes"),
        (["a", "b"], {"instructions": None}, "without instructions"),
        ([], {}, "has no rows"),
        ([""], {}, re.escape("20 rows (no label)")),
    ],
)
def test_refusals_leave_no_output(tmp_path, labels, question, message):
    with pytest.raises(UserError, match=message):
        prepare_rows(tmp_path, numbered(labels), **question)
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["inputs"]
    assert not (tmp_path / "options.lock.json").exists()


def test_the_answer_may_not_be_in_the_state(tmp_path):
    with pytest.raises(UserError, match="holds 'label', the answer"):
        prepare(
            tmp_path, train=write_csv(tmp_path / "t.csv", numbered("ab")), **asking() | {"state": ["text", "Label"]}
        )


@pytest.mark.parametrize(
    "data",
    [
        asking(criteria=[7, 7]),
        asking(criteria=[None, "a"]),
        asking(positive="a"),
        asking(separator=";"),
        asking("noul", criteria={"yes": "it is"}),
        asking() | {"state": None},
        asking() | {"test_from": "2025-01-01"},
        asking() | {"time": "day", "test": "b.csv"},
    ],
)
def test_parameters_that_would_be_misread_are_refused(data):
    with pytest.raises(ValidationError):
        DataParams(train="a.csv", **data)


@pytest.mark.parametrize("criteria", [None, ["a", "b"]])
def test_a_test_label_that_training_lacks_is_an_unknown_case(tmp_path, criteria):
    train, test = write_csv(tmp_path / "a.csv", numbered("ab")), [("x", "a"), ("y", "New"), ("z", "new")]
    prepared = prepare(tmp_path, train=train, test=write_csv(tmp_path / "b.csv", test), **asking(criteria=criteria))
    decisions = [record.decisions[0] for record in prepared.splits["test"]]
    assert [(decision.label, decision.answer) for decision in decisions] == [
        ("a", 0),
        ("New", UNKNOWN),
        ("New", UNKNOWN),
    ]
    assert prepared.summary.questions["label"].unknown == {"New": 2}


def test_a_class_with_one_row_is_kept_and_reported(tmp_path):
    train = write_csv(tmp_path / "a.csv", [*numbered(["billing", "tax"]), ("odd", "biling")])
    held_out = write_csv(tmp_path / "b.csv", [("x", "tax")]), write_csv(tmp_path / "c.csv", [("y", "tax")])
    prepared = prepare(tmp_path, train=train, validation=held_out[0], test=held_out[1], **asking())
    question = prepared.summary.questions["label"]
    assert (question.splits["train"]["biling"], question.rare) == (1, ["biling"])
    assert question.absent["validation"] == ["biling", "billing"]
    assert "'biling' is rare, and may be a typo of 'billing'" in prepared.notes


def test_an_empty_cell_leaves_one_question_unlabelled(tmp_path):
    rows = [("p", "", "yes"), ("q", " ", ""), ("", "a", "no"), *((*row, "no") for row in numbered("ab"))]
    questions = asking()["questions"] | {"late": {"type": "noul", "instructions": "Late?", "column": "Is Late"}}
    train = write_csv(tmp_path / "t.csv", rows, ["text", "label", "is late"])
    prepared = prepare(tmp_path, train=train, state="text", questions=questions)
    assert prepared.labels[:2] == [{"late": "true"}, {"label": "a", "late": "false"}]
    assert [(row.line, row.reason) for row in prepared.summary.set_aside] == [(3, "no label"), (4, "no state")]
    assert prepared.summary.questions["label"].unlabelled == 1


@pytest.mark.parametrize("cell", ["pin, Card", '["pin", "card"]', "['pin', 'card']", "['pin' 'card']", "[pin, card]"])
def test_a_multilabel_column_is_a_noul_for_each_label(tmp_path, cell):
    rows = [("p", cell), ("q", "[]"), ("r", ""), *numbered(["pin", "card", "fee"])]
    prepared = prepare_rows(tmp_path, rows, "multilabel", instructions="Is it about {label}?")
    assert prepared.labels[0] == {"label/card": "true", "label/fee": "false", "label/pin": "true"}
    assert set(prepared.labels[1].values()) == {"false"}
    assert prepared.aside == [{"source": "t.csv", "line": 4, "reason": "no label"}]
    assert prepared.questions["label/fee"].request() == {"type": "noul", "instructions": "Is it about fee?"}


def test_an_absent_list_can_mean_no_label_applies(tmp_path):
    rows = [{"text": "p"}, *({"text": text, "label": [label]} for text, label in numbered("ab"))]
    (tmp_path / "t.json").write_text(json.dumps(rows, indent=1))
    question = asking("multilabel", instructions=None, criteria={"a": "Is it A?", "b": None}, empty_means_none=True)
    prepared = prepare(tmp_path, train="t.json", **question)
    assert prepared.labels[0] == {"label/a": "false", "label/b": "false"}
    assert prepared.questions["label/a"].instructions == "Is it A?"
    (tmp_path / "t.json").write_text(json.dumps([*rows, {"text": "q", "label": ["a", "b"]}]))
    with pytest.raises(UserError, match="type: multilabel"):
        prepare(tmp_path, train="t.json", **asking())


def test_options_keep_their_letters_from_week_to_week(tmp_path):
    def week(labels):
        prepared = prepare_rows(tmp_path, numbered(labels))
        lock = json.loads((tmp_path / "options.lock.json").read_text())["options"]["label"]
        return prepared.questions["label"].names, lock, prepared.notes

    assert week(["tax", "fee"]) == (["fee", "tax"], ["fee", "tax"], "")
    options, lock, notes = week(["TAX", "fee", "atx"])
    assert options == lock == ["fee", "tax", "atx"]
    assert re.search("'atx' is a new label.* nearest old one is 'tax'", notes)
    options, lock, notes = week(["tax", "atx"])
    assert options == lock == ["fee", "tax", "atx"]
    assert "'fee' vanished" in notes
    options, lock, notes = week(["tax", "fee"])
    assert (options, lock) == (["fee", "tax"], ["fee", "tax", "atx"])
    assert "'atx' vanished" in notes
    assert week(["y", "x"])[:2] == (["x", "y"], ["x", "y"])


@pytest.mark.parametrize(("type", "labels"), [("choice", "ab"), ("noul", "yn"), ("score", "12")])
def test_none_is_no_option_but_its_rows_are_kept(tmp_path, type, labels):
    prepared = prepare_rows(tmp_path, numbered([*labels, "(none)", " (NONE)"]), type)
    assert len(prepared.questions["label"].names) == 2
    assert [labels["label"] for labels in prepared.labels].count("(none)") == 40
    assert "(none)" not in prepared.notes


def test_none_stays_a_class_where_it_was_one(tmp_path):
    rows = numbered(["a", "(none)"])
    assert prepare_rows(tmp_path, rows, criteria=["a", "(none)"]).questions["label"].names == ["a", "(none)"]
    (tmp_path / "options.lock.json").write_text('{"format": 1, "options": {"label": ["(none)", "a"]}}')
    assert prepare_rows(tmp_path, rows).questions["label"].names == ["(none)", "a"]
