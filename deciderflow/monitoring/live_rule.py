"""What one version may clear of one question, and which decisions it bets on next. A subclass keeps the records."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.stats.betting import Account, Scores

POOL = 10_000  # the newest decisions, from which a version that is not yet granted draws
WINDOW, LEAST_WINDOW = 2000, 20  # the newest scores, which set the threshold
REFRESH_EVERY = 200  # decisions
# A challenger that has taken so many checks, or has sunk so far, gets no more than the usual share.
EAGER_BETS, SUNK = 400, 0.05


class Candidate(NamedTuple):
    """A stored decision, as the version answers it."""

    decision: int
    draw: float
    answer: str
    score: float


class Window:
    def __init__(self, scores: NDArray[np.float64], fixed: NDArray[np.bool_]) -> None:
        """`fixed`: each answer clears the version's fixed rule."""
        self.scores, self.fixed, self.sample = scores, fixed, Scores(scores)
        self.is_enough = len(scores) >= LEAST_WINDOW


@dataclass(kw_only=True)
class LiveRule(ABC):
    """The table `accounts` explains the fields."""

    target: float
    confidence: float
    floor: int
    taught_to: int
    kept_from: int
    kept_draw: float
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
    threshold: float | None = None
    scored: int = 0
    passed_draw: float = -1.0
    passed_to: int = 0

    @abstractmethod
    def window(self) -> Window: ...

    @abstractmethod
    def outcomes(self) -> Iterable[tuple[int, bool]]:
        """The place of each labelled bet after those counted, in order, and whether it was wrong."""

    @abstractmethod
    def arrivals(self) -> Iterable[Candidate]:
        """Those of the pool that have come since `passed_to`, with a draw of at most `passed_draw`, by time."""

    @abstractmethod
    def ahead(self) -> Iterable[Candidate]:
        """Those of the pool with a larger draw, by their draws."""

    @abstractmethod
    def bet_on_check(self, candidate: Candidate) -> bool | None:
        """Whether its label says that the answer is wrong. None where it has no check, and then no bet is placed."""

    @abstractmethod
    def bet_on_new_check(self, candidate: Candidate) -> None: ...

    @property
    def may_start_granted(self) -> bool:
        return not (self.began_granted or self.clears or self.was_withdrawn)

    @property
    def pool_start(self) -> int:
        """The pool is the decisions after this one, up to `scored`, that the version has not learnt from."""
        return max(self.floor, self.scored - POOL)

    def accepts(self, score: float, *, fixed: bool) -> bool:
        return (fixed and self.uses_fixed) or (self.threshold is not None and score >= self.threshold)

    def accepted(self, scores: NDArray[np.float64], fixed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return (fixed & self.uses_fixed) | (scores >= (self.threshold or math.inf))

    def start_over(self) -> None:
        """So that the next `settle` counts every bet again."""
        account = Account(self.target, self.confidence)
        self._take(account.just_granted() if self.began_granted else account)
        self.counted = 0

    def settle(self) -> Account:
        """Count the bets in their order, up to the first open one, and set the rule. Returns the account at its best.

        Later labels can only end or narrow the rule. It ends if it would be lost even with every open check right.
        """
        best = Account(self.target, self.confidence, self.wealth, self.bold, self.granted)
        reached, is_lost = self.counted, False
        for place, wrong in self.outcomes():
            best, reached = best.after_right(place - reached - 1).bet(wrong), place
            if place == self.counted + 1:
                self._take(best)
                self.counted = place
            else:
                is_lost |= not best.granted
        self.clears = self.granted and not is_lost
        self._set_rule(replace(best, wealth=min(best.wealth, self.wealth)))
        return best.after_right(self.placed - reached)

    def walk(self, wanted: int | None, rate: float, *, is_champion: bool) -> None:
        """Bet on the stored decisions in the order of their private numbers, and open up to `wanted` checks for that.

        Any version meets them in the same order, so it needs a new label only where it alone accepts the answer.
        `wanted` is None where nobody asks for checks, and it then stops at the first that it lacks.
        """
        best, window, opened = self.settle(), self.window(), 0
        if (is_champion and self.clears) or not window.is_enough:
            return
        if self.counted == self.placed and wanted is not None:
            wanted = max(wanted, 1)  # or a long queue of others' checks would starve it
        least = window.sample.threshold(best.allowed_error) or math.inf

        def is_eager() -> bool:
            return best.wealth < best.cap and (is_champion or (self.placed < EAGER_BETS and best.wealth > SUNK))

        def passes(candidate: Candidate) -> bool:
            """Bets on it, if it is to. Whether the walk may go on."""
            nonlocal best, least, opened
            if not (eager := is_eager()) and is_champion:
                return False
            if candidate.score < least or not (eager or candidate.draw < rate):
                return True
            if (wrong := self.bet_on_check(candidate)) is None:
                if wanted is None or not (opened < wanted or (self.clears and candidate.draw < rate)):
                    return False
                self.bet_on_new_check(candidate)
                opened += 1
            best = best.bet(bool(wrong))
            least = window.sample.threshold(best.allowed_error) or math.inf
            return True

        for candidate in self.arrivals():
            if not passes(candidate):
                return
            self.passed_to = candidate.decision
        self.passed_to = self.scored
        if is_eager() or (not is_champion and self.passed_draw < rate):
            for candidate in self.ahead():
                if not ((candidate.draw < rate or is_eager()) and passes(candidate)):
                    return
                self.passed_draw = candidate.draw

    def forget_pool(self, newest: int) -> None:
        """After a withdrawal. The traffic from before it must not grant a rule."""
        self.floor, self.passed_draw, self.passed_to = newest, -1.0, newest

    def _set_rule(self, account: Account) -> None:
        window = self.window()
        self.threshold = window.sample.threshold(account.allowed_error) if window.is_enough else None
        # So that turning the checks on clears no less than before, until one finds an error.
        holds = self.began_granted and not self.was_withdrawn
        self.uses_fixed = holds and (account.wealth >= account.grant or not window.is_enough)
        if window.is_enough:
            self.coverage = int(np.count_nonzero(self.accepted(window.scores, window.fixed))) / len(window.scores)

    def _take(self, account: Account) -> None:
        self.wealth, self.bold, self.granted = account.wealth, account.bold, account.granted
