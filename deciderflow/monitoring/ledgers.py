"""The bound on the error of all that a question has cleared, across versions. An open check counts as wrong in it."""

import time
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from deciderflow.feedback.tables import ledgers
from deciderflow.stats.betting import error_bound, log_factor


def last_ledger(connection: Connection, question: str) -> Row[Any] | None:
    own = select(ledgers).where(ledgers.c.question == question)
    return connection.execute(own.order_by(ledgers.c.id.desc()).limit(1)).first()


def count_cleared(
    connection: Connection, question: str, target: float, confidence: float, rate: float, cleared: int, checked: int
) -> int:
    """Returns the ledger. The bound needs one rate and one confidence, so a change of either starts another."""
    allowed, log_wealth = cleared * target, checked * log_factor(target, True)
    last = last_ledger(connection, question)
    if last and (last.rate, last.confidence) == (rate, confidence):
        sums = {"cleared": last.cleared + cleared, "allowed": last.allowed + allowed}
        connection.execute(
            update(ledgers).where(ledgers.c.id == last.id), sums | {"log_wealth": last.log_wealth + log_wealth}
        )
        return int(last.id)
    new = {"question": question, "rate": rate, "confidence": confidence, "since": time.time()}
    sums = {"cleared": cleared, "allowed": allowed, "log_wealth": log_wealth}
    return int(connection.execute(insert(ledgers).returning(ledgers.c.id), new | sums).scalar_one())


def count_label(connection: Connection, check: Row[Any], label: str | None) -> None:
    """In place of what the check counted as until now."""
    before, after = (log_factor(check.target, given != check.answer) for given in (check.label, label))
    mended = update(ledgers).where(ledgers.c.id == check.ledger)
    connection.execute(mended.values(log_wealth=ledgers.c.log_wealth + (after - before)))


def bound_of(ledger: Row[Any]) -> float:
    return error_bound(ledger.cleared, ledger.allowed, ledger.log_wealth, ledger.rate, ledger.confidence)
