import logging
import shutil

import openpyxl
import pytest

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.formats.versions import last_release
from deciderflow.core.tracking.store import connect
from deciderflow.data.record_files import open_split
from deciderflow.feedback.store import audit_rows, read_audit, read_audits
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring import draw
from deciderflow.monitoring.verdicts import judge
from support.sheets import fill, sheet_rows, team_of, traffic
from support.weeks import WORDS, write_csv
from support.workspaces import reevaluate, run_stages


@pytest.fixture(scope="module")
def drawn(encoder_weeks, tmp_path_factory):
    workspace = Workspace(shutil.copytree(encoder_weeks.root, tmp_path_factory.mktemp("drawn") / "own"))
    workspace.audit_draw(traffic(workspace.root / "traffic.csv", out_of_scope=50), 100, workspace.root / "audit.xlsx")
    return workspace


@pytest.fixture
def own(drawn, tmp_path):
    return Workspace(shutil.copytree(drawn.root, tmp_path / "own"))


def test_the_sheet_has_a_menu_and_no_answer(drawn):
    book = openpyxl.load_workbook(drawn.root / "audit.xlsx")
    rows, (menu,) = sheet_rows(drawn.root / "audit.xlsx"), book.active.data_validations.dataValidation
    assert (len(rows), list(rows[0]), {row["team"] for row in rows}) == (100, ["sheet_id", "text", "team"], {None})
    sheet, cells = menu.formula1.split("!")
    assert [cell.value for (cell,) in book[sheet][cells.replace("$", "")]] == [*WORDS, "(none)"]
    numbers = [int(row["text"].split()[0]) for row in rows]
    assert numbers != sorted(numbers) and not any("zebra" in row["text"] for row in rows)


def test_labels_certify_on_the_traffic_as_a_new_version_that_reruns_and_exports_keep(own, tmp_path):
    done = fill(own.root / "audit.xlsx")
    result = own.audit_check(write_csv(done, sorted(sheet_rows(done), key=lambda row: row["text"])))
    assert (result.version, result.changed, result.withdrawn) == ("v3", True, [])
    answers = load(own.root).predict([row["text"] for row in sheet_rows(own.root / "traffic.csv")])
    assert result.coverage["team"] == sum(found["team"].clears for found in answers) / 450 > 0.3
    v2, v3 = (own.root / "releases" / name for name in ("v2", "v3"))
    assert (v3 / "model.safetensors").samefile(v2 / "model.safetensors")
    assert ModelFolder(v2).thresholds.questions["team"].rules[0].audit is None
    for name in ("README.md", "report.html"):
        assert "rests on audit 1" in (v3 / name).read_text() and "parcel parcel" not in (v3 / name).read_text()
    client = connect(own)
    assert client.get_run(read_audit(own, 1).mlflow_run).data.metrics["audit/team/coverage"] == result.coverage["team"]
    assert int(client.get_model_version_by_alias("deciderflow", "champion").version) == 3

    assert not own.audit_check(done).changed
    run_stages(own, first="register")
    assert (last_release(own).champion, "after an audit" in last_release(own).summary) == (3, True)
    (rule,) = ModelFolder(own.export(tmp_path / "onnx", format="onnx")).thresholds.questions["team"].rules
    assert (rule.audit, rule.coverage) == (1, pytest.approx(result.coverage["team"], abs=0.02))


def test_a_later_audit_of_a_grown_log_withdraws_only_with_evidence(own):
    own.audit_check(fill(own.root / "audit.xlsx"))
    log = own.root / "traffic.csv"
    write_csv(log, [*sheet_rows(log), *sheet_rows(traffic(own.root / "later.csv", 300, 1300))])
    few = own.audit_draw(log, 10, own.root / "few.csv")
    assert all(int(row["text"].split()[0]) >= 1300 for row in sheet_rows(few))
    assert not own.audit_check(fill(few)).changed
    more = own.audit_draw(log, 60, own.root / "more.csv")
    assert not {row["text"] for row in sheet_rows(few)} & {row["text"] for row in sheet_rows(more)}
    result = own.audit_check(fill(more, lambda text: "(none)" if int(text.split()[0]) % 2 else team_of(text)))
    assert (result.version, result.withdrawn, len(read_audits(own))) == ("v4", ["team"], 2)
    assert not any(found["team"].clears for found in load(own.root).predict([row["text"] for row in sheet_rows(more)]))
    assert result.report.read_text().count('data-label="Drawn for"') == 3


def test_an_audits_discounts_are_applied_and_counted_wherever_its_rule_is(own, tmp_path, monkeypatch):
    monkeypatch.setattr(draw, "discounts", lambda *_: {"billing": 1e9})
    file = traffic(own.root / "other.csv", 600, 3000)
    result = own.audit_check(fill(own.audit_draw(file, 100, own.root / "other-audit.csv")))
    (rule,) = ModelFolder(own.root / "releases" / result.version).thresholds.questions["team"].rules
    answers = [found["team"] for found in load(own.root).predict([row["text"] for row in sheet_rows(file)])]
    assert result.coverage["team"] == rule.coverage == sum(answer.clears for answer in answers) / 600 > 0.3
    sure = {answer.answer for answer in answers if answer.probability >= rule.threshold and not answer.unfamiliar}
    assert sure - {answer.answer for answer in answers if answer.clears} == {"billing"}
    (exported,) = ModelFolder(own.export(tmp_path / "onnx", format="onnx")).thresholds.questions["team"].rules
    assert exported.discounts == {"billing": 1e9}

    # A later audit with other discounts judges the rule by the rows that it really clears.
    monkeypatch.setattr(draw, "discounts", lambda *_: {})
    file = traffic(own.root / "later.csv", 600, 5000)
    sheet = own.audit_draw(file, 150, own.root / "later-audit.csv")
    later = own.audit_check(fill(sheet, lambda text: "(none)" if "invoice" in text else team_of(text)))
    answers = load(own.root).predict([row["text"] for row in sheet_rows(file)])
    assert (later.changed, later.coverage["team"]) == (False, sum(found["team"].clears for found in answers) / 600)


