"""Who labels what on the review page. Each open page is a *seat*, and no two seats hold a decision at once."""

import random
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, Row, delete, exists, func, insert, select, update

from deciderflow.core.errors import UserError
from deciderflow.feedback.decisions import DAY, RESERVED_DRAW
from deciderflow.feedback.tables import checks, claims, decisions, labels, proposals, scores
from deciderflow.monitoring.accounts import standings_of
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_rule import SUNK

CLAIM_SECONDS = 180  # evidence counts in order, so a check on an idle page holds up a grant
HELD = 5  # by each seat, so that the next is there at once
SKIPPED = "skipped"  # the seat that keeps a skipped message, which is then not offered for teaching again
KEPT_DAYS = 30  # that a claim is remembered, so that an answer which was given offline is taken
# While more labels would help more than checks, this share of the messages are checks all the same.
CHECK_SHARE, LEAST_COVERAGE = 0.25, 0.5


class Item(NamedTuple):
    decision: Row[Any]
    checks: list[str]  # the questions that wait for it; none where it only teaches


@dataclass(frozen=True)
class Seat:
    review: Review
    name: str
    author: str

    def items(self, useful: Sequence[int]) -> list[Item]:
        """What it holds, renewed and topped up: checks first, and then the decisions in `useful`."""
        now = time.time()
        with self.review.store.writing() as connection:
            connection.execute(delete(claims).where(claims.c.until < now - KEPT_DAYS * DAY, claims.c.seat != SKIPPED))
            live = connection.execute(select(claims).where(claims.c.until > now)).all()
            taken = {claim.decision for claim in live if claim.seat != self.name}
            own = [claim.decision for claim in live if claim.seat == self.name]
            lessons = self._lessons(connection, own, useful, taken)
            checked = list(_first_checks(connection, HELD + len(taken), taken))
            if room := HELD - len(checked):
                if lessons and not _is_worth_checking(self.review, connection):
                    room = sum(random.random() < CHECK_SHARE for _ in range(room - len(set(lessons) & set(own))))
                if room:
                    waiting = select(func.count(checks.c.decision.distinct())).where(checks.c.open.is_(True))
                    self.review.advance(connection, (connection.scalar(waiting) or 0) + room)
            asked = _first_checks(connection, HELD + len(taken), taken)
            # What it has shown already stays, since that may be on the screen.
            asked |= _open_questions(connection, own)
            shown = [number for number in lessons if number in own]
            numbers = list(dict.fromkeys([*asked, *shown, *lessons[: max(0, HELD - len(asked))]]))
            for number in numbers:
                self._claim(connection, number, now + CLAIM_SECONDS)
            rows = {row.number: row for row in connection.execute(select(decisions).where(_among(numbers)))}
        return [Item(rows[number], asked.get(number, [])) for number in numbers]

    def leave(self) -> None:
        with self.review.store.writing() as connection:
            connection.execute(update(claims).where(self._own()).values(until=time.time()))

    def label(self, id: str, answers: Mapping[str, JsonValue], proposed: Mapping[str, str]) -> None:
        """`proposed` has a new option for some of the questions that were answered with (none)."""
        with self.review.store.reading() as connection:
            number = self._claimed(connection, id)
        for refusal in self.review.label([{"id": id, "answers": answers, "author": self.author, "blind": True}]).errors:
            raise UserError(refusal.message)
        if proposed:
            given = {"decision": number, "author": self.author, "time": time.time()}
            with self.review.store.writing() as connection:
                connection.execute(delete(proposals).where(proposals.c.decision == number))
                rows = [given | {"question": name, "option": option} for name, option in proposed.items()]
                connection.execute(insert(proposals), rows)

    def skip(self, id: str, *, is_check: bool) -> None:
        """`is_check`: the person was told that it counts as a mistake."""
        with self.review.store.writing() as connection:
            number = self._claimed(connection, id)
            Seat(self.review, SKIPPED, self.author)._claim(connection, number, 0)
            if is_check and (asked := _open_questions(connection, [number])):
                self.review.skip(connection, id, asked[number])

    def undo(self, id: str) -> None:
        with self.review.store.writing() as connection:
            number = self._claimed(connection, id)
            authors = connection.execute(select(labels.c.question, labels.c.author).where(labels.c.decision == number))
            others = {question for question, author in authors if author != self.author}
            self.review.retract(connection, number, self.review.roles.options.questions - others)
            connection.execute(delete(proposals).where(proposals.c.decision == number))
            connection.execute(delete(claims).where(claims.c.decision == number, claims.c.seat == SKIPPED))
            self._claim(connection, number, time.time() + CLAIM_SECONDS)

    def _lessons(self, connection: Connection, own: list[int], useful: Sequence[int], taken: set[int]) -> list[int]:
        """Until `useful` is worked out, those that the champion is least sure of."""
        wanted = [number for number in (*own, *useful) if number not in taken]
        free = set(connection.scalars(select(decisions.c.number).where(_among(wanted), can_teach(self.review))))
        found = [number for number in wanted if number in free]
        if len(free) < HELD:
            found += [row.number for row in least_sure(self.review, connection, HELD + len(taken))]
        return [number for number in dict.fromkeys(found) if number not in taken][:HELD]

    def _own(self) -> ColumnElement[bool]:
        return (claims.c.seat == self.name) & (claims.c.author == self.author) & (claims.c.until > time.time())

    def _claim(self, connection: Connection, number: int, until: float) -> None:
        connection.execute(delete(claims).where(claims.c.decision == number, claims.c.seat == self.name))
        connection.execute(insert(claims).values(decision=number, seat=self.name, author=self.author, until=until))

    def _claimed(self, connection: Connection, id: str) -> int:
        """A link lets its holder answer only what they were given."""
        given = exists().where(claims.c.decision == decisions.c.number, claims.c.author == self.author)
        if (number := connection.scalar(select(decisions.c.number).where(decisions.c.id == id, given))) is None:
            raise UserError("That message is no longer in the store, or was not given to you.")
        return int(number)


