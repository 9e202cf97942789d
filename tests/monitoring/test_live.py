import math
import random
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from deciderflow.api import load
from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index, Withdrawal
from deciderflow.core.lease import holding_lease
from deciderflow.feedback import decisions
from deciderflow.feedback.database import Store
from deciderflow.feedback.tables import accounts, labels, schema
from deciderflow.models.answers import Answer
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.status import fixed_status, review_status
from deciderflow.registry.releases import Releases, withdraw_by_checks
from deciderflow.stats.betting import cost_of_an_error
from support.review import RIGHT, WRONG, Desk
from support.workspaces import change_params

pytestmark = pytest.mark.usefixtures("any_store")
FLAWLESS = 38  # labels that grant at the tests' target of 10%


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))


@pytest.fixture
def certified(encoded):
    """Its champion has a fixed certificate."""
    change_params(encoded, live={"check_rate": 0.2})
    desk = Desk(encoded, fixed=True)
    yield desk
    desk.review.store.close()


@pytest.fixture
def desk(certified):
    """With no fixed certificate."""
    withdraw_by_checks(certified.workspace, "v2", "team", 1)
    certified._fixed = False
    return certified


def later(monkeypatch, days):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + days * 86_400)


def test_the_migrations_make_the_tables_and_a_newer_store_is_refused(desk):
    with desk.review.store.writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "store_revision"})
        assert compare_metadata(context, schema) == []
        connection.execute(text("UPDATE store_revision SET version_num = '99'"))
    with pytest.raises(UserError, match="newer deciderflow"), Store(desk.workspace).reading():
        pass


def test_checks_of_old_decisions_grant_and_then_widen(desk):
    assert not any(desk.send(500).values())
    assert (desk.team.state, desk.team.error_bound, desk.team.open_checks) == ("uncertified", None, 0)
    assert desk.grant() == FLAWLESS
    first, cleared = desk.team.coverage, desk.send(400)
    assert sum(cleared.values()) / 400 == pytest.approx(first, abs=0.08)
    drawn = desk.checks()
    assert all(cleared[id] for id in drawn) and len(drawn) == pytest.approx(0.2 * sum(cleared.values()), rel=0.3)
    desk.label(drawn)
    team, count = desk.team, sum(cleared.values())
    assert team.coverage > first and (team.cleared, team.open_checks) == (count, 0)
    errors = 0.1 * count + (math.log(20) - len(drawn) * math.log(1.05)) / (0.5 * 0.2)
    assert team.error_bound == pytest.approx(errors / count)


def test_only_a_blind_label_of_a_drawn_check_is_evidence(desk):
    ids = list(desk.send(150))
    desk.label(ids)
    drawn = desk.checks(60)
    desk.label(drawn, blind=False)
    assert (desk.team.state, desk.checks(len(drawn))) == ("uncertified", drawn)
    desk.label(drawn)
    assert desk.team.state == "certified"


@pytest.mark.parametrize("says_so", [True, False])
def test_skipping_the_hard_checks_buys_nothing(desk, says_so):
    desk.send(600)
    for _ in range(3):
        drawn = desk.checks(50)
        desk.label([id for id in drawn if int(id[1:]) % 5])
        desk.label([id for id in drawn if says_so and not int(id[1:]) % 5], None)
    assert desk.team.state == "uncertified"


def test_a_later_blind_label_replaces_an_earlier_one_and_none_counts_twice(desk):
    desk.send(300)
    drawn = desk.checks(FLAWLESS)
    for _ in range(2):
        desk.label(drawn[1:])
        desk.label(drawn[:1], WRONG)
    desk.label(drawn[:1], blind=False)
    assert desk.team.state == "uncertified"
    desk.label(drawn[:1])
    assert desk.team.state == "certified"
    with desk.review.store.reading() as connection:
        assert connection.scalars(select(labels.c.label)).all() == [RIGHT] * FLAWLESS


def test_a_bad_label_loses_none_of_the_others(desk):
    desk.send(3)
    good = {"id": "t0", "answers": {"team": " Billing"}, "author": "Ann"}
    bad = [good | {"id": "t9"}, good | {"answers": {"team": "biling"}}, good | {"answers": {"x": "y"}}, 7, {"id": "t1"}]
    receipt = desk.review.label([*bad, good, {"id": "t2", "answers": {"team": "(none)"}}])
    assert (receipt.accepted, [error.index for error in receipt.errors]) == (2, [0, 1, 2, 3, 4])
    for error, words in zip(
        receipt.errors, ("'t9'", "nearest is 'billing'", "no question", "object", "answers"), strict=True
    ):
        assert words in error.message
    with desk.review.store.reading() as connection:
        found = connection.execute(select(labels.c.label, labels.c.author, labels.c.blind).order_by(labels.c.number))
        assert found.all() == [("billing", "Ann", False), ("(none)", "unknown", False)]