def test_rows_that_the_model_learnt_prove_nothing(own):
    learnt = write_csv(own.root / "learnt.csv", [{"text": record.state.upper()} for record in open_split(own, "train")])
    with pytest.raises(UserError, match="trained on every row"):
        own.audit_draw(learnt, 10, own.root / "again.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [row | {"team": ""} for row in rows], "has no labels yet"),
        (
            lambda rows: [rows[0] | {"team": "biling"}],
            "line 2: 'biling' is no option of 'team'. The nearest is 'billing'",
        ),
        (lambda rows: [rows[0], rows[0] | {"team": "(none)"}], "line 3 has the row of .* line 2 again"),
        (lambda rows: [*rows, {"sheet_id": "", "text": "easy", "team": "billing"}], "did not draw this row"),
        (lambda rows: [rows[0] | {"sheet_id": "line-4"}], "only a random draw can certify"),
        (lambda rows: [{"text": "never drawn", "team": "billing"}], "from no `deciderflow audit draw`"),
        (lambda rows: [row | {"text": "of another workspace"} for row in rows], "from no `deciderflow audit draw`"),
    ],
)
def test_a_sheet_that_cannot_be_trusted_changes_nothing(own, change, message):
    done = fill(own.root / "audit.xlsx")
    with pytest.raises(UserError, match=message):
        own.audit_check(write_csv(done, change(sheet_rows(done))))
    assert not read_audit(own, 1).labels


def test_rows_are_found_without_their_ids_or_with_mangled_texts(own):
    rows = sheet_rows(done := fill(own.root / "audit.xlsx"))
    own.audit_check(write_csv(done, [{"Team": row["team"].upper(), "text": row["text"]} for row in rows[:3]]))
    own.audit_check(write_csv(done, [row | {"text": "7"} for row in rows[3:5]]))
    audit = read_audit(own, 1)
    assert [team_of(audit_rows(own, audit)[place].state) for place in audit.labels] == [
        labels["team"] for labels in audit.labels.values()
    ]
    assert len(audit.labels) == 5


def test_labels_are_not_written_over_and_another_models_sheet_is_refused(own):
    done = fill(own.root / "audit.xlsx")
    with pytest.raises(UserError, match="has labels that the workspace lacks"):
        own.audit_draw(own.root / "traffic.csv", 10, done)
    own.promote("v1")
    with pytest.raises(UserError, match="was drawn for v2"):
        own.audit_check(done)
    assert len(read_audit(own, 1).labels) == 100
    with pytest.raises(UserError, match="from no `deciderflow audit draw`"):
        own.audit_check(own.root / "data/week1.csv")


def test_a_repeated_message_is_one_label_and_skips_no_row(own, caplog):
    caplog.set_level(logging.INFO)
    rows = [
        row
        for new in sheet_rows(traffic(own.root / "t.csv", 60, 7000))
        for row in (new, {"text": "7 parcel parcel parcel"})
    ]
    own.audit_check(fill(own.audit_draw(write_csv(own.root / "t.csv", rows), 10, own.root / "a.csv")))
    (look,) = read_audit(own, 2).checks[-1].looks
    assert 0 < look.labels <= 10 and "The rule stands" in caplog.text


def test_a_question_that_nobody_labelled_is_not_checked(own):
    audit, thresholds = read_audit(own, 1), ModelFolder(own.root / "releases/v2").thresholds
    (verdict,) = judge(audit, audit_rows(own, audit), thresholds)
    assert verdict.rule.threshold and "not checked" in verdict.sentence


def test_with_nothing_certified_it_says_how_many_more_labels_would_do(own, caplog):
    caplog.set_level(logging.INFO)
    reevaluate(own, target_error=0.01)
    sheet = own.audit_draw(traffic(own.root / "large.csv", 1500, 2000), 30, own.root / "a.csv")
    assert not own.audit_check(fill(sheet)).changed
    assert "more labels" in caplog.text and "deciderflow audit draw" in caplog.text


def test_drift_tells_new_kinds_of_message_from_more_of_the_same(own):
    same = own.drift(
        write_csv(own.root / "same.csv", [{"state": record.state} for record in open_split(own, "test")] * 5)
    )
    assert (same.drifted, same.reference) == (False, "the test set")
    own.audit_check(fill(own.root / "audit.xlsx"))
    assert not own.drift(own.root / "traffic.csv").drifted
    changed = own.drift(traffic(own.root / "new.csv", 200, out_of_scope=200))
    assert (changed.drifted, changed.reference, changed.rows) == (True, "audit 1", 400)
    assert {signal.kind for signal in changed.signals if signal.drifted} >= {"clears", "unfamiliar"}
    assert all("zebra" in text for text in changed.groups[0].examples)
