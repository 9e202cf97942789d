"""A new version must earn its place, and a refuted rule stays off."""

import json
import logging
import shutil
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from deciderflow.api import UserError, Workspace, load
from deciderflow.cli.main import app
from deciderflow.core.formats.versions import INDEX_FILE, Index, Withdrawal, last_release
from deciderflow.core.tracking.store import connect
from deciderflow.feedback.store import keep_audit, read_audit
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring import check
from support.sheets import fill, sheet_rows, team_of, traffic
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, reevaluate, run_stages

TEXTS = [row["text"] for row in messages(200, list(WORDS), start=9000)]


def clearing(workspace, version=None):
    return sum(one.clears for row in load(workspace.root, version).predict(TEXTS) for one in row.values()) / len(TEXTS)


def roles(workspace):
    found = workspace.status()
    return found.champion, found.challenger, next(iter(found.questions.values())).state


def retrain(workspace):
    write_csv(workspace.root / "data/week3.csv", messages(20, list(WORDS), start=3000))
    run_stages(workspace)


def rename(workspace):
    question = {"type": "choice", "instructions": "Which team?", "column": "team"}
    change_params(workspace, data={"questions": {"desk": question}}, gate={"against_champion": False})
    run_stages(workspace)


def half_wrong(text):
    return "(none)" if int(text.split()[0]) % 2 else team_of(text)


def refute(workspace):
    sheet = workspace.audit_draw(traffic(workspace.root / "later.csv", 300, 1300), 60, workspace.root / "bad.csv")
    return workspace.audit_check(fill(sheet, half_wrong))


@pytest.fixture(scope="module")
def stories(encoder_weeks, tmp_path_factory):
    """v3 is v2 after an audit. In the second, v4 is retrained. In the third, it is v3 with its rule withdrawn."""
    folder = tmp_path_factory.mktemp("stories")
    first = Workspace(shutil.copytree(encoder_weeks.root, folder / "audited"))
    first.audit_check(fill(first.audit_draw(traffic(first.root / "traffic.csv"), 100, first.root / "audit.csv")))
    retrain(Workspace(shutil.copytree(first.root, folder / "challenged")))
    assert refute(Workspace(shutil.copytree(first.root, folder / "refuted"))).version == "v4"
    return folder


@pytest.fixture
def audited(stories, tmp_path):
    return Workspace(shutil.copytree(stories / "audited", tmp_path / "own"))


@pytest.fixture
def challenged(stories, tmp_path):
    return Workspace(shutil.copytree(stories / "challenged", tmp_path / "own"))


@pytest.fixture
def refuted(stories, tmp_path):
    return Workspace(shutil.copytree(stories / "refuted", tmp_path / "own"))


def test_a_retrained_model_waits_and_takes_over_on_the_labels_that_it_never_learnt(challenged):
    before = clearing(challenged)
    run_stages(challenged, first="register")
    assert (roles(challenged), load(challenged.root).version) == (("v3", "v4", "certified"), "v3")
    assert connect(challenged).get_registered_model("deciderflow").aliases == {"champion": 3, "challenger": 4}

    sheet = challenged.audit_draw(challenged.root / "traffic.csv", 10, challenged.root / "more.csv")
    new, old = ({row["text"] for row in sheet_rows(path)} for path in (sheet, challenged.root / "audit.csv"))
    assert (len(new), new & old, challenged.status().questions["team"].open_checks) == (10, set(), 10)
    result = challenged.audit_check(fill(sheet))
    assert (result.version, result.changed, result.challenger) == ("v5", True, None)
    assert ModelFolder(challenged.root / "releases/v5").run == ModelFolder(challenged.root / "releases/v4").run
    assert clearing(challenged) >= before - 0.05 > 0.3
    run_stages(challenged, first="register")
    assert roles(challenged) == ("v5", None, "certified")
    assert connect(challenged).get_registered_model("deciderflow").aliases == {"champion": 5}


def test_reused_labels_have_no_say_in_which_thresholds_are_tested(challenged, tmp_path):
    other = Workspace(shutil.copytree(challenged.root, tmp_path / "other"))
    first = read_audit(other, 1)
    wrong = {place: {"team": "(none)"} for place in list(first.labels)[::4]}
    keep_audit(other, first.with_labels(wrong))
    for workspace in (challenged, other):
        workspace.audit_draw(workspace.root / "traffic.csv", 10, workspace.root / "more.csv")
    assert read_audit(other, 2).reused != read_audit(challenged, 2).reused
    assert read_audit(other, 2).plans == read_audit(challenged, 2).plans


@pytest.mark.parametrize(("days", "reused", "new"), [(0, 100, 0), (15, 0, 40)])
def test_a_grown_logs_old_and_new_rows_are_never_mixed(challenged, days, reused, new):
    first, log = read_audit(challenged, 1), challenged.root / "traffic.csv"
    keep_audit(challenged, first.model_copy(update={"time": first.time - timedelta(days)}))
    write_csv(log, [*sheet_rows(log), *sheet_rows(traffic(challenged.root / "later.csv", 400, 1300))])
    sheet, second = challenged.audit_draw(log, 40, challenged.root / "more.csv"), read_audit(challenged, 2)
    assert sum(int(row["text"].split()[0]) >= 1300 for row in sheet_rows(sheet)) == new
    assert (len(second.reused), second.traffic.rows, second.time == first.time) == (reused, 400, bool(reused))


