"""v1 knows three teams, and v2 all four."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from deciderflow.core.formats.versions import INDEX_FILE, Index, last_release
from deciderflow.core.tracking.store import connect
from deciderflow.feedback import decisions
from deciderflow.feedback.tables import scores
from deciderflow.monitoring import takeover, upkeep
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.status import review_status
from deciderflow.registry.outcome import closing_lines
from deciderflow.registry.releases import Releases, withdraw_by_checks
from support.helpdesk import Helpdesk, another_run, set_roles
from support.weeks import FIRST_CLASSES, WORDS, messages, write_csv
from support.workspaces import change_params, reevaluate, run_stages


@pytest.fixture
def desk(encoded, monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))
    change_params(encoded, live={"check_rate": 0.2})
    desk = Helpdesk(encoded)
    yield desk
    desk.review.store.close()


@pytest.fixture
def challenged(desk):
    """v1 has its checks behind it when v2 becomes the challenger."""
    set_roles(desk.workspace, "v1")
    withdraw_by_checks(desk.workspace, "v1", "team", 1)  # its fixed rule, so that the checks alone grant it
    desk.send(200, FIRST_CLASSES)
    desk.check()
    set_roles(desk.workspace, "v1", "v2")
    return desk


@pytest.fixture
def earned(challenged):
    """v2 has earned v1's place, and nothing has given it that yet."""
    (desk := challenged).send(300)
    desk.check()
    with desk.review.store.reading() as connection:
        assert takeover.has_earned_it(desk.review, connection)
    return desk


def in_mlflow(workspace):
    client = connect(workspace)
    runs = client.search_runs([found.experiment_id for found in client.search_experiments()])
    names = [run.info.run_name for run in runs if "live.event" in run.data.tags]
    return names, client.get_model_version_by_alias("deciderflow", "champion").tags["deciderflow.version"]


@pytest.mark.usefixtures("any_store")
def test_with_two_servers_a_better_challenger_takes_over_once_and_with_no_gap(challenged):
    before = (desk := challenged).send(300)
    with ThreadPoolExecutor() as servers:
        reviews = [desk.review, Review(desk.workspace)]
        list(servers.map(upkeep.tend, reviews))
        with desk.review.store.reading() as connection:
            assert connection.scalars(select(func.count(scores.c.model)).group_by(scores.c.model)).all() == [500, 500]
        desk.check()
        list(servers.map(upkeep.catch_up, reviews))
    reviews[1].store.close()
    (names, champion), after = in_mlflow(desk.workspace), desk.send(300)
    assert (desk.roles, champion, upkeep.has_news(desk.review)) == ((2, None), "v2", False)
    assert names.count("v2 takeover") == names.count("v2 granted team") == 1
    assert sum(after.values()) >= sum(before.values()) > 0


def test_a_grant_from_before_a_withdrawal_earns_nothing(challenged):
    (desk := challenged).check()
    desk.send(100, FIRST_CLASSES)
    desk.label([check.id for check in desk.review.checks(20)], lambda _: "(none)")
    assert (desk.events("granted"), desk.events("withdrawn")) == (["v1", "v2"], ["v1"])
    with desk.review.store.reading() as connection:
        assert not takeover.has_earned_it(desk.review, connection)


def test_a_worse_challenger_waits_and_takes_few_labels(desk):
    set_roles(desk.workspace, "v2", "v1")
    desk.send(400)
    assert desk.check() < 300
    upkeep.catch_up(desk.review)
    assert desk.roles == (2, 1) and not desk.events("takeover")


def test_a_run_delays_a_takeover_and_the_index_of_a_withdrawal_and_loses_neither(desk):
    set_roles(desk.workspace, "v1")
    desk.send(100, FIRST_CLASSES)
    with another_run(desk.workspace):
        desk.label([check.id for check in desk.review.checks(20)], lambda _: "(none)")
        set_roles(desk.workspace, "v1", "v2")
        desk.send(400)
        desk.check()
        upkeep.catch_up(desk.review)
        assert "v1 withdrawn team" in in_mlflow(desk.workspace)[0]
        assert desk.roles == (1, 2) and not upkeep.has_news(desk.review)
    upkeep.catch_up(desk.review)
    assert desk.roles == (2, None)
    assert Index.read(desk.workspace.root / INDEX_FILE).withdrawals and not upkeep.has_news(desk.review)


@pytest.mark.parametrize(("step", "champion"), [("save_index", 1), ("publish", 2)])
def test_a_takeover_is_told_only_once_it_holds_and_a_kill_loses_none(earned, monkeypatch, step, champion):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Releases, step, lambda _: 1 / 0)
        upkeep.announce(earned.review)
    assert (earned.roles[0], len(earned.events("takeover"))) == (champion, champion - 1)
    upkeep.catch_up(earned.review)
    assert (earned.roles, earned.events("takeover"), in_mlflow(earned.workspace)[1]) == ((2, None), ["v2"], "v2")


def test_a_dropped_challenger_leaves_no_check_to_pause_the_champion(desk):
    set_roles(desk.workspace, "v1", "v2")
    desk.send(100)
    champions = {check.id for check in desk.review.checks(1000)}
    upkeep.tend(desk.review)
    assert {check.id for check in desk.review.checks(60)} > champions
    set_roles(desk.workspace, "v1")
    upkeep.tend(desk.review)
    assert {check.id for check in desk.review.checks(1000)} == champions


def test_a_damaged_challenger_stops_no_other_upkeep(challenged, caplog):
    desk = challenged
    for weights in (desk.workspace.root / "releases/v2").rglob("*.safetensors"):
        weights.write_bytes(bytes(weights.stat().st_size))
    desk.send(100, FIRST_CLASSES)
    desk.check(truth=lambda _: "(none)", most=10)
    upkeep.catch_up(desk.review)
    assert "v2, cannot be judged" in caplog.text and "v1 withdrawn team" in in_mlflow(desk.workspace)[0]


def test_a_run_lets_an_earned_challenger_take_over_before_it_brings_the_next(earned):
    workspace = earned.workspace
    write_csv(workspace.root / "data" / "week3.csv", messages(30, list(WORDS), start=3000))
    run_stages(workspace)
    lines = "\n".join(closing_lines(workspace, is_reviewed=True))
    assert earned.roles == (2, 3) and "takes over by itself" in lines and "audit" not in lines
    upkeep.catch_up(earned.review)
    assert earned.events("takeover")[0] == "v2"
    assert review_status(earned.review).questions["team"].state == "certified"


def test_a_run_ends_a_grant_by_the_checks_only_for_a_stricter_target(desk):
    workspace = desk.workspace
    desk.send(100)
    desk.check(10, lambda _: "(none)")
    desk.send(400)
    desk.check()
    reevaluate(workspace, target_error=0.2)
    write_csv(workspace.root / "data" / "week3.csv", messages(30, list(WORDS), start=3000))
    run_stages(workspace)
    assert desk.roles == (2, 4) and any(desk.send(50).values())
    reevaluate(workspace, target_error=0.05)
    assert not any(desk.send(50).values())


def test_a_store_that_is_down_loses_no_training(encoded, monkeypatch, caplog):
    monkeypatch.setenv("DECIDERFLOW_STORE_URL", "sqlite:///unmounted/review.db")
    write_csv(encoded.root / "data" / "week3.csv", messages(30, list(WORDS), start=3000))
    run_stages(encoded)
    assert (Index.of(encoded).challenger, last_release(encoded).accepted) == (3, True)
    assert "cannot be used" in caplog.text
