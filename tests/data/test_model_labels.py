import json
import logging

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_model_labelled, open_unlabelled
from support.data import asking, numbered, prepare, write_csv


def answers(root):
    return {
        record.state: {decision.id: decision.label for decision in record.decisions}
        for record in open_model_labelled(Workspace(root))
    }


def test_a_language_models_answers_reach_no_split_and_give_way_to_a_persons(tmp_path, caplog):
    train = write_csv(tmp_path / "t.csv", numbered("ab"))
    test = write_csv(tmp_path / "test.csv", [("where is order 12345 that I placed last week", "a"), ("why", "b")])
    rows = [
        *((text, "b") for text, _ in numbered("ab")),
        ("WHY", "a"),
        ("where is order 99887 that I placed last week", "b"),
        *(("twice", "a"), ("twice", " B "), ("twice", "")),
        *(("nonsense", "c"), ("nothing fits", "(none)")),
    ]
    pool = write_csv(tmp_path / "pool.csv", [("twice",), ("nonsense",)], ["text"])
    data = {"train": train, "test": test, "unlabelled": pool, **asking()}
    alone = prepare(tmp_path, **data)
    with caplog.at_level(logging.INFO):
        taught = prepare(tmp_path, model_labelled=write_csv(tmp_path / "llm.csv", rows), **data)
    assert (taught.splits, taught.questions) == (alone.splits, alone.questions)
    assert answers(tmp_path) == {"twice": {"label": "b"}, "nothing fits": {"label": "(none)"}}
    assert [record.state for record in open_unlabelled(Workspace(tmp_path))][2:] == ["nonsense"]
    assert "1 with an answer that is no option" in caplog.text


def test_a_person_replaces_only_the_question_that_they_answered_and_a_torn_line_is_skipped(tmp_path):
    questions = {
        "team": {"type": "choice", "instructions": "Which?", "criteria": ["a", "b"]},
        "refund": {"type": "noul", "instructions": "Is it?"},
    }
    (tmp_path / "llm.jsonl").write_text(json.dumps({"text": "one", "team": "a", "refund": "yes"}) + '\n{"text": "tw')
    added = write_csv(tmp_path / "added.csv", [("one", "b")], ["text", "team"])
    prepared = prepare(tmp_path, model_labelled="llm.jsonl", added=added, state="text", questions=questions)
    assert (prepared.labels, answers(tmp_path)) == ([{"team": "b"}], {"one": {"refund": "true"}})
    with pytest.raises(UserError, match="none of them is a question's: 'team', 'refund'"):
        other = write_csv(tmp_path / "llm.csv", [("one", "a")], ["text", "gpt"])
        prepare(tmp_path, model_labelled=other, state="text", questions=questions)


@pytest.mark.parametrize("labelled", range(5))
def test_a_file_with_few_labels_or_none_is_its_own_pool(tmp_path, labelled):
    rows = [(text, "a" * (place < labelled)) for place, (text, _) in enumerate(numbered("ab"))]
    file = write_csv(tmp_path / "t.csv", rows)
    prepared = prepare(tmp_path, train=file, unlabelled=file, **asking(criteria=["a", "b", "c"]))
    assert (len(prepared.records), prepared.aside) == (labelled, [])
    assert len(open_unlabelled(Workspace(tmp_path))) == 40 - labelled
    assert prepared.questions["label"].names == ["a", "b", "c"]
