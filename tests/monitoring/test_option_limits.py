"""The option `shipping` has limits of its own: in releases, audits and the live certificate."""

import itertools
import random
import shutil

import pytest

from deciderflow.api import Workspace, load
from deciderflow.feedback import decisions
from deciderflow.feedback.decisions import Case
from deciderflow.models.answers import Answer
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.status import review_status
from support.sheets import fill, team_of, traffic
from support.weeks import WORDS, messages
from support.workspaces import change_params, reevaluate

TEXTS = [row["text"] for row in messages(100, list(WORDS), start=600)]
# The test set has enough labels for the second, and too few for the first.
LIMITS = {"target_error": 0.04, "max_missed": 0.25}


def limits(**given):
    return {"team": {"options": {"shipping": given}}}


def clearing(workspace):
    return {found["team"].answer for found in load(workspace.root).predict(TEXTS) if found["team"].clears}


@pytest.fixture(scope="module")
def limited(encoder_weeks, tmp_path_factory):
    workspace = Workspace(shutil.copytree(encoder_weeks.root, tmp_path_factory.mktemp("limited") / "own"))
    reevaluate(workspace, questions=limits(**LIMITS))
    return workspace


@pytest.fixture
def own(limited, tmp_path):
    return Workspace(shutil.copytree(limited.root, tmp_path / "own"))


class Desk:
    """Made-up answers. A decision's id holds its true label, and a sure answer clears the fixed rule, if any does."""

    def __init__(self, workspace):
        change_params(workspace, live={"check_rate": 0.5})
        self.review, self._numbers = Review(workspace), itertools.count()

    def send(self, count, answer, truth=None, probability=0.9999, unfamiliar=False):
        """How many cleared."""
        champion, ids = self.review.roles.champion, [f"{next(self._numbers)} {truth or answer}" for _ in range(count)]
        rules = self.review.roles.fixed(champion).questions["team"].rules
        fixed = not unfamiliar and any(rule.clears([answer], [probability]) for rule in rules)
        answers = [{"team": Answer(answer, probability, fixed, {}, unfamiliar)}] * count
        found = self.review.decide(champion.version, [Case(id, id, id) for id in ids], answers)
        return sum(answers["team"].clears for answers in found)

    def check(self):
        while checks := self.review.checks(100):
            self.review.label({"id": own.id, "answers": {"team": own.id.split()[1]}, "blind": True} for own in checks)

    @property
    def team(self):
        return review_status(self.review).questions["team"]


@pytest.fixture
def desk(own, monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))
    desk = Desk(own)
    yield desk
    desk.review.store.close()


def test_a_new_limit_shows_as_not_applied_until_a_run_displaces_the_champion(encoded, limited):
    change_params(encoded, evaluate={"questions": limits(**LIMITS)})
    before, after = encoded.status(), limited.status()
    assert "not applied yet" in before.notes[0] and before.next.endswith("deciderflow run")
    assert (before.champion, after.champion, after.challenger, after.notes) == ("v2", "v3", None, [])
    assert (clearing(encoded), clearing(limited)) == (set(WORDS), set(WORDS) - {"shipping"})
    assert "91 such answers" in after.questions["team"].options["shipping"].unproven
    assert "91 such answers" in (limited.eval / "report.html").read_text()


def test_an_audit_proves_a_limit_and_an_export_keeps_it(own, tmp_path):
    result = own.audit_check(fill(own.audit_draw(traffic(own.root / "traffic.csv", 900), 700, own.root / "sheet.csv")))
    shown = own.status().questions["team"].options["shipping"]
    assert (clearing(own), shown.unproven, shown.wrong, shown.missed) == (set(WORDS), None, 0, 0)
    assert shown.labelled >= shown.cleared >= 91 and f"of\u00a0{shown.labelled}" in result.report.read_text()
    exported = ModelFolder(own.export(tmp_path / "onnx", format="onnx")).thresholds.questions["team"]
    assert exported.limits["shipping"].model_dump() == LIMITS
    assert [(rule.answer, bool(rule.threshold)) for rule in exported.rules] == [
        ("any", True),
        ("option:shipping", True),
    ]


def test_an_audit_withdraws_a_rule_for_its_misses_though_its_error_is_low(own):
    rows = [row for row in messages(700, list(WORDS), 600) if row["team"] != "shipping"]
    hidden = {row["text"] for row in rows[:20]}
    (file := own.root / "traffic.csv").write_text("\n".join(["text", *(row["text"] for row in rows)]))
    sheet = own.audit_draw(file, 400, own.root / "sheet.csv")
    result = own.audit_check(fill(sheet, lambda text: "shipping" if text in hidden else team_of(text)))
    assert (result.withdrawn, clearing(own)) == (["team"], set())
    assert "past its max_missed" in result.report.read_text()


@pytest.mark.usefixtures("any_store")
def test_checks_prove_an_options_error_while_the_others_clear(desk):
    assert (desk.send(40, "billing"), desk.send(40, "shipping")) == (40, 0)
    before = desk.team.options["shipping"]
    assert before.cleared == 0 and "more checks" in before.unproven  # open checks give no answer away
    desk.send(200, "shipping")
    desk.check()
    assert (desk.send(10, "shipping"), desk.team.options["shipping"].unproven) == (10, None)
    assert desk.team.cleared == 50

    desk.send(20, "shipping", truth="billing")
    desk.send(300, "billing")
    desk.check()
    assert desk.review.roles.fixed_coverage(desk.review.roles.champion, "team") == 0


def test_misses_count_among_all_true_messages_and_withdraw_the_rule(desk):
    for _ in range(6):  # a tenth is missed, and the rest go to a person, where no check of a cleared answer sees them
        desk.send(100, "billing")
        assert desk.send(45, "account", truth="shipping", unfamiliar=True) == 0
        assert desk.send(5, "billing", truth="shipping") == 5
        desk.check()
    shown = desk.team.options["shipping"]
    assert desk.team.state == "certified" and shown.missed_share.low < 0.1 < shown.missed_share.high < 0.25
    while desk.send(2, "billing", truth="shipping"):  # every one is missed, though only 2 in 100 answers are wrong
        desk.send(100, "billing")
        desk.check()
        assert desk.team.cleared < 3000
    assert desk.team.state == "withdrawn" and "more of them" in desk.team.options["shipping"].unproven
    assert clearing(desk.review.workspace) == set()


def test_a_proven_limit_on_misses_lets_no_laxer_answer_clear(desk):
    least = desk.review.roles.champion.thresholds.questions["team"].rules[0].threshold
    desk.send(200, "billing", probability=least - 0.001)
    desk.check()
    assert (desk.send(10, "billing", probability=least - 0.001), desk.send(10, "billing")) == (0, 10)
