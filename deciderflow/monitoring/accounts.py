"""Live rules, their bets and their checks in the store. What changes one needs a transaction that holds its lock."""

import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, delete, exists, insert, select, true, update

from deciderflow.core.aliases import NO_ALIASES, Aliases
from deciderflow.feedback.database import count_up
from deciderflow.feedback.decisions import IS_RESERVED
from deciderflow.feedback.tables import accounts, bets, checks, decisions, scores
from deciderflow.monitoring import ledgers
from deciderflow.monitoring.erased import ERASED_ERROR
from deciderflow.monitoring.live_limits import Bet, Limit
from deciderflow.monitoring.live_rule import LEAST_WINDOW, POOL, REFRESH_EVERY, WINDOW, Candidate, LiveRule, Window
from deciderflow.stats.betting import Account

CANDIDATES_AT_ONCE = 200
FIELDS = [name for name in accounts.c.keys() if name != "id"]  # noqa: SIM118 - it is no dictionary
_SAVE = update(accounts).where(accounts.c.id == bindparam("own"))


@dataclass(kw_only=True)
class Standing(LiveRule):
    """A row of `accounts`, for as long as its transaction lasts."""

    connection: Connection
    version: str
    name: str
    model: str
    question: str
    id: int = 0
    refreshed: int = 0
    aliases: Aliases = NO_ALIASES  # by which labels are read; its own answers keep the names that it learnt
    _window: Window | None = field(default=None, init=False)

    @classmethod
    def where(cls, connection: Connection, condition: ColumnElement[bool], aliases: Aliases = NO_ALIASES) -> list[Self]:
        rows = connection.execute(select(accounts).where(condition)).mappings()
        return [
            cls(connection=connection, aliases=aliases, **{**row, "limits": _read_limits(row["limits"])})
            for row in rows
        ]

    def save(self) -> None:
        values = {name: getattr(self, name) for name in FIELDS} | {"limits": json.dumps(self.limits)}
        if self.id:
            self.connection.execute(_SAVE, values | {"own": self.id})
        else:
            self.id = self.connection.execute(insert(accounts).returning(accounts.c.id), values).scalar_one()

    def place_bet(self, check: int, answer: str, wrong: bool | None = None, *, held: bool = False) -> Bet:
        self.placed += 1
        bet = {"account": self.id, "place": self.placed, "check": check, "answer": answer, "wrong": wrong, "held": held}
        self.connection.execute(insert(bets), bet)
        return Bet(self.placed, wrong, answer, None, held)

    def bets_after(self, place: int, *, open_too: bool = False) -> list[Bet]:
        columns = select(bets.c.place, bets.c.wrong, bets.c.answer, checks.c.label, bets.c.held)
        own = columns.outerjoin(checks, checks.c.number == bets.c.check).where(bets.c.account == self.id)
        own = own.where(bets.c.place > place, true() if open_too else bets.c.wrong.is_not(None))
        rows = self.connection.execute(own.order_by(bets.c.place))
        return [Bet(place, wrong, answer, self._spelt(label), held) for place, wrong, answer, label, held in rows]

    def begin_anew(self, newest: int) -> None:
        """As withdrawn, with no bet and no decision from before."""
        self.connection.execute(delete(bets).where(bets.c.account == self.id))
        self.placed, self.was_withdrawn = 0, True
        self.began_granted = self.clears = self.uses_fixed = False
        self.start_over()
        self.forget_pool(newest)
        self.save()

    def refresh(self, newest: int) -> bool:
        """Whether enough decisions have come to move the threshold. The oldest scores then go."""
        every = min(REFRESH_EVERY if self.threshold else LEAST_WINDOW, self.refreshed // 4 + 1)
        if is_due := newest - self.refreshed >= every:
            self.connection.execute(delete(scores).where(self._own_scores(), scores.c.decision <= newest - POOL))
            self.refreshed, self._window = newest, None
        return is_due

    def window(self) -> Window:
        if self._window is None:
            own = select(scores.c.score, scores.c.fixed, scores.c.answer).where(self._own_scores())
            rows = self.connection.execute(own.order_by(scores.c.decision.desc()).limit(WINDOW)).all()
            found, fixed, answers = zip(*rows, strict=True) if rows else ((), (), ())
            self._window = Window(np.array(found, np.float64), np.array(fixed, np.bool_), answers)
        return self._window

    def outcomes(self) -> list[Bet]:
        return self.bets_after(self.counted, open_too=bool(self.limits))

    def arrivals(self) -> list[Candidate]:
        if self.passed_to >= self.scored or self.passed_draw < 0:
            return []
        behind = self._pool(max(self.pool_start, self.passed_to)).where(scores.c.draw <= self.passed_draw)
        return [Candidate(*row) for row in self.connection.execute(behind.order_by(scores.c.decision))]

    def ahead(self) -> Iterator[Candidate]:
        first, passed = self._pool(self.pool_start).order_by(scores.c.draw).limit(CANDIDATES_AT_ONCE), self.passed_draw
        while rows := self.connection.execute(first.where(scores.c.draw > passed)).all():
            yield from (Candidate(*row) for row in rows)
            passed = rows[-1].draw

    def bet_on_check(self, candidate: Candidate) -> Bet | None:
        same = (checks.c.decision == candidate.decision) & (checks.c.question == self.question)
        if (check := self.connection.execute(select(checks).where(same)).first()) is None:
            return None
        wrong = None if check.open else not self.aliases.agree(self.question, candidate.answer, check.label)
        bet = self.place_bet(check.number, candidate.answer, wrong, held=candidate.held)
        return bet._replace(label=self._spelt(check.label))

    def bet_on_new_check(self, candidate: Candidate) -> Bet:
        check = open_check(self.connection, candidate.decision, self.question)
        return self.place_bet(check, candidate.answer, held=candidate.held)

    def hold_back(self, answers: Collection[str]) -> None:
        """Retired ones leave the pool, or every bet on one would be lost."""
        retired = self._own_scores(), scores.c.answer.in_(answers), scores.c.score > 0
        self.connection.execute(update(scores).where(*retired).values(score=0, fixed=False))

    def _spelt(self, label: str | None) -> str | None:
        """As its limits name that option."""
        return label and self.aliases.learnt(self.question, label, (own.option for own in self.limits if own.option))

    def _pool(self, after: int) -> Select[int, float, str, float]:
        kept_back = (scores.c.decision >= self.kept_from) & (scores.c.draw <= self.kept_draw)
        reserved = exists().where(decisions.c.number == scores.c.decision, IS_RESERVED)
        return select(scores.c.decision, scores.c.draw, scores.c.answer, scores.c.score).where(
            self._own_scores(),
            scores.c.decision.between(after + 1, self.scored),
            (scores.c.decision > self.taught_to) | kept_back | reserved | ERASED_ERROR,
            ~scores.c.learnt,
        )

    def _own_scores(self) -> ColumnElement[bool]:
        return (scores.c.model == self.model) & (scores.c.question == self.question)


def standings_of(connection: Connection, version: str, aliases: Aliases = NO_ALIASES) -> dict[str, Standing]:
    """By question, for the version with this key."""
    return {own.question: own for own in Standing.where(connection, accounts.c.version == version, aliases)}


def _read_limits(stored: str) -> tuple[Limit, ...]:
    return tuple(Limit(option, kind, Account(*account), *rest) for option, kind, account, *rest in json.loads(stored))


def open_check(connection: Connection, decision: int, question: str, **cleared: Any) -> int:
    """`cleared` gives the ledger, the answer and the target of a decision that has cleared."""
    number = count_up(connection, "checks", 1)
    check = {"number": number, "decision": decision, "question": question, "time": time.time(), "open": True}
    connection.execute(insert(checks), check | cleared)
    return number


def close_check(connection: Connection, check: Row[Any], label: str | None, aliases: Aliases) -> list[Row[Any]]:
    """With a blind label, in place of any earlier one, or with None as skipped. Returns the bets that it changes."""
    # Spelt as the answer that cleared, so that the ledger can take it back whatever the aliases are by then.
    label = label and aliases.learnt(check.question, label, filter(None, [check.answer]))
    connection.execute(update(checks).where(checks.c.number == check.number).values(open=False, label=label))
    if check.ledger is not None:
        ledgers.count_label(connection, check, label)
    changed = []
    for bet in connection.execute(select(bets).where(bets.c.check == check.number)).all():
        if bet.wrong != (wrong := not aliases.agree(check.question, bet.answer, label)) or check.label != label:
            same = (bets.c.account == bet.account) & (bets.c.place == bet.place)
            connection.execute(update(bets).where(same).values(wrong=wrong))
            changed.append(bet)
    return changed


def reopen_check(connection: Connection, check: Row[Any]) -> list[int]:
    """Returns the accounts that bet on it."""
    connection.execute(update(checks).where(checks.c.number == check.number).values(open=True, label=None))
    if check.ledger is not None:
        ledgers.count_label(connection, check, None)
    reset = update(bets).where(bets.c.check == check.number).values(wrong=None)
    return list(connection.scalars(reset.returning(bets.c.account)))


def drop_needless_checks(connection: Connection, versions: Collection[str], questions: Collection[str]) -> None:
    """Those that nothing in use waits for, or they would fill the queue, and pause the champion in the end."""
    unused = accounts.c.version.not_in(versions) & (accounts.c.placed > accounts.c.counted)
    others = bets.join(accounts, accounts.c.id == bets.c.account)
    needed = exists().select_from(others).where(bets.c.check == checks.c.number, accounts.c.version.in_(versions))
    for own in Standing.where(connection, unused):
        waiting = (bets.c.account == own.id) & (bets.c.place > own.counted) & bets.c.wrong.is_(None)
        needless = select(checks.c.number).where(checks.c.number.in_(select(bets.c.check).where(waiting)), ~needed)
        # A ledger waits for its own, unless nobody is asked that question any more. They stay wrong in it.
        needless = needless.where(checks.c.ledger.is_(None)) if own.question in questions else needless
        while numbers := connection.scalars(needless.limit(CANDIDATES_AT_ONCE)).all():
            # As if skipped, so that dropping a version and taking it up again can buy nothing.
            connection.execute(update(bets).where(bets.c.check.in_(numbers)).values(wrong=True))
            connection.execute(delete(checks).where(checks.c.number.in_(numbers)))
