"""What review does off the requests' path: judge the challenger in shadow, let it take over, record, and forget."""

import logging
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Row, delete, exists, select, update

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import UserError, first_line
from deciderflow.core.formats.versions import INDEX_FILE, Index
from deciderflow.core.lease import holding_lease, is_busy
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import StoreError, read_counters
from deciderflow.feedback.tables import accounts, decisions, events, scores
from deciderflow.feedback.teaching import state_for
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import answer_all
from deciderflow.monitoring import takeover
from deciderflow.monitoring.erased import inherit_errors
from deciderflow.monitoring.history import record_history
from deciderflow.monitoring.live import Review, keep_scores
from deciderflow.monitoring.live_rule import POOL
from deciderflow.monitoring.status import review_status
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
        _shadow(review, roles.champion, serves=True)
        if challenger := roles.challenger:
            try:
                _shadow(review, challenger, serves=False)
            except StoreError:
                raise
            except Exception as error:  # however it is damaged, the champion's upkeep goes on
                _warn_once(f"The challenger, {challenger.version.name}, cannot be judged. {first_line(error)}")
        with review.store.writing() as connection:
            review.advance(connection)
            review.drop_needless_checks(connection)


def forget(review: Review) -> None:
    kept.expire_decisions(review.store, review.roles.params.live.keep_days)
    with review.store.writing() as connection:
        connection.execute(delete(scores).where(scores.c.decision <= read_counters(connection).decisions - POOL))


def has_news(review: Review) -> bool:
    """Whether `announce` has anything to do."""
    with review.store.reading() as connection:
        unrecorded = connection.scalar(select(exists().where(events.c.in_mlflow.is_(False))))
        return bool(unrecorded) or _releases_are_due(review, connection)


def announce(review: Review) -> None:
    """Promote a challenger that has earned it, and record the events. It imports DVC and MLflow."""
    with FileLock(review.workspace.local / "locks" / "announce"):
        with review.store.reading() as connection:
            is_due = _releases_are_due(review, connection)
        try:
            if is_due:
                _publish(review)
        except UserError as error:
            log.warning("The releases cannot be changed just now. %s", error)
        with review.store.reading() as connection:
            unrecorded = select(events).where(events.c.in_mlflow.is_(False))
            waiting = connection.execute(unrecorded.order_by(events.c.number)).all()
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
    record_history(review, review_status(review).questions)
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
        newest, standings = read_counters(connection).decisions, review.standings(connection, model, serves=serves)
        start = min((own.scored for own in standings.values()), default=newest)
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
            states = [state_for(row, model.manifest.state) for row in rows]
            asked = [(state, model.questions) for state in states]
            answers = list(answer_all(model.scorer, review.roles.fixed(model), asked))
            with review.store.writing() as connection:
                keep_scores(connection, model, [kept.Kept(row.number, row.draw) for row in rows], states, answers)
    with review.store.writing() as connection:
        inherit_errors(connection, model.version.model_hash, start)
        behind = (accounts.c.version == model.version.key) & (accounts.c.scored < newest)
        connection.execute(update(accounts).where(behind).values(scored=newest))


def _releases_are_due(review: Review, connection: Connection) -> bool:
    """Not while a run holds the workspace. A withdrawal is in force already, and the run ends with any takeover."""
    workspace = review.workspace
    if not review.roles.index.versions or is_busy(workspace):
        return False
    lacks_withdrawal = review.roles.index.withdrawals != Index.read(workspace.root / INDEX_FILE).withdrawals
    return lacks_withdrawal or takeover.is_unfinished(workspace) or takeover.has_earned_it(review, connection)


def _publish(review: Review) -> None:
    with holding_lease(review.workspace):
        try:
            takeover.take_over(review, Releases(review.workspace))
        finally:  # a damaged challenger must not keep a withdrawal out of the index
            takeover.finish_takeover(review)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


if __name__ == "__main__":  # a server's child, so that the server imports neither DVC nor MLflow
    switch_off_telemetry()
    print_bare_messages()
    try:
        announce(Review(Workspace(Path(sys.argv[1]))))
    except UserError as problem:
        sys.exit(str(problem))