def test_a_fixed_certificate_leaves_no_gap_and_a_repeat_gets_no_second_draw(certified):
    assert certified.team.state == "certified"
    first = certified.send(100)
    drawn = certified.checks()
    assert all(first.values()) and certified.send(ids=list(first)) == first
    assert (certified.checks(), certified.team.cleared) == (drawn, 100)
    assert not certified.send(ids=["t0"], state="edited")["t0"]
    certified.send(ids=["twice", "twice"])
    assert certified.team.cleared == 101


def test_a_withdrawal_waits_for_no_open_check_and_no_run_and_ends_the_fixed_rule(certified):
    workspace, text = certified.workspace, "7 invoice invoice invoice"
    assert load(workspace.root).predict([text])[0]["team"].clears
    certified.send(200)
    drawn = certified.checks()
    with holding_lease(workspace):
        certified.label(drawn[1:8], WRONG)
    assert (certified.team.state, certified.team.coverage) == ("withdrawn", 0)
    assert not any(certified.send(50).values()) and not certified.send(ids=["t0"])["t0"]
    assert not load(workspace.root).predict([text])[0]["team"].clears
    with pytest.raises(UserError, match="live checks withdrew"):
        workspace.export(workspace.root / "export")
    certified.label(drawn[:1] + drawn[8:], WRONG)
    assert all(int(id[1:]) >= 200 for id in certified.checks()), "the traffic from before is no evidence"


def test_an_old_check_warns_and_then_pauses_until_it_is_answered(certified, monkeypatch):
    certified.send(50)
    later(monkeypatch, 4)
    assert any("will pause in" in note for note in review_status(certified.review).notes)
    later(monkeypatch, 4)
    assert certified.team.state == "paused" and not any(certified.send(20).values())
    certified.label(certified.checks())
    assert certified.team.state == "certified" and all(certified.send(20).values())


def test_old_decisions_go_unless_they_are_labelled_or_awaited(certified, monkeypatch):
    ids = list(certified.send(40))
    awaited = certified.checks()
    labelled = next(id for id in ids if id not in awaited)
    certified.label([labelled], blind=False)
    later(monkeypatch, 91)
    new = certified.send(3)
    upkeep.forget(certified.review)
    assert {row.id for row in decisions.stream_decisions(certified.review.store)} == {*awaited, labelled, *new}


def test_no_decision_is_drawn_from_an_age_at_which_only_the_labelled_ones_are_left(desk, monkeypatch):
    desk.label(list(desk.send(100))[:50], blind=False)
    later(monkeypatch, 91)
    new = desk.send(100)
    upkeep.forget(desk.review)
    assert set() < set(desk.checks()) <= new.keys()


def test_a_withdrawal_also_ends_the_pool_of_a_challenger_that_is_not_granted(certified):
    index = certified.workspace.root / "releases/index.json"
    Index.read(index).model_copy(update={"challenger": 1}).write(index)
    certified.send(100)
    certified.label(certified.checks(), WRONG)
    with certified.review.store.reading() as connection:
        assert dict(connection.execute(select(accounts.c.name, accounts.c.floor)).all()) == {"v1": 100, "v2": 100}


def test_a_new_rate_starts_a_new_bound(certified):
    certified.send(30)
    change_params(certified.workspace, live={"check_rate": 0.5})
    certified.send(10)
    assert certified.team.cleared == 10


def test_the_index_takes_in_a_withdrawal(certified):
    certified.send(100)
    certified.label(certified.checks(), WRONG)
    upkeep.catch_up(certified.review)
    assert Index.read(certified.workspace.root / "releases/index.json").withdrawals[0].by_checks
    assert not upkeep.has_news(certified.review)


def test_an_empty_field_that_is_not_blind_leaves_a_check_open(certified):
    certified.send(100)
    certified.label(drawn := certified.checks(), None, blind=False)
    assert (certified.team.state, certified.checks()) == ("certified", drawn)


def switch(desk, version):
    releases = Releases(desk.workspace)
    releases.set_champion(releases.index.require(version))
    releases.save_index()