@pytest.mark.parametrize(("learnt", "reused"), [(slice(50), 50), (slice(100), 0), (slice(0, 100, 25), 0)])
def test_labels_are_not_reused_once_learnt_or_once_their_errors_are_picked_out(audited, learnt, reused):
    rows = sheet_rows(audited.root / "audit-done.csv")
    rows = [row | {"team": "(none)"} if place % 25 == 0 else row for place, row in enumerate(rows)]
    audited.audit_check(write_csv(audited.root / "corrected.csv", rows))
    audited.add(write_csv(audited.root / "picked.csv", rows[learnt]))
    run_stages(audited)
    audited.audit_draw(audited.root / "traffic.csv", 10, audited.root / "more.csv")
    assert len(read_audit(audited, 2).reused) == reused


def test_a_challenger_that_clears_far_less_goes_on_waiting(challenged, monkeypatch):
    monkeypatch.setattr("deciderflow.monitoring.draw.discounts", lambda *_: {"billing": 1e12, "account": 1e12})
    sheet = challenged.audit_draw(traffic(challenged.root / "later.csv", 600, 1300), 150, challenged.root / "a.csv")
    result = challenged.audit_check(done := fill(sheet))
    assert (result.version, result.changed, result.challenger) == ("v3", False, "v5")
    assert 0 < clearing(challenged, "challenger") < clearing(challenged) - 0.2
    monkeypatch.setattr(check, "COVERAGE_MARGIN", 1)
    assert challenged.audit_check(done).version == "v5"


def test_a_challengers_audit_also_withdraws_the_champions_rule(challenged):
    assert refute(challenged).withdrawn == ["team"]
    assert (roles(challenged)[2], clearing(challenged), clearing(challenged, "v3")) == ("withdrawn", 0, 0)
    with pytest.raises(UserError, match="Export v5"):
        challenged.export(challenged.root / "export", "v3")


def test_a_sheet_for_a_challenger_that_was_replaced_still_checks_the_champion(challenged):
    sheet = challenged.audit_draw(traffic(challenged.root / "later.csv", 300, 1300), 60, challenged.root / "a.csv")
    challenged.promote("champion")
    assert challenged.audit_check(fill(sheet, half_wrong)).withdrawn == ["team"] and not clearing(challenged)


def test_skipped_rows_on_a_challengers_sheet_cost_the_champion_nothing_once_filled_in(challenged):
    before = clearing(challenged)
    sheet = challenged.audit_draw(traffic(challenged.root / "later.csv", 300, 1300), 20, challenged.root / "a.csv")
    rows = sheet_rows(fill(sheet))
    assert challenged.audit_check(write_csv(sheet, rows[-5:])).withdrawn and not clearing(challenged)
    challenged.audit_check(write_csv(sheet, rows))
    assert (clearing(challenged), load(challenged.root).folder.run) == (before, load(challenged.root, "v3").folder.run)
    assert challenged.status().questions["team"].evidence == "traffic" and not Index.of(challenged).withdrawals


def test_a_laxer_target_does_not_erase_a_withdrawal(refuted):
    reevaluate(refuted, target_error=0.7)
    refuted.audit_check(refuted.root / "bad-done.csv")
    reevaluate(refuted, target_error=0.1)
    assert (len(Index.of(refuted).withdrawals), clearing(refuted)) == (1, 0)


def test_promote_forces_the_challenger_or_dismisses_it(challenged, tmp_path):
    other = Workspace(shutil.copytree(challenged.root, tmp_path / "other"))
    challenged.promote("challenger")
    other.promote("v3")
    for workspace, champion in ((challenged, "v4"), (other, "v3")):
        run_stages(workspace, first="register")
        assert roles(workspace)[:2] == (champion, None)
    with pytest.raises(UserError, match="No challenger"):
        load(other.root, "challenger")


def train_again(workspace):
    """As after an upgrade: the same data and parameters give other weights."""
    shutil.rmtree(workspace.train)
    run_stages(workspace, first="train")


def test_training_the_same_again_does_not_undo_a_rollback(encoded):
    encoded.promote("v1")
    for step in (train_again, lambda workspace: run_stages(workspace, first="register")):
        step(encoded)
        assert roles(encoded)[:2] == ("v1", None)
        assert "is v3, with the data and parameters of v2, which was set aside" in last_release(encoded).summary
    change_params(encoded, train={"seed": 1})
    run_stages(encoded)
    assert roles(encoded)[:2] == ("v4", None)


def test_training_the_same_again_does_not_revive_a_rule_that_a_challenger_lost(encoded):
    index = Index.of(encoded)
    lost = index.require("v2")
    gone = Withdrawal.of(("team", "any"), 1, None, lost, lost.thresholds(encoded), of_champion=False)
    index.model_copy(update={"withdrawals": [gone]}).write(encoded.root / INDEX_FILE)
    train_again(encoded)
    assert (roles(encoded), clearing(encoded)) == (("v3", None, "withdrawn"), 0)


