"""What the monitor has to do under review: the events to report, and a retraining that is due."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, select, update

from deciderflow.feedback.database import read_counters
from deciderflow.feedback.tables import counters, events
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_status import new_labels


def unreported_events(review: Review) -> Sequence[Row[Any]]:
    with review.store.reading() as connection:
        return connection.execute(select(events).where(events.c.in_prefect.is_(False)).order_by(events.c.number)).all()


def mark_reported(review: Review, reported: Sequence[Row[Any]]) -> None:
    if reported:
        with review.store.writing() as connection:
            connection.execute(update(events).where(events.c.number <= reported[-1].number).values(in_prefect=True))


def due_retraining(review: Review) -> int | None:
    """If one is due: the count of labels at the last one, by which it can be told from the next."""
    if (enough := review.roles.params.live.retrain_after) is None:
        return None
    with review.store.reading() as connection:
        return int(read_counters(connection).retrained) if new_labels(connection) >= enough else None


def mark_retrained(review: Review) -> None:
    """Before the run, so that one which fails or is rejected waits for as many new labels again."""
    with review.store.writing() as connection:
        connection.execute(update(counters).values(retrained=counters.c.labels))
