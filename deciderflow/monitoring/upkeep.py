"""What review does off the requests' path: judge the challenger in shadow, let it take over, record, and forget."""

import json
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import JsonValue
from sqlalchemy import Connection, Row, delete, exists, select, update

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import UserError
from deciderflow.core.lease import holding_lease
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.table import trained_state
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.tables import accounts, bets, checks, decisions, events, scores
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import answer_all
from deciderflow.monitoring.accounts import POOL, Standing
from deciderflow.monitoring.live import Review, keep_scores, note_event
from deciderflow.registry.releases import Releases

log = logging.getLogger("deciderflow.monitoring.upkeep")  # also as __main__

SHADOW_ROWS = 128
EVENTS = {
    "granted": "The checks have certified {question} for {version}.",
    "withdrawn": "The checks found too many errors in {question}, so {version} clears it no more.",
    "takeover": "{version} has taken over as the champion.",
}


def tend(review: Review, *, wait: bool = True) -> None:
    """Bring the accounts up to date. One process does it at a time, and unless `wait` this one may leave it to that."""
    with suppress(Timeout), FileLock(review.workspace.local / "locks" / "upkeep", timeout=-1 if wait else 0):
        roles = review.roles
        for model in roles.both:
            _shadow(review, model, serves=model is roles.champion)
        with review.store.writing() as connection:
            review.advance(connection)
            _drop_needless_checks(review, connection)


def forget(review: Review) -> None:
    kept.expire_decisions(review.store, review.roles.params.live.keep_days)
    with review.store.writing() as connection:
        connection.execute(delete(scores).where(scores.c.decision <= read_counters(connection).decisions - POOL))


def has_news(review: Review) -> bool:
    """Whether `announce` has anything to do."""
    with review.store.reading() as connection:
        unrecorded = connection.scalar(select(exists().where(events.c.in_mlflow.is_(False))))
        return bool(unrecorded) or _has_earned_it(review, connection)


def announce(review: Review) -> None:
    """Promote a challenger that has earned it, and record the events. It imports DVC and MLflow."""
    with FileLock(review.workspace.local / "locks" / "announce"):
        with review.store.reading() as connection:
            unrecorded = select(events).where(events.c.in_mlflow.is_(False)).order_by(events.c.number)
            withdrew = any(event.kind == "withdrawn" for event in connection.execute(unrecorded))
            is_due = withdrew or _has_earned_it(review, connection)
        try:
            if is_due:
                _publish(review)
        except UserError as error:  # a run holds the workspace. A withdrawal is in force already
            log.info("The releases cannot be changed just now. %s", error)
        with review.store.reading() as connection:
            waiting = connection.execute(unrecorded).all()
        for event in waiting:
            with tracked_run(review.workspace) as run:
                name = f"{event.version} {event.kind} {event.question}".strip()
                run.set_tags({"mlflow.runName": name, "live.event": event.kind, "live.version": event.version})
                run.set_tags({"live.question": event.question, "mlflow.note.content": describe_event(event)})
            with review.store.writing() as connection:
                connection.execute(update(events).where(events.c.number == event.number).values(in_mlflow=True))
            log.info("%s", describe_event(event))


def catch_up(review: Review) -> None:
    """All the upkeep at once, for a command that has no server to do it."""
    tend(review)
    forget(review)
    if has_news(review):
        try:
            announce(review)
        except UserError as error:
            log.warning("MLflow will be told later. %s", error)


def describe_event(event: Row[Any]) -> str:
    return EVENTS[event.kind].format(version=event.version, question=event.question)


