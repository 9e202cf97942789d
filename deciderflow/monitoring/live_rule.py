"""What one version may clear of one question, and which decisions it bets on next. A subclass keeps the records."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.stats.betting import BOLD_SHARE, Account, Scores

POOL = 10_000  # the newest decisions, from which a version that is not yet granted draws
WINDOW, LEAST_WINDOW = 2000, 20  # the newest scores, which set the threshold
REFRESH_EVERY = 200  # decisions
# A challenger that has taken so many checks, or has sunk so far, gets no more than the usual share.
EAGER_BETS, SUNK = 400, 0.05
# A champion's coverage dips at each error, and a worse challenger would only have to wait for that. So it must also
# reach this share of the champion's best coverage, which fades by so much with each bet.
SHARE_OF_BEST, FADING = 0.9, 0.999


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
    bold: float = BOLD_SHARE
    granted: bool = False
    counted: int = 0
    placed: int = 0
    began_granted: bool = False
    was_withdrawn: bool = False
    clears: bool = False
    uses_fixed: bool = False
    coverage: float = 0.0
    best_coverage: float = 0.0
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
        sure = scores >= (self.threshold or math.inf)
        return sure | fixed if self.uses_fixed else sure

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
        reached, is_lost, before = self.counted, False, self.counted
        for place, wrong in self.outcomes():
            best, reached = best.after_right(place - reached - 1).bet(wrong), place
            if place == self.counted + 1:
                self._take(best)
                self.counted = place
            else:
                is_lost |= not best.granted
        self.clears = self.granted and not is_lost
        self._set_rule(best._replace(wealth=min(best.wealth, self.wealth)))
        measured = self.coverage * self.window().is_enough  # until then it is the test set's
        self.best_coverage = self.clears * max(measured, self.best_coverage * FADING ** (self.counted - before))
        return best.after_right(self.placed - reached)

    def walk(self, rate: float, *, is_champion: bool, may_open: bool) -> Iterator[Candidate]:
        """Bet on the stored decisions in the order of their private numbers. `draw_checks` drives it.

        Any version meets them in the same order, so it needs a new label only where it alone accepts the answer. It
        yields each of those, and opens its check when it is resumed. Unless `may_open`, it ends at the first.
        """
        best, window = self.settle(), self.window()
        if (is_champion and self.clears) or not window.is_enough:
            return

        def is_eager() -> bool:
            return best.wealth < best.cap and (is_champion or (self.placed < EAGER_BETS and best.wealth > SUNK))

        least = window.sample.threshold(best.allowed_error) or math.inf
        starves = self.counted == self.placed  # a long queue of others' checks must not keep it from having one
        for candidate in self._unseen(lambda: 1.0 if is_eager() else 0.0 if is_champion else rate):
            if candidate.score >= least and (candidate.draw < rate or is_eager()):
                if (wrong := self.bet_on_check(candidate)) is None:
                    if not may_open:
                        return
                    if not (starves or (self.clears and candidate.draw < rate)):
                        yield candidate
                    if (wrong := self.bet_on_check(candidate)) is None:  # another may have opened it meanwhile
                        self.bet_on_new_check(candidate)
                    starves = False
                best = best.bet(bool(wrong))
                least = window.sample.threshold(best.allowed_error) or math.inf

    def forget_pool(self, newest: int) -> None:
        """After a withdrawal. The traffic from before it must not grant a rule."""
        self.floor, self.passed_draw, self.passed_to = newest, -1.0, newest

    def _unseen(self, reach: Callable[[], float]) -> Iterator[Candidate]:
        """Each is passed once the next is asked for. `reach` gives the draw at which the walk ends."""
        for candidate in self.arrivals() if reach() else ():
            yield candidate
            self.passed_to = candidate.decision
            if not reach():
                break
        if not reach():
            return
        self.passed_to = self.scored
        for candidate in self.ahead() if self.passed_draw < reach() else ():
            if candidate.draw >= reach():
                return
            yield candidate
            self.passed_draw = candidate.draw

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


def draw_checks(walks: Iterable[Iterator[Candidate]], waiting: Callable[[], Iterable[int]], limit: int) -> None:
    """Let the walks open checks until `limit` decisions are `waiting`. They keep abreast, and so share decisions."""
    decisions: set[int] = set()
    for candidate in heapq.merge(*walks, key=lambda candidate: candidate.draw):
        decisions = decisions or set(waiting())
        if candidate.decision not in decisions and len(decisions) >= limit:
            return
        decisions.add(candidate.decision)


def outranks(challenger: Mapping[str, LiveRule], champion: Mapping[str, LiveRule]) -> bool:
    """By question: the challenger is granted wherever the champion is, and clears as much in all."""
    shared = {name: own for name, own in champion.items() if name in challenger}
    held = {name: max(own.coverage, SHARE_OF_BEST * own.best_coverage) for name, own in shared.items() if own.clears}
    earned = {name: own.coverage for name, own in challenger.items() if own.clears}
    if not all(_has_outlived(challenger[name], shared[name]) for name in earned.keys() & shared.keys()):
        return False
    return bool(earned) and held.keys() <= earned.keys() and sum(earned.values()) >= sum(held.values())


def _has_outlived(challenger: LiveRule, champion: LiveRule) -> bool:
    """After a withdrawal, a grant from before it is not enough: the challenger must have met the same traffic well."""
    if champion.clears or not champion.was_withdrawn:
        return True
    grant = Account(challenger.target, challenger.confidence).grant
    return challenger.scored >= champion.floor and challenger.wealth >= grant
