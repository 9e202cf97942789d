"""Options that are renamed, merged or retired, from the files to the answers that are served."""

import csv
import json

import pytest
from pydantic import ValidationError

from deciderflow.api import load
from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index, last_release
from deciderflow.core.params import Params
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.sections import DataParams, QuestionParams
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.decisions import Case
from deciderflow.feedback.reviews import Options, accept_option
from deciderflow.feedback.store import REVIEWED_FILE, added_rows, current_dataset, read_audit
from deciderflow.feedback.teaching import teach
from deciderflow.models.answers import Answer
from deciderflow.models.renamed import Renamed
from deciderflow.monitoring.live import Review
from support.review import Desk
from support.sheets import fill, team_of, traffic
from support.weeks import WORDS, encoder_week, messages, write_csv
from support.workspaces import change_params, run_stages

TEXTS = [row["text"] for row in messages(40, list(WORDS), start=600)]
TEAM = Question(type="choice", criteria=["fees", "identity", "card", "charges"])
TAGS = {f"tags/{label}": Question(type="noul", instructions=label) for label in ("fees", "card", "pin")}


def data_with(**question):
    return DataParams(train="rows.csv", state="text", questions={"q": {"instructions": "Which?"} | question})


def read(root, cells, **question):
    """The questions and the labels of a file with these cells."""
    write_csv(
        root / "rows.csv", [{"text": f"{'abcdefgh'[n % 8] * 9} {n}", "q": cell} for n, cell in enumerate(cells * 8)]
    )
    data = data_with(**question).model_copy(update={"group_near_duplicates": False})
    with current_dataset(Workspace(root), data) as dataset:
        rows = sorted((record for record, _, _ in dataset), key=lambda record: record.line)[: len(cells)]
        return dataset.labels.fixed.questions, [[decision.label for decision in row.decisions] for row in rows]


def set_aliases(workspace, **aliases):
    team = {"type": "choice", "instructions": "Which team?", "aliases": aliases}
    change_params(workspace, data={"questions": {"team": team}})


def test_a_chain_is_followed_in_any_case_and_a_name_may_be_read_twice():
    params = QuestionParams(type="choice", aliases={"a": "B", "b": "c", "Card": "CARD", "x": "(None)", 1: 2})
    names = list(map(params.today, [" A", "b", "C", "card", "x", "1.0", "other"]))
    assert names == ["c", "c", "c", "CARD", "(none)", "2", "other"] == list(map(params.today, names))


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"aliases": {"a": "b", "b": "a"}}, "lead back to each other"),
        ({"aliases": {"x": "a", "a": "b", "b": "c", "c": "A"}}, "lead back to each other"),
        ({"aliases": {"a": "b", "A": "c"}}, "must stand once"),
        ({"aliases": {"a": " "}}, "must stand once"),
        ({"aliases": {"(none)": "a"}}, "must stand once"),
        ({"aliases": {"a": "typo"}, "criteria": ["b", "c"]}, "which `criteria` lacks"),
        ({"aliases": {"a": "b"}, "criteria": ["a", "b"]}, "too few options"),
        ({"aliases": {"a": "b"}, "type": "noul"}, "takes no `aliases`"),
    ],
)
def test_aliases_that_cannot_be_meant_are_refused(question, message):
    with pytest.raises(ValidationError, match=message):
        QuestionParams(**{"type": "choice"} | question)


@pytest.mark.parametrize(
    "criteria", [None, ["card", "fees", "identity"], ["card", "charges"], ["fees", "card", "charges"]]
)
def test_files_are_read_the_same_whether_or_not_criteria_lists_the_old_names(tmp_path, criteria):
    aliases = {"fees": "charges", "identity": "(none)"}
    cells = ["Fees", "charges", "card", "identity"]
    questions, labels = read(tmp_path, cells, type="choice", criteria=criteria, aliases=aliases)
    assert (questions["q"].names, labels) == (["card", "charges"], [["charges"], ["charges"], ["card"], ["(none)"]])


def test_merged_levels_and_labels_are_one(tmp_path):
    questions, labels = read(tmp_path, ["1", "2.0", "3"], type="score", aliases={1: 2})
    assert (questions["q"].criteria, labels) == (["2", "3"], [["0"], ["0"], ["1"]])
    cells, aliases = ["fees, charges", "card, pin", "pin"], {"fees": "charges", "pin": "(none)"}
    questions, labels = read(tmp_path, cells, type="multilabel", aliases=aliases)
    assert list(questions) == ["q/card", "q/charges"]
    assert labels == [["false", "true"], ["true", "false"], ["false", "false"]]


