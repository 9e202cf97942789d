"""The review store's decisions, as traffic to compare, to audit and to suggest from."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, Row, exists, func, select

from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash
from deciderflow.core.formats.audit import Audit, Span
from deciderflow.core.params.checks import given_params
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.decisions import ROWS_AT_ONCE, last_expired, stream_decisions
from deciderflow.feedback.tables import accounts, checks, decisions, erased, labels
from deciderflow.feedback.teaching import state_for
from deciderflow.feedback.traffic import Released

NEWEST = 5000  # the decisions that stand for today's traffic


def attended_decisions(store: Store) -> Iterator[Row[Any]]:
    """Those that have a label, or wait for one as a check."""
    numbers = select(labels.c.decision).union(select(checks.c.decision).where(checks.c.open.is_(True)))
    with store.reading() as connection:
        found = select(decisions).where(decisions.c.number.in_(numbers))
        yield from connection.execute(found.execution_options(yield_per=ROWS_AT_ONCE))


class StoredTraffic:
    """A decision's place is its number. Those that come after it was opened are left out."""

    def __init__(self, workspace: Workspace, model: Released) -> None:
        self._store, self._model = Store(workspace), model
        with self._store.reading() as connection:
            self._size = self._read_to = int(read_counters(connection).decisions)
            # Only the labelled ones outlive the rest, and they are no random sample.
            expired = last_expired(connection, given_params(workspace).live.keep_days)
            self._whole_after = max(expired, _last_deleted(connection, self._size))

    def __str__(self) -> str:
        return "the review store"

    def close(self) -> None:
        self._store.close()

    @cached_property
    def start(self) -> int:
        """Traffic from before a withdrawal must not bring the rule back.

        Nor is it fair once the model has learnt what people chose to label of it, since the easy part is left.
        """
        with self._store.reading() as connection:
            start = max(self._whole_after, connection.scalar(select(func.max(accounts.c.floor))) or 0)
            taught = select(decisions).where(
                decisions.c.number.between(start + 1, read_counters(connection).taught_to),
                exists().where(labels.c.decision == decisions.c.number),
            )
            newest_first = taught.order_by(decisions.c.number.desc()).execution_options(yield_per=ROWS_AT_ONCE)
            with connection.execute(newest_first) as rows:
                return next((int(row.number) for row in rows if self._model.has_learnt(self._state(row))), start)

    def audited(self, audits: Sequence[Audit]) -> tuple[list[Audit], int]:
        spans = ((audit, audit.traffic) for audit in audits if not audit.traffic.file)
        own = [audit for audit, span in spans if span.end <= self._size and self._digest(span.end) in ("", span.digest)]
        return own, self._size

    def states(self, skipped: int, end: int | None) -> Iterator[JsonValue]:
        self._read_to, reached = end or self._size, skipped
        for row in takewhile(lambda row: row.number <= self._read_to, stream_decisions(self._store, skipped)):
            reached += 1
            yield self._state(row)
        with self._store.reading() as connection:
            reached += (
                connection.scalar(select(func.count()).where(erased.c.decision.between(skipped + 1, self._read_to)))
                or 0
            )
        if reached < self._read_to:
            raise UserError("Old decisions were deleted while they were being read. Run the command again.")

    def span(self, skipped: int) -> Span:
        return Span(file="", skipped=skipped, rows=self._read_to - skipped, digest=self._digest(self._read_to))

    def newest(self, count: int | None) -> Iterator[JsonValue]:
        return self.states(max(self._whole_after, self._size - (count or NEWEST)), None)

    def _state(self, decision: Row[Any]) -> JsonValue:
        return state_for(decision, self._model.manifest.state)

    def _digest(self, number: int) -> str:
        """Tells this store from another with as many decisions. Empty once that decision has expired."""
        with self._store.reading() as connection:
            row = connection.execute(select(decisions).where(decisions.c.number == number)).first()
        return text_hash(f"{row.id} {row.time}") if row else ""


def _last_deleted(connection: Connection, size: int) -> int:
    """`live.keep_days` may have been shorter once. What `forget` has removed says nothing of that."""

    def is_there(number: Any) -> ColumnElement[bool]:
        return exists().where(decisions.alias().c.number == number) | exists().where(
            erased.alias().c.decision == number
        )

    if not connection.scalar(select(is_there(size))):
        return size
    after_gaps = (
        select(own).where(~is_there(own - 1)).order_by(own.desc()) for own in (decisions.c.number, erased.c.decision)
    )
    return max(connection.scalar(after_gap.limit(1)) or 1 for after_gap in after_gaps) - 1
