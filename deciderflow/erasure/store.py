"""Erasure in the review store. Checks and bets stay, since they hold no text and the certificate rests on them."""

import json
from collections.abc import Collection, Iterator
from contextlib import closing

from sqlalchemy import delete, insert, select

from deciderflow.core.workspace import Workspace
from deciderflow.data.forgotten import Cells
from deciderflow.feedback.database import Store
from deciderflow.feedback.decisions import find_decisions, state_of, stream_decisions
from deciderflow.feedback.destinations import DECISION_ID
from deciderflow.feedback.tables import checks, claims, decisions, erased, labels, proposals
from deciderflow.monitoring.erased import drop_unchecked
from deciderflow.monitoring.live import Review

IDS_AT_ONCE = 100  # requests wait for their transaction


def stored_rows(workspace: Workspace) -> Iterator[Cells]:
    with closing(Store(workspace)) as store:
        for row in stream_decisions(store):
            record = json.loads(row.record)
            yield {"state": state_of(row), **(record if isinstance(record, dict) else {}), DECISION_ID: row.id}


def count_open_checks(workspace: Workspace, ids: Collection[str]) -> int:
    waiting = select(decisions.c.id).join(checks, checks.c.decision == decisions.c.number).where(checks.c.open)
    with closing(Store(workspace)) as store, store.reading() as connection:
        return sum(id in ids for id in connection.scalars(waiting))


def erase_decisions(workspace: Workspace, ids: Collection[str]) -> str | None:
    """Returns what is left to do about the store's own files, if anything."""
    pending = sorted(ids)
    with closing((review := Review(workspace)).store) as store:
        for start in range(0, len(pending), IDS_AT_ONCE):
            with store.writing() as connection:
                found = find_decisions(connection, pending[start : start + IDS_AT_ONCE]).values()
                for row in found:
                    waiting = select(checks.c.question).where(checks.c.decision == row.number, checks.c.open)
                    if questions := connection.scalars(waiting).all():
                        review.skip(connection, row.id, questions)
                    connection.execute(insert(erased).values(decision=row.number))
                for column in (decisions.c.number, labels.c.decision, claims.c.decision, proposals.c.decision):
                    connection.execute(delete(column.table).where(column.in_([row.number for row in found])))
                drop_unchecked(connection)
        return _compact(store)


def _compact(store: Store) -> str | None:
    """A deleted row stays in the files until they are written anew."""
    with store.reading() as connection:
        run = connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql
        if connection.dialect.name != "sqlite":
            run("VACUUM (FULL, ANALYZE) decisions, labels, proposals")
            return "PostgreSQL's write-ahead log, replicas and backups keep the records until they are recycled."
        run("VACUUM")
        if run("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            return f"Another program keeps reading {store.name}. Its files keep the records until all have closed it."
    return None