def test_a_new_guard_does_not_cost_the_audits_certificate(audited):
    reevaluate(audited, guard_share=0.1)
    assert roles(audited) == ("v3", "v4", "certified")


@pytest.mark.parametrize("change", ["guard", "target", "retraining", "renaming", "promote"])
def test_a_refuted_rule_clears_again_only_on_new_traffic(refuted, tmp_path, change):
    {
        "guard": lambda: reevaluate(refuted, guard_share=0.1),
        "target": lambda: reevaluate(refuted, target_error=0.2),
        "retraining": lambda: retrain(refuted),
        "renaming": lambda: rename(refuted),
        "promote": lambda: refuted.promote("v2"),
    }[change]()
    versions = Index.of(refuted).versions
    run_stages(refuted, first="register")
    assert (Index.of(refuted).versions, roles(refuted)[1:], clearing(refuted)) == (versions, (None, "withdrawn"), 0)
    assert refuted.drift(refuted.root / "later.csv").reference == "audit 2"
    if change == "retraining":
        assert not ModelFolder(refuted.export(tmp_path / "onnx", format="onnx")).thresholds.questions["team"].coverage
    if change in ("target", "promote"):  # the first audit is of these very answers
        refuted.audit_check(refuted.root / "audit-done.csv")
    with pytest.raises(UserError, match="Draw from newer messages"):
        refuted.audit_draw(refuted.root / "traffic.csv", 10, refuted.root / "stale.csv")
    assert clearing(refuted) == 0
    sheet = refuted.audit_draw(traffic(refuted.root / "new.csv", 400, 4000), 100, refuted.root / "new-audit.csv")
    refuted.audit_check(fill(sheet))
    assert roles(refuted)[1:] == (None, "certified") and clearing(refuted) > 0.3


@pytest.mark.parametrize("rolled_back", [False, True])
def test_a_stricter_target_takes_effect_at_once(challenged, rolled_back):
    if rolled_back:
        challenged.promote("v3")
    change_params(challenged, evaluate={"target_error": 0.001})
    assert "stricter target" in challenged.status().describe() and clearing(challenged)
    reevaluate(challenged)
    assert (roles(challenged)[1:], clearing(challenged), challenged.status().notes) == ((None, "uncertified"), 0, [])


def test_a_stricter_target_holds_even_if_the_gate_rejects_the_run(audited):
    change_params(audited, gate={"min_coverage": 0.2})
    reevaluate(audited, target_error=0.001)
    assert "rejected" in audited.status().describe() and clearing(audited) == 0


def test_status_and_the_reports_say_what_they_speak_for(challenged, monkeypatch):
    monkeypatch.chdir(challenged.root)
    found = json.loads(CliRunner().invoke(app, ["status", "--json"], catch_exceptions=False).output)
    (rule,) = ModelFolder(challenged.root / "releases/v3").thresholds.rules.values()
    team = {"state": "certified", "coverage": rule.coverage, "cleared": rule.cleared, "open_checks": 0}
    assert (found["champion"], found["challenger"]) == ("v3", "v4")
    assert found["questions"]["team"].items() >= (team | {"error_bound": 0.1}).items()
    assert "deciderflow audit draw traffic.csv" in CliRunner().invoke(app, ["status"]).output
    day = f"{read_audit(challenged, 1).time:%Y-}"
    for name, version in (("out", "v4"), ("audits", "v3"), ("releases/v2", "v2"), ("releases/v3", "v3")):
        page = (challenged.root / name / "report.html").read_text()
        assert (f"{version} on {day}" in page or f"{version}, on {day}" in page) and "deciderflow status" in page
        assert "Automate" not in page and "can be automated" not in page
    shutil.rmtree(challenged.root / "audits/1")  # as in a clone that has pulled only the champion
    (challenged.root / "audits/1.dvc").touch()
    shutil.rmtree(challenged.root / "releases/v4")
    assert roles(challenged) == ("v3", "v4", "certified")


def test_rows_left_empty_hide_no_errors_and_filling_them_in_restores_the_rule(audited, caplog):
    caplog.set_level(logging.INFO)
    before = clearing(audited)
    sheet = audited.audit_draw(traffic(audited.root / "later.csv", 300, 1300), 40, audited.root / "a.csv")
    rows = sheet_rows(fill(sheet))
    assert not audited.audit_check(write_csv(sheet, [rows[0] | {"team": ""}, *rows[1:5]])).changed
    assert "not checked" in caplog.text and "The rule stands" not in caplog.text
    assert audited.audit_check(write_csv(sheet, rows[1::2])).withdrawn == ["team"]
    assert audited.audit_check(sheet).withdrawn == ["team"] and roles(audited) == ("v4", None, "withdrawn")
    audited.audit_check(write_csv(sheet, rows))
    run_stages(audited, first="register")
    assert (roles(audited), Index.of(audited).withdrawals) == (("v5", None, "certified"), [])
    assert clearing(audited) >= before
