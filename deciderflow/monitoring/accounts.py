"""The live certificate of one version and question: its bets, the rule that they allow, and its next checks.

All of this runs inside a transaction that holds the store's lock.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, insert, select, update

from deciderflow.feedback.database import count_up
from deciderflow.feedback.tables import accounts, bets, checks, scores
from deciderflow.stats.betting import Account, Scores

POOL = 10_000  # the newest decisions, from which a version that is not yet granted draws
WINDOW, LEAST_WINDOW = 2000, 20  # the newest scores, which set the threshold
REFRESH_EVERY = 200  # decisions
# A challenger that has taken so many checks, or has sunk so far, gets no more than the usual share.
EAGER_BETS, SUNK = 400, 0.05


@dataclass
class Standing:
    """A row of `accounts`."""

    version: str
    name: str
    model: str
    question: str
    target: float
    confidence: float
    floor: int
    taught_to: int
    kept_from: int
    kept_draw: float
    id: int | None = None
    wealth: float = 1.0
    bold: float = Account.bold
    granted: bool = False
    counted: int = 0
    placed: int = 0
    began_granted: bool = False
    was_withdrawn: bool = False
    clears: bool = False
    uses_fixed: bool = False
    coverage: float = 0.0
    refreshed: int = 0
    threshold: float | None = None
    scored: int = 0
    passed_draw: float = -1.0
    passed_to: int = 0

    @classmethod
    def where(cls, connection: Connection, condition: ColumnElement[bool]) -> list[Self]:
        return [cls(**row) for row in connection.execute(select(accounts).where(condition)).mappings()]

    def save(self, connection: Connection) -> None:
        values = {name: value for name, value in asdict(self).items() if name != "id"}
        if self.id is None:
            self.id = connection.execute(insert(accounts).returning(accounts.c.id), values).scalar_one()
        else:
            connection.execute(update(accounts).where(accounts.c.id == self.id), values)

    @property
    def may_start_granted(self) -> bool:
        return not (self.began_granted or self.clears or self.was_withdrawn)

    def accepts(self, score: float, *, fixed: bool) -> bool:
        """`fixed`: the answer clears the version's fixed rule."""
        return (fixed and self.uses_fixed) or (self.threshold is not None and score >= self.threshold)

    def place_bet(self, connection: Connection, check: int, answer: str, wrong: bool | None = None) -> None:
        self.placed += 1
        bet = {"account": self.id, "place": self.placed, "check": check, "answer": answer, "wrong": wrong}
        connection.execute(insert(bets), bet)

    def start_over(self) -> None:
        """So that the next `settle` counts every bet again."""
        account = Account(self.target, self.confidence)
        self._take(account.just_granted() if self.began_granted else account)
        self.counted = 0

    def settle(self, connection: Connection) -> Account:
        """Count the bets in their order, up to the first open one, and set the rule. Returns the account at its best.

        Later labels can only end or narrow the rule. It ends if it would be lost even with every open check right.
        """
        later = (bets.c.account == self.id) & (bets.c.place > self.counted) & bets.c.wrong.is_not(None)
        best, reached, is_lost = self._account(), self.counted, False
        for place, wrong in connection.execute(select(bets.c.place, bets.c.wrong).where(later).order_by(bets.c.place)):
            best, reached = best.after_right(place - reached - 1).bet(wrong), place
            if place == self.counted + 1:
                self._take(best)
                self.counted = place
            else:
                is_lost |= not best.granted
        self.clears = self.granted and not is_lost
        self._set_rule(connection, replace(best, wealth=min(best.wealth, self.wealth)))
        return best.after_right(self.placed - reached)

    def is_stale(self, newest: int) -> bool:
        """Whether enough decisions have come to move the threshold."""
        is_due = newest - self.refreshed >= min(REFRESH_EVERY, self.refreshed // 4 + 1)
        return is_due or (self.threshold is None and newest > self.refreshed)

    def draw(self, connection: Connection, wanted: int | None, rate: float, *, is_champion: bool) -> None:
        """Bet on the stored decisions in the order of their private numbers, and open up to `wanted` checks for that.

        Any version meets them in the same order, so it needs a new label only where it alone accepts the answer.
        `wanted` is None where nobody asks for checks, and it then stops at the first that it lacks.
        """
        best, opened = self.settle(connection), 0
        window = self._window(connection)
        if (is_champion and self.clears) or len(window) < LEAST_WINDOW:
            return
        sample = Scores(row.score for row in window)
        if self.counted == self.placed and wanted is not None:
            wanted = max(wanted, 1)  # or a long queue of others' checks would starve it
        for row, is_arrival in self._unseen(connection):
            eager = best.wealth < best.cap and (is_champion or (self.placed < EAGER_BETS and best.wealth > SUNK))
            if not eager and (is_champion or (row.draw > rate and not is_arrival)):
                break
            if (eager or row.draw <= rate) and row.score >= (sample.threshold(best.allowed_error) or math.inf):
                same = (checks.c.decision == row.decision) & (checks.c.question == self.question)
                if check := connection.execute(select(checks).where(same)).first():
                    wrong = None if check.open else check.label != row.answer
                    self.place_bet(connection, check.number, row.answer, wrong)
                    best = best.bet(bool(wrong))
                elif wanted is not None and (opened < wanted or (self.clears and row.draw <= rate)):
                    self.place_bet(connection, open_check(connection, row.decision, self.question), row.answer)
                    best, opened = best.bet(False), opened + 1
                else:
                    break
            if is_arrival:
                self.passed_to = row.decision
            else:
                self.passed_to, self.passed_draw = self.scored, row.draw

    def forget_pool(self, newest: int) -> None:
        """After a withdrawal. The traffic from before it must not grant the rule again."""
        self.floor, self.passed_draw, self.passed_to = newest, -1.0, newest

    def _unseen(self, connection: Connection) -> Iterator[tuple[Any, bool]]:
        """First the decisions that have arrived behind its place in the order, and then those ahead."""
        kept_back = (scores.c.decision >= self.kept_from) & (scores.c.draw <= self.kept_draw)
        pool = select(scores.c.decision, scores.c.draw, scores.c.answer, scores.c.score).where(
            self._own_scores(),
            scores.c.decision.between(max(self.floor, self.scored - POOL) + 1, self.scored),
            (scores.c.decision > self.taught_to) | kept_back,
            ~scores.c.learnt,
        )
        behind, ahead = scores.c.draw <= self.passed_draw, scores.c.draw > self.passed_draw
        arrivals = pool.where(behind, scores.c.decision > self.passed_to).order_by(scores.c.decision)
        yield from ((row, True) for row in connection.execute(arrivals).all())
        while rows := connection.execute(pool.where(ahead).order_by(scores.c.draw).limit(WINDOW // 4)).all():
            yield from ((row, False) for row in rows)
            ahead = scores.c.draw > rows[-1].draw

    def _set_rule(self, connection: Connection, account: Account) -> None:
        window = self._window(connection)
        enough = len(window) >= LEAST_WINDOW
        self.threshold = Scores(row.score for row in window).threshold(account.allowed_error) if enough else None
        self.refreshed = window[0].decision if window else 0
        # So that turning the checks on clears no less than before, until one finds an error.
        holds = self.began_granted and not self.was_withdrawn
        self.uses_fixed = holds and (account.wealth >= account.grant or not enough)
        if enough:
            self.coverage = sum(self.accepts(row.score, fixed=row.fixed) for row in window) / len(window)

    def _window(self, connection: Connection) -> list[Row[Any]]:
        newest = select(scores.c.decision, scores.c.score, scores.c.fixed).where(self._own_scores())
        return list(connection.execute(newest.order_by(scores.c.decision.desc()).limit(WINDOW)))

    def _own_scores(self) -> ColumnElement[bool]:
        return (scores.c.model == self.model) & (scores.c.question == self.question)

    def _account(self) -> Account:
        return Account(self.target, self.confidence, self.wealth, self.bold, self.granted)

    def _take(self, account: Account) -> None:
        self.wealth, self.bold, self.granted = account.wealth, account.bold, account.granted


def open_check(connection: Connection, decision: int, question: str, **cleared: Any) -> int:
    """`cleared` gives the ledger, the answer and the target of a decision that has cleared."""
    number = count_up(connection, "checks", 1)
    check = {"number": number, "decision": decision, "question": question, "time": time.time(), "open": True}
    connection.execute(insert(checks), check | cleared)
    return number
