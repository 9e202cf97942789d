"""What held over time, and what the labels have bought, for the first page."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, insert, select

from deciderflow.feedback.tables import accounts, bets, events, history, labels, ledgers
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.question_status import QuestionStatus

NEWEST_CHECKS = 100
# A point may follow the last after this share of the history's age, within these seconds. A new state always may.
SPACING, LEAST_SECONDS, MOST_SECONDS = 0.02, 1, 6 * 3600


class Past(NamedTuple):
    points: Sequence[Row[Any]]
    events: Sequence[Row[Any]]


def record_history(review: Review, questions: Mapping[str, QuestionStatus]) -> None:
    version, now, rows = review.roles.champion.version, time.time(), []
    with review.store.reading() as connection:
        for name, status in questions.items():
            own = select(history).where(history.c.question == name).limit(1)
            first, last = (
                connection.execute(own.order_by(order)).first() for order in (history.c.time, history.c.time.desc())
            )
            spacing = min(max(SPACING * (now - first.time), LEAST_SECONDS), MOST_SECONDS) if first else 0
            if last and (last.version, last.state) == (version.name, status.state) and now - last.time < spacing:
                continue
            outcomes = _newest_outcomes(connection, version.key, name)
            point = {"version": version.name, "state": status.state, "coverage": round(status.coverage, 3)}
            point |= {"checked": len(outcomes), "wrong": sum(outcomes)}
            if not last or any(getattr(last, field) != value for field, value in point.items()):
                rows.append(point | {"question": name, "time": now})
    if rows:
        with review.store.writing() as connection:
            connection.execute(insert(history), rows)


def last_event(review: Review) -> int:
    with review.store.reading() as connection:
        return connection.scalar(select(func.max(events.c.number))) or 0


def read_history(connection: Connection, question: str) -> Past:
    points = select(history).where(history.c.question == question).order_by(history.c.time)
    happened = select(events).where(events.c.question == question).order_by(events.c.number)
    return Past(connection.execute(points).all(), connection.execute(happened).all())


def state_at(connection: Connection, question: str, moment: float) -> str:
    before = select(history.c.state).where(history.c.question == question, history.c.time <= moment)
    return str(connection.scalar(before.order_by(history.c.time.desc()).limit(1)) or "")


def spent_and_saved(connection: Connection) -> tuple[dict[str, int], dict[str, int]]:
    """By question: the labels that people have given, and the decisions that have cleared."""
    spent = connection.execute(select(labels.c.question, func.count()).group_by(labels.c.question))
    saved = connection.execute(select(ledgers.c.question, func.sum(ledgers.c.cleared)).group_by(ledgers.c.question))
    return {name: int(count) for name, count in spent}, {name: int(count) for name, count in saved}


def _newest_outcomes(connection: Connection, version: str, question: str) -> Sequence[bool]:
    own = select(accounts.c.id).where(accounts.c.version == version, accounts.c.question == question)
    answered = select(bets.c.wrong).where(
        bets.c.account == own.scalar_subquery(), bets.c.wrong.is_not(None), ~bets.c.held
    )
    return connection.scalars(answered.order_by(bets.c.place.desc()).limit(NEWEST_CHECKS)).all()
