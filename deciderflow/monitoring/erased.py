"""What an erased decision leaves among the scores: its checks count as they did, and nobody is asked about it."""

from sqlalchemy import Connection, delete, exists, insert, select

from deciderflow.feedback.tables import checks, erased, scores

_ERASED = scores.c.decision.in_(select(erased.c.decision))
_CHECKED = (checks.c.decision == scores.c.decision) & (checks.c.question == scores.c.question)
ERASED_ERROR = _ERASED & exists().where(_CHECKED, checks.c.label.is_distinct_from(scores.c.answer))


def drop_unchecked(connection: Connection) -> None:
    """Those that had no check can no longer get one."""
    connection.execute(delete(scores).where(_ERASED, ~exists().where(_CHECKED)))


def inherit_errors(connection: Connection, model: str, after: int) -> None:
    """A model that comes too late to answer them is taken to repeat the errors, or erasing those would flatter it."""
    drop_unchecked(connection)  # it may have answered one that was erased meanwhile
    own = scores.alias()
    is_scored = exists().where(
        own.c.model == model, own.c.question == scores.c.question, own.c.decision == scores.c.decision
    )
    found = connection.execute(select(scores).where(ERASED_ERROR, scores.c.decision > after, ~is_scored))
    rows = {(row.decision, row.question): row._asdict() | {"model": model, "learnt": False} for row in found}
    if rows:
        connection.execute(insert(scores), list(rows.values()))