def can_teach(review: Review) -> ColumnElement[bool]:
    """Decisions with no label and no open check. Half are left for checks, unless a teacher has used them up."""
    champion, number = review.roles.champion, decisions.c.number
    own = (scores.c.model == champion.version.model_hash) & (scores.c.question == next(iter(champion.questions)))
    return (
        ((decisions.c.draw >= RESERVED_DRAW) | exists().where(own, scores.c.decision == number, scores.c.learnt))
        & ~exists().where(labels.c.decision == number)
        & ~exists().where(checks.c.decision == number, checks.c.open.is_(True))
        & ~exists().where(claims.c.decision == number, claims.c.seat == SKIPPED)
    )


def least_sure(review: Review, connection: Connection, count: int) -> Sequence[Row[Any]]:
    """Of the newest decisions that could teach."""
    model = review.roles.champion
    own = (scores.c.model == model.version.model_hash) & scores.c.question.in_(model.questions)
    least = select(scores.c.decision, func.min(scores.c.score).label("score")).where(own).group_by(scores.c.decision)
    found = select(decisions).join(ranked := least.subquery(), ranked.c.decision == decisions.c.number)
    return connection.execute(
        found.where(can_teach(review)).order_by(ranked.c.score, decisions.c.number).limit(count)
    ).all()


def _first_checks(connection: Connection, count: int, taken: set[int]) -> dict[int, list[str]]:
    oldest = select(checks.c.decision).where(checks.c.open.is_(True)).group_by(checks.c.decision)
    numbers = connection.scalars(oldest.order_by(func.min(checks.c.number)).limit(count))
    return _open_questions(connection, [number for number in numbers if number not in taken][:HELD])


def _open_questions(connection: Connection, numbers: Collection[int]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    waiting = select(checks).where(checks.c.decision.in_(numbers), checks.c.open.is_(True))
    for check in connection.execute(waiting.order_by(checks.c.number)):
        found.setdefault(check.decision, []).append(check.question)
    return found


def _is_worth_checking(review: Review, connection: Connection) -> bool:
    """A version that is not granted would take checks without end, and those of its surest answers teach little."""
    for model in review.roles.both:
        for own in standings_of(connection, model.version.key).values():
            if own.clears and model is not review.roles.champion:  # more checks may widen it enough to take over
                return True
            if own.clears or own.wealth <= SUNK or not (window := own.window()).is_enough:
                continue
            tested, least = model.thresholds.questions.get(own.question), window.sample.threshold(own.target)
            if (tested and tested.test_rows) or (least and (window.scores >= least).mean() >= LEAST_COVERAGE):
                return True
    return False


def _among(numbers: Collection[int]) -> ColumnElement[bool]:
    return decisions.c.number.in_(numbers)
