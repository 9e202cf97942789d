"""Stored decisions as the pages show them. One whose message waits as a check has no answers there."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, JsonValue
from sqlalchemy import Connection, Row, select

from deciderflow.core.text import as_text, normalise, state_key
from deciderflow.feedback.decisions import state_of
from deciderflow.feedback.tables import checks, decisions, labels

PAGE = 25
MOST_READ = 20_000  # for one page, so that a search of a large store answers soon
NEIGHBOURS = 200


class Search(BaseModel):
    text: str = Field("", max_length=500)
    id: str = Field("", max_length=200)
    answer: str = ""
    version: str = ""
    cleared: Literal["", "yes", "no"] = ""
    before: int | None = Field(None, ge=0, lt=2**62)  # a decision's number


class Given(NamedTuple):
    answer: str
    probability: float
    clears: bool


class Shown(NamedTuple):
    row: Row[Any]
    answers: dict[str, Given] | None  # None: withheld


def waiting_states(connection: Connection) -> set[int]:
    """By their keys, since the same message under another id has the same answer."""
    waiting = decisions.c.number.in_(select(checks.c.decision).where(checks.c.open.is_(True)))
    rows = connection.execute(select(decisions).where(waiting))
    return {state_key(state_of(row)) for row in rows}


def shown(row: Row[Any], waiting: set[int]) -> Shown:
    return Shown(row, None if state_key(state_of(row)) in waiting else _answers(row))


def search_decisions(
    connection: Connection, search: Search, today: Callable[[str, str], str]
) -> tuple[list[Shown], int | None]:
    """The newest first, and where the next page starts. `today` gives the present name of a question's option."""
    query, words = (
        select(decisions).order_by(decisions.c.number.desc()).limit(MOST_READ),
        normalise(search.text).split(),
    )
    if search.before is not None:
        query = query.where(decisions.c.number < search.before)
    if search.version:
        query = query.where(decisions.c.version == search.version.replace("\0", ""))
    if id := search.id.replace("\0", "").strip():
        query = query.where(decisions.c.id == id)
    # Only a first sieve: SQLite folds no other letters, and the record is JSON.
    for word in (word for word in words if word.isascii() and word.isalnum() and "ss" not in word):
        query = query.where(decisions.c.record.icontains(word))
    found, waiting, read = list[Shown](), waiting_states(connection), 0
    with connection.execute(query.execution_options(yield_per=200)) as rows:
        for read, row in enumerate(rows, 1):
            text = normalise(" ".join(_texts(json.loads(row.record)))) if words else ""
            if all(word in text for word in words) and _fits(decision := shown(row, waiting), search, today):
                found.append(decision)
            if len(found) == PAGE or read == MOST_READ:
                return found, row.number
    return found, None


def labels_of(connection: Connection, numbers: list[int]) -> dict[int, dict[str, Row[Any]]]:
    found: dict[int, dict[str, Row[Any]]] = {number: {} for number in numbers}
    for label in connection.execute(select(labels).where(labels.c.decision.in_(numbers))):
        found[label.decision][label.question] = label
    return found


def newest_labelled(connection: Connection, count: int) -> list[tuple[JsonValue, dict[str, str]]]:
    """Each state with its labels."""
    given = select(labels, decisions.c.record, decisions.c.state).join(
        decisions, decisions.c.number == labels.c.decision
    )
    found: dict[int, tuple[JsonValue, dict[str, str]]] = {}
    for row in connection.execute(given.order_by(labels.c.number.desc()).limit(count)):
        found.setdefault(row.decision, (state_of(row), {}))[1][row.question] = row.label
    return list(found.values())


def least_cleared_around(connection: Connection, decision: Row[Any]) -> dict[str, float]:
    """By question: the least probability that cleared, shortly before it."""
    near = decisions.c.number.between(decision.number - NEIGHBOURS, decision.number)
    least: dict[str, float] = {}
    for row in connection.execute(select(decisions.c.answers).where(near, decisions.c.version == decision.version)):
        least |= {name: min(own.probability, least.get(name, 1)) for name, own in _answers(row).items() if own.clears}
    return least


def _answers(row: Row[Any]) -> dict[str, Given]:
    return {name: Given(*answer) for name, answer in json.loads(row.answers).items()}


def _fits(decision: Shown, search: Search, today: Callable[[str, str], str]) -> bool:
    """A filter must not find a withheld answer either."""
    if not (search.answer or search.cleared):
        return True
    own = [
        given.clears
        for name, given in (decision.answers or {}).items()
        if not search.answer or search.answer in (found := today(name, given.answer), f"{name}: {found}")
    ]
    return bool(own) and search.cleared != ("no" if all(own) else "yes")


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(inner)
    else:
        yield as_text(value)