def test_weights_and_limits_follow_their_options():
    data = data_with(type="choice", aliases={"fees": "charges", "cost": "charges", "pin": "(none)"})
    limits = {"fees": {"target_error": 0.01, "max_missed": 0.1}, "charges": {"max_missed": 0.02}, "pin": {}}
    weights = {"q": {"fees": 2, "charges": 3, "pin": 4, "card": 5}}
    params = Params(data=data, train={"class_weights": weights}, evaluate={"questions": {"q": {"options": limits}}})
    assert params.train.class_weights == {"q": {"charges": 3, "card": 5}}
    assert params.evaluate.questions["q"].model_dump()["options"] == {
        "charges": {"target_error": 0.01, "max_missed": 0.02}
    }


def test_labellers_are_offered_todays_options_and_may_send_old_ones(tmp_path):
    aliases = {"fees": "charges", "identity": "(none)"}
    criteria = {"new": "Just accepted", "fees": "Money", "card": None}
    options = Options(tmp_path, data_with(type="choice", criteria=criteria, aliases=aliases), [{"q": TEAM}])
    assert list(options.offers["q"].options.items()) == [("new", "Just accepted"), ("charges", "Money"), ("card", "")]
    assert [options.read({"q": name})["q"] for name in ("FEES", "identity", "new")] == ["charges", "(none)", "new"]


def test_a_described_level_is_merged_by_its_label(tmp_path):
    data = data_with(type="score", criteria={1: "poor", 2: "fair", 3: "good"}, aliases={1: 2})
    options = Options(tmp_path, data, [{"q": (asked := Question(type="score", criteria=["poor", "fair", "good"]))}])
    assert options.offers["q"].options == {"2": "fair", "3": "good"}
    assert options.read({"q": 1}) == {"q": "fair"}
    assert data.aliases.agree("q", "poor", "fair")
    assert [data.aliases.numbered({"q": asked}).agree("q", "1", label) for label in "012"] == [True, True, False]


def test_a_multilabels_new_name_answers_the_old_question(tmp_path):
    question = {"type": "multilabel", "aliases": {"fees": "charges", "pin": "(none)"}}
    data = DataParams(state="text", questions={"tags": question})
    options = Options(tmp_path, data, [TAGS])
    assert list(options.offers["tags"].options) == ["charges", "card"]
    assert options.read({"tags": ["charges", "pin"]}) == {
        "tags/fees": "true",
        "tags/card": "false",
        "tags/pin": "false",
    }
    assert options.read({"tags/charges": "true"}) == {"tags/fees": "true"}
    assert list(Renamed(TAGS, data.aliases).questions) == ["tags/charges", "tags/card", "tags/pin"]
    assert data.aliases.retired(TAGS) == {"tags/pin": {"false", "true"}}


@pytest.mark.parametrize(
    "criteria", ["", "\n      criteria: [b, a]  # ours", "\n      criteria:\n        b: Bee  # ours\n        a:"]
)
def test_an_accepted_option_is_listed_and_the_comments_stay(tmp_path, criteria):
    read(tmp_path, ["a", "b"], type="choice")
    text = (
        "# Top\ndata:\n  train: rows.csv\n  state: text\n  group_near_duplicates: false\n  questions:\n    q:  # why\n"
    )
    text += "      type: choice\n      instructions: Which?\n"
    text += f"      aliases: {{old: a}}{criteria}\n# Below\nlive: {{keep_days: 5}}  # short\n"
    (workspace := Workspace(tmp_path)).params_file.write_text(text)
    for name in (" 007 ", "007", "yes: #1"):
        accept_option(workspace, "q", name)
    assert list(given_params(workspace).data.questions["q"].declared) == [
        *("ba" if criteria else "ab"),
        "007",
        "yes: #1",
    ]
    written = workspace.params_file.read_text()
    assert all(line[line.index("# ") :] in written for line in text.splitlines() if "# " in line)
    for question, name in (("q", "old"), ("q", "(None)"), ("q", ""), ("q", "x" * 99), ("q", '["a", "b"]'), ("r", "c")):
        with pytest.raises(UserError):
            accept_option(workspace, question, name)
    assert workspace.params_file.read_text() == written