def _shadow(review: Review, model: Released, *, serves: bool) -> None:
    """Have the model answer the newest decisions that it did not serve."""
    with review.store.writing() as connection:
        start = min(own.scored for own in review.standings(connection, model, serves=serves).values())
        newest = read_counters(connection).decisions
        if start == newest:
            return
        start = max(start, newest - POOL, kept.last_expired(connection, review.roles.params.live.keep_days))
    is_scored = exists().where(
        scores.c.model == model.version.model_hash,
        scores.c.question.in_(model.questions),
        scores.c.decision == decisions.c.number,
    )
    for after in range(start, newest, SHADOW_ROWS):
        part = decisions.c.number.between(after + 1, min(after + SHADOW_ROWS, newest))
        with review.store.reading() as connection:
            rows = connection.execute(select(decisions).where(part, ~is_scored)).all()
        if rows:
            states = [_state_for(model, row) for row in rows]
            asked = [(state, model.questions) for state in states]
            answers = list(answer_all(model.scorer, review.roles.fixed(model), asked))
            with review.store.writing() as connection:
                keep_scores(connection, model, [kept.Kept(row.number, row.draw) for row in rows], states, answers)
    with review.store.writing() as connection:
        behind = (accounts.c.version == model.version.key) & (accounts.c.scored < newest)
        connection.execute(update(accounts).where(behind).values(scored=newest))


def _state_for(model: Released, decision: Row[Any]) -> JsonValue:
    """It may read other columns than the version that decided."""
    record = json.loads(decision.record)
    own = trained_state(record, model.manifest.state) if isinstance(record, dict) else None
    return kept.state_of(decision) if own is None else own


def _drop_needless_checks(review: Review, connection: Connection) -> None:
    """Those that only a version out of use was waiting for, or they would pause the champion in the end."""
    keys = [model.version.key for model in review.roles.both]
    unused = select(accounts.c.id).where(accounts.c.version.not_in(keys), accounts.c.placed > accounts.c.counted)
    for account in connection.scalars(unused).all():
        waited_for = select(bets.c.check).where(bets.c.account == account, bets.c.wrong.is_(None))
        others = bets.join(accounts, accounts.c.id == bets.c.account)
        needed = exists().select_from(others).where(bets.c.check == checks.c.number, accounts.c.version.in_(keys))
        needless = select(checks.c.number).where(checks.c.number.in_(waited_for), checks.c.ledger.is_(None), ~needed)
        if numbers := connection.scalars(needless).all():
            # As if skipped, so that dropping a version and taking it up again can buy nothing.
            connection.execute(update(bets).where(bets.c.check.in_(numbers)).values(wrong=True))
            connection.execute(delete(checks).where(checks.c.number.in_(numbers)))


def _has_earned_it(review: Review, connection: Connection) -> bool:
    """The challenger is granted wherever the champion is, and clears as much in all."""
    roles = review.roles
    if roles.challenger is None:
        return False
    held, own = (_coverages(connection, model) for model in (roles.champion, roles.challenger))
    held = {name: coverage for name, coverage in held.items() if name in roles.challenger.questions}
    fixed = roles.fixed(roles.champion).questions
    is_known = Standing.where(connection, accounts.c.version == roles.champion.version.key) or not fixed
    return bool(own and is_known) and held.keys() <= own.keys() and sum(own.values()) >= sum(held.values())


def _coverages(connection: Connection, model: Released) -> Mapping[str, float]:
    standings = Standing.where(connection, accounts.c.version == model.version.key)
    return {own.question: own.coverage for own in standings if own.clears}


def _publish(review: Review) -> None:
    with holding_lease(review.workspace):
        releases = Releases(review.workspace)
        with review.store.writing() as connection:
            if _has_earned_it(review, connection):
                releases.set_champion(challenger := releases.index.require("challenger"))
                challenger.folder(review.workspace)  # refuses one that is altered
                # Before the index, so that after a kill the next attempt finishes it, and tells of it once.
                told = (events.c.kind == "takeover") & (events.c.version == challenger.name)
                if not connection.scalar(select(exists().where(told))):
                    note_event(connection, "takeover", challenger.name)
        releases.publish()


if __name__ == "__main__":  # a server's child, so that the server imports neither DVC nor MLflow
    switch_off_telemetry()
    print_bare_messages()
    try:
        announce(Review(Workspace(Path(sys.argv[1]))))
    except UserError as problem:
        sys.exit(str(problem))
