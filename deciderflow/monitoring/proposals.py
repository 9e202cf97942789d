"""New options that reviewers have asked for. Until the owner accepts one, its messages are labelled (none)."""

from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import JsonValue
from sqlalchemy import Connection, Row, delete, select

from deciderflow.core.text import normalise
from deciderflow.data.records import NONE
from deciderflow.feedback.decisions import state_of
from deciderflow.feedback.reviews import accept_option
from deciderflow.feedback.tables import decisions, labels, proposals
from deciderflow.monitoring.live import Review


class Proposal(NamedTuple):
    question: str
    option: str
    authors: list[str]
    states: list[JsonValue]


def open_proposals(connection: Connection) -> list[Proposal]:
    """The most asked for first."""
    found = [
        Proposal(question, rows[0].option, sorted({row.author for row in rows}), list(map(state_of, rows)))
        for (question, _), rows in _by_option(connection).items()
    ]
    return sorted(found, key=lambda proposal: -len(proposal.states))


def settle_proposal(review: Review, question: str, option: str, *, accept: bool) -> None:
    """An accepted option becomes the label of the messages that it was proposed for."""
    if accept:
        accept_option(review.workspace, question, option)
    with review.store.reading() as connection:
        rows = _by_option(connection).get((question, normalise(option)), [])
        numbers = [row.decision for row in rows]
        own = select(labels.c.decision).where(labels.c.decision.in_(numbers), labels.c.question == question)
        corrected = set(connection.scalars(own.where(labels.c.label != NONE)))
    if accept:
        given = ({"id": row.id, "author": row.author} for row in rows if row.decision not in corrected)
        review.label(label | {"answers": {question: option}, "blind": True} for label in given)
    with review.store.writing() as connection:
        connection.execute(delete(proposals).where(proposals.c.decision.in_(numbers), proposals.c.question == question))


def _by_option(connection: Connection) -> dict[tuple[str, str], list[Row[Any]]]:
    asked = select(proposals, decisions.c.id, decisions.c.record, decisions.c.state)
    found = defaultdict(list)
    for row in connection.execute(
        asked.join(decisions, decisions.c.number == proposals.c.decision).order_by(proposals.c.time)
    ):
        found[row.question, normalise(row.option)].append(row)
    return found
