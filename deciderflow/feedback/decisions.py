"""Decisions and their labels in the review store."""

import json
import random
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue
from pydantic_core import to_json
from sqlalchemy import Connection, Row, bindparam, delete, exists, func, insert, select, update

from deciderflow.feedback.database import Store, count_up
from deciderflow.feedback.tables import accounts, checks, decisions, labels
from deciderflow.models.answers import Answer

DAY = 86_400
ROWS_AT_ONCE = 1000
RESERVED_DRAW = 0.5  # the review page offers no decision with a smaller draw for teaching
POOL_PREFIX = "unlabelled:"  # of the ids of decisions that came from `data.unlabelled`
# No traffic may follow those, so half are never chosen to teach, and stay a fair sample for any version's checks.
IS_RESERVED = decisions.c.id.startswith(POOL_PREFIX) & (decisions.c.draw < RESERVED_DRAW)
_BY_IDS = select(decisions).where(decisions.c.id.in_(bindparam("ids", expanding=True)))

chance = random.SystemRandom()  # whoever could foretell the draws could choose what is checked


class Case(NamedTuple):
    """A record to decide on."""

    id: str
    record: JsonValue  # whole, as it came
    state: JsonValue  # the part that the model reads


class Kept(NamedTuple):
    number: int
    draw: float


def keep_decisions(
    connection: Connection, version: str, cases: Sequence[Case], answers: Sequence[Mapping[str, Answer]]
) -> list[Kept]:
    first, now = count_up(connection, "decisions", len(cases)), time.time()
    kept = [Kept(first + place, chance.random()) for place in range(len(cases))]
    rows = [
        {
            **numbers._asdict(),
            "id": case.id,
            "time": now,
            "version": version,
            "record": _as_json(case.record),
            "state": None if case.state == case.record else _as_json(case.state),
            "answers": _as_json({name: answer[:3] for name, answer in found.items()}),
        }
        for numbers, case, found in zip(kept, cases, answers, strict=True)
    ]
    connection.execute(insert(decisions), rows)
    return kept


def find_decisions(connection: Connection, ids: Collection[str]) -> dict[str, Row[Any]]:
    return {row.id: row for row in connection.execute(_BY_IDS, {"ids": list(ids)})}


def state_of(decision: Row[Any]) -> JsonValue:
    """As the version that decided it read it."""
    state: JsonValue = json.loads(decision.state or decision.record)
    return state


def cleared_answers(decision: Row[Any]) -> dict[str, str]:
    return {name: answer for name, (answer, _, clears) in json.loads(decision.answers).items() if clears}


def stream_decisions(store: Store, after: int = 0) -> Iterator[Row[Any]]:
    """The oldest first, in bounded memory, and with no transaction left open between the parts."""
    while True:
        with store.reading() as connection:
            part = select(decisions).where(decisions.c.number > after).order_by(decisions.c.number).limit(ROWS_AT_ONCE)
            rows = connection.execute(part).all()
        yield from rows
        if len(rows) < ROWS_AT_ONCE:
            return
        after = rows[-1].number


def keep_label(connection: Connection, decision: int, question: str, label: str, author: str, *, blind: bool) -> None:
    """It replaces an earlier one. The same label sent again is no new label."""
    same = (labels.c.decision == decision) & (labels.c.question == question)
    earlier = connection.execute(select(labels.c.label).where(same)).scalar()
    values: dict[str, Any] = {"label": label, "author": author, "time": time.time(), "blind": blind}
    if earlier != label:
        values["number"] = count_up(connection, "labels", 1)
    if earlier is None:
        connection.execute(insert(labels).values(decision=decision, question=question, **values))
    else:
        connection.execute(update(labels).where(same).values(values))


def last_expired(connection: Connection, keep_days: float) -> int:
    """The number of the newest decision that is older than `keep_days`, or 0."""
    old = select(decisions.c.number).where(decisions.c.time < time.time() - keep_days * DAY)
    return connection.execute(old.order_by(decisions.c.time.desc(), decisions.c.number.desc()).limit(1)).scalar() or 0


def expire_decisions(store: Store, keep_days: float) -> int:
    """Delete the old ones that nobody labelled and no check waits for. Returns how many."""
    unused = ~exists().where(labels.c.decision == decisions.c.number) & ~exists().where(
        (checks.c.decision == decisions.c.number) & checks.c.open
    )
    with store.reading() as connection:
        last = last_expired(connection, keep_days)
        doomed = select(decisions.c.number).where((decisions.c.number <= last) & unused)
        first = connection.execute(select(func.min(doomed.subquery().c.number))).scalar()
    deleted = 0
    for start in range(first or last + 1, last + 1, ROWS_AT_ONCE):  # in short turns, so that requests go on
        with store.writing() as connection:
            # The labelled ones that stay are no random sample, so none of that age may be drawn.
            connection.execute(update(accounts).where(accounts.c.floor < last).values(floor=last))
            part = decisions.c.number.between(start, min(start + ROWS_AT_ONCE - 1, last))
            deleted += connection.execute(delete(decisions).where(part & unused)).rowcount
    return deleted


def _as_json(value: object) -> str:
    return to_json(value, inf_nan_mode="null").decode()