def test_a_rename_keeps_the_champion_and_all_that_clears(encoded, tmp_path):
    before, asked = (model := load(encoded.root)).predict(TEXTS), model.questions
    set_aliases(encoded, billing="charges")
    run_stages(encoded)
    assert ((index := Index.of(encoded)).champion, index.challenger) == (2, None)
    assert "v2 now answers 'charges' for 'billing'" in last_release(encoded).summary
    assert last_release(encoded).trial.comparison.questions["team"].all.a == 1
    expected = [(found["team"].answer.replace("billing", "charges"), found["team"].clears) for found in before]
    assert ("charges", True) in expected
    encoded.export(tmp_path / "export")
    for opened in (model, load(tmp_path / "export")):
        assert [(found["team"].answer, found["team"].clears) for found in opened.predict(TEXTS)] == expected
    text = TEXTS[expected.index(("charges", True))]
    for questions, name in ((asked, "billing"), (model.questions, "charges")):
        answer = model.system_one(text, questions)["answers"]["team"]
        assert (answer["choice"], answer["clears"]) == (name, True)
    encoded.predict(write_csv(tmp_path / "in.csv", [{"text": text}]), out=tmp_path / "out.csv")
    assert next(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig")))["team_answer"] == "charges"
    assert json.loads((encoded.root / "options.lock.json").read_text())["options"]["team"][0] == "charges"


def test_a_merge_is_no_gain_and_a_retired_answer_does_not_clear(encoded):
    before = [found["team"] for found in load(encoded.root).predict(TEXTS)]
    set_aliases(encoded, billing="shipping", account="(none)")
    run_stages(encoded)
    compared = last_release(encoded).trial.comparison.questions["team"]
    assert compared.all.a == compared.all.b < compared.shared.a == compared.shared.b == 1
    answers = [found["team"] for found in load(encoded.root, "v2").predict(TEXTS)]
    assert list(answers[0].probabilities) == ["shipping", "technical", "account"]
    for old, new in zip(before, answers, strict=True):
        assert new.answer == old.answer.replace("billing", "shipping")
        assert new.clears == (old.clears and old.answer != "account")
    assert {"billing", "account"} <= {old.answer for old in before if old.clears}


def test_an_audits_certificate_and_labels_outlive_a_rename(encoded):
    sheet = encoded.audit_draw(log := traffic(encoded.root / "traffic.csv"), 100, encoded.root / "audit.csv")
    coverage = encoded.audit_check(fill(sheet)).coverage
    set_aliases(encoded, billing="charges")
    run_stages(encoded)
    status = encoded.status()
    assert (status.champion, status.challenger, status.questions["team"].evidence) == ("v3", None, "traffic")
    assert "charges" in status.questions["team"].options
    more = encoded.audit_draw(log, 60, encoded.root / "more.csv")
    result = encoded.audit_check(fill(more, lambda text: team_of(text).replace("billing", "charges")))
    assert result.coverage["team"] >= coverage["team"] > 0
    assert read_audit(encoded, 1).checks[-1].looks[0].errors == 0


def test_an_accepted_option_with_no_rows_is_a_label_at_once_and_breaks_no_run(encoded):
    (desk := Desk(encoded)).send(ids=["a"])
    accept_option(encoded, "team", "fraud")
    desk.label(["a"], "Fraud")
    run_stages(encoded)
    assert load(encoded.root, "challenger").questions["team"]["criteria"] == [*WORDS, "fraud"]


def test_open_checks_follow_a_rename_and_a_retired_answer_stops_clearing(encoded):
    desk = Desk(encoded)
    desk.send(600)
    waiting = desk.checks(150)
    set_aliases(encoded, billing="charges")
    desk.label(waiting[:75], "charges")
    desk.label(waiting[75:], "billing")
    assert desk.team.state == "certified"
    assert all((cleared := desk.send(5, probability=1)).values())
    assert "billing" not in Review(encoded).roles.options.offers["team"].options
    set_aliases(encoded, billing="(none)")
    assert not any(desk.send(ids=[*cleared, "new"], probability=1).values())


def test_a_multilabel_keeps_its_certificate_and_its_taught_labels_through_a_rename_and_a_new_label(
    tmp_path, encoder_base
):
    workspace = encoder_week(tmp_path, encoder_base)
    change_params(workspace, data={"questions": {"team": {"type": "multilabel"}}}, evaluate={"target_error": 0.2})
    run_stages(workspace)
    before = [found["team/billing"][:3] for found in load(tmp_path).predict(TEXTS)]
    change_params(workspace, data={"questions": {"team": {"type": "multilabel", "aliases": {"billing": "charges"}}}})
    run_stages(workspace)
    assert Index.of(workspace).champion == 1 and "team/charges" in last_release(workspace).trial.comparison.questions
    assert [found["team/charges"][:3] for found in load(tmp_path).predict(TEXTS)] == before
    assert any(clears for _, _, clears in before)

    review = Review(workspace)
    answers = {name: Answer("true", 0.9, False, {}) for name in review.roles.champion.questions}
    review.decide(review.roles.champion.version, [Case("a", {"text": "my invoice"}, "my invoice")], [answers])
    assert review.label([{"id": "a", "answers": {"team": ["billing"]}}]).accepted == 1
    accept_option(workspace, "team", "fraud")
    teach(review)
    assert [row["team"] for row in added_rows(workspace, REVIEWED_FILE)] == [["charges"]]
    run_stages(workspace)
    assert "team/fraud" in load(workspace.model).questions