@pytest.mark.parametrize("was_reviewed", [True, False])
def test_a_rollback_after_a_withdrawal_clears_nothing(certified, was_reviewed):
    if was_reviewed:
        switch(certified, "v1")
        assert all(certified.send(30).values())
        switch(certified, "v2")
    certified.send(100)
    certified.label(certified.checks(), WRONG)
    switch(certified, "v1")
    assert certified.team.state != "certified" and not any(certified.send(30).values())


def test_a_version_out_of_use_raises_no_withdrawal(certified):
    certified.send(100)
    drawn = certified.checks()
    switch(certified, "v1")
    certified.label(drawn, WRONG)
    assert not upkeep.has_news(certified.review) and certified.team.state == "certified"


def test_an_audits_withdrawal_ends_the_live_rule_and_its_evidence(certified):
    certified.send(300)
    certified.label(certified.checks())
    releases = Releases(certified.workspace)
    source = releases.index.require("champion")
    held = source.thresholds(certified.workspace)
    stricter = held.with_rules({key: rule.at(0.9999, audit=1) for key, rule in held.rules.items()})
    version = releases.amend(source, stricter, [])
    releases.withdraw(Withdrawal.of(key, 1, source.number, version, stricter, of_champion=True) for key in held.rules)
    releases.publish()
    assert not any(certified.send(50).values()) and certified.team.state == "withdrawn"
    assert all(int(id[1:]) >= 300 for id in certified.checks())


def test_the_checks_of_a_question_that_is_gone_leave_the_queue(certified):
    certified.send(100)
    assert certified.checks()
    with certified.review.store.writing() as connection:
        connection.execute(text("UPDATE checks SET question = 'old'"))
        connection.execute(text("UPDATE accounts SET question = 'old', version = 'earlier'"))
        certified.review.drop_needless_checks(connection)
    assert not certified.checks()


def test_a_model_that_is_open_already_follows_a_withdrawal(certified):
    model, state = load(certified.workspace.root), "7 invoice invoice invoice"
    assert model.predict([state])[0]["team"].clears
    withdraw_by_checks(certified.workspace, "v2", "team", 1)
    assert not model.predict([state])[0]["team"].clears


def test_no_part_of_a_password_is_shown(certified, monkeypatch):
    monkeypatch.setenv("DECIDERFLOW_STORE_URL", "postgresql://ana:P@ssw0rd@localhost/db")
    with pytest.raises(UserError, match="%40") as refusal:
        Store(certified.workspace)
    assert "ssw0rd" not in str(refusal.value)


def test_status_counts_down_to_a_grant_and_says_what_an_error_costs(desk):
    desk.send(400)
    assert (desk.team.labels_to_grant, desk.team.target) == (FLAWLESS, 0.1)
    first, *others = desk.checks(6)
    desk.label(others)
    assert desk.team.labels_to_grant == FLAWLESS - 5
    desk.label([first], WRONG)
    cost = cost_of_an_error(0.1, granted=False)
    assert desk.team.labels_to_grant == pytest.approx(FLAWLESS - 5 + cost, abs=4)
    assert (desk.team.options[RIGHT].wrong, desk.team.options[RIGHT].cleared) == (1, 6)
    assert desk.team.labels_to_grant == desk.grant() and desk.team.since.timestamp() == pytest.approx(
        time.time(), abs=60
    )


def test_a_label_is_taken_back_unless_a_grant_rests_on_it(desk):
    def retract(id):
        with desk.review.store.writing() as connection:
            desk.review.retract(connection, decisions.find_decisions(connection, [id])[id].number, ["team"])

    desk.send(400)
    desk.label(slip := desk.checks(1), WRONG)
    retract(*slip)
    assert (desk.checks(1), desk.team.labels_to_grant, desk.team.options) == (slip, FLAWLESS, {})
    desk.grant()
    with pytest.raises(UserError, match="rests on that answer"):
        retract(*slip)
    assert desk.team.state == "certified"


def test_the_owners_pause_stops_everything_and_status_says_so(certified):
    def would_clear():
        return certified.review.preview(certified.review.roles.champion.version, {"team": Answer(RIGHT, 1, True, {})})

    assert all(certified.send(30).values()) and would_clear() == {"team": True}
    certified.workspace.pause_file.touch()
    assert not any(certified.send(30).values()) and would_clear() == {"team": False}
    for status in (review_status(certified.review), fixed_status(certified.workspace)):
        assert (status.paused, status.questions["team"].state, status.questions["team"].coverage) == (True, "paused", 0)
        assert status.next.endswith("\ndeciderflow resume")
    certified.workspace.pause_file.unlink()
    assert all(certified.send(30).values()) and certified.team.state == "certified"
