"""What one version may clear of one question, and which decisions it bets on next. A subclass keeps the records."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.monitoring.live_limits import Bet, Book, Limit
from deciderflow.stats.betting import BOLD_SHARE, Account, Scores

POOL = 10_000  # the newest decisions, from which a version that is not yet granted draws
WINDOW, LEAST_WINDOW = 2000, 20  # the newest scores, which set the threshold
REFRESH_EVERY = 200  # decisions
# A challenger that has taken so many checks, or has sunk so far, gets no more than the usual share.
EAGER_BETS, SUNK = 400, 0.05
# A champion's coverage dips at each error, and a worse challenger would only have to wait for that. So it must also
# reach this share of the champion's best coverage, which fades by so much with each bet.
SHARE_OF_BEST, FADING = 0.9, 0.999
GUARD_SLACK = 0.03  # of the decisions


class Candidate(NamedTuple):
    """A stored decision, as the version answers it."""

    decision: int
    draw: float
    answer: str
    score: float
    held: bool = False  # as in a Bet


class Window:
    def __init__(self, scores: NDArray[np.float64], fixed: NDArray[np.bool_], answers: Sequence[str] = ()) -> None:
        """`fixed`: each answer clears the version's fixed rule. `answers` are needed where options have limits."""
        self.scores, self.fixed, self.sample = scores, fixed, Scores(scores)
        self.is_enough = len(scores) >= LEAST_WINDOW
        self.answers, self._samples = np.array(answers, object), dict[str | None, Scores]()

    def on(self, side: Limit, book: Book) -> NDArray[np.bool_]:
        if side.option is not None:
            return np.asarray(self.answers == side.option)
        return ~np.isin(self.answers, [own.option for own in book.sides if own.option is not None])

    def threshold(self, book: Book, side: Limit | None = None) -> float | None:
        if not self.is_enough:
            return None
        if side is None:
            return self.sample.threshold(book.main.allowed_error)
        if side.option not in self._samples:
            self._samples[side.option] = Scores(self.scores[self.on(side, book)])
        return self._samples[side.option].threshold(book.allowed_error(side))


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
    limits: tuple[Limit, ...] = ()

    @abstractmethod
    def window(self) -> Window: ...

    @abstractmethod
    def outcomes(self) -> Iterable[Bet]:
        """The bets after those counted, in order. With no `limits`, it may leave the open ones out."""

    @abstractmethod
    def arrivals(self) -> Iterable[Candidate]:
        """Those of the pool that have come since `passed_to`, with a draw of at most `passed_draw`, by time."""

    @abstractmethod
    def ahead(self) -> Iterable[Candidate]:
        """Those of the pool with a larger draw, by their draws."""

    @abstractmethod
    def bet_on_check(self, candidate: Candidate) -> Bet | None:
        """None where it has no check, and then no bet is placed."""

    @abstractmethod
    def bet_on_new_check(self, candidate: Candidate) -> Bet: ...

    @property
    def may_start_granted(self) -> bool:
        return not (self.began_granted or self.clears or self.was_withdrawn)

    @property
    def pool_start(self) -> int:
        """The pool is the decisions after this one, up to `scored`, that the version has not learnt from."""
        return max(self.floor, self.scored - POOL)

    @property
    def book(self) -> Book:
        return Book(Account(self.target, self.confidence, self.wealth, self.bold, self.granted), self.limits)

    def accepts(self, answer: str, score: float, *, fixed: bool) -> bool:
        """Whether the answer clears, given that the question does."""
        side = self.book.side_of(answer) if self.limits else None
        return (side is None or self.book.is_open(side)) and self.takes(answer, score, fixed=fixed)

    def takes(self, answer: str, score: float, *, fixed: bool) -> bool:
        """Whether it would clear if its limits were granted."""
        return bool(self._taken(self.book.side_of(answer) if self.limits else None, score, fixed))

    def accepted(self, window: Window) -> NDArray[np.bool_]:
        book, found = self.book, np.zeros(len(window.scores), bool)
        for side in filter(book.is_open, book.sides):
            found |= window.on(side, book) & self._taken(side, window.scores, window.fixed)
        return found if self.limits else np.asarray(self._taken(None, window.scores, window.fixed))

    def start_over(self) -> None:
        """So that the next `settle` counts every bet again."""
        main, began = Account(self.target, self.confidence), self.began_granted
        limits = tuple(limit.anew(granted=began and limit.proven) for limit in self.limits)
        self._take(Book(main.just_granted() if began else main, limits))
        self.counted = 0

    def settle(self) -> Book:
        """Count the bets in their order, up to the first open one, and set the rule. Returns the book at its best.

        Later labels can only end or narrow the rule. It ends if it would be lost even with every open check right.
        """
        best, reached, is_lost, before = self.book, self.counted, False, self.counted
        for bet in self.outcomes():
            best, reached = best.after_right(bet.place - reached - 1).bet(bet), bet.place
            if bet.place == self.counted + 1 and bet.wrong is not None:
                self._take(best)
                self.counted = bet.place
            else:
                is_lost |= not best.main.granted
        self.clears = self.book.clears and not is_lost
        self._set_rule(best.at_most(self.book))
        measured = self.coverage * self.window().is_enough  # until then it is the test set's
        self.best_coverage = self.clears * max(measured, self.best_coverage * FADING ** (self.counted - before))
        return best.after_right(self.placed - reached)

    def walk(self, rate: float, *, is_champion: bool, may_open: bool) -> Iterator[Candidate]:
        """Bet on the stored decisions in the order of their private numbers. `draw_checks` drives it.

        Any version meets them in the same order, so it needs a new label only where it alone accepts the answer. It
        yields each of those, and opens its check when it is resumed. Unless `may_open`, it ends at the first.
        It never seeks out one option's answers, since people would then know what the model had said.
        """
        best, window = self.settle(), self.window()
        if (is_champion and self.clears) or not window.is_enough:
            return

        def is_eager() -> bool:
            can_gain = best.main.wealth < best.main.cap or not best.clears
            return can_gain and (is_champion or (self.placed < EAGER_BETS and best.main.wealth > SUNK))

        starves = self.counted == self.placed  # a long queue of others' checks must not keep it from having one
        for found in self._unseen(lambda: 1.0 if is_eager() else 0.0 if is_champion else rate):
            held = found.score < (window.threshold(best, best.side_of(found.answer)) or math.inf)
            if (not held or best.checks_all) and (found.draw < rate or is_eager()):
                if (bet := self.bet_on_check(candidate := found._replace(held=held))) is None:
                    if not may_open:
                        return
                    if not (starves or (self.clears and candidate.draw < rate)):
                        yield candidate
                    # Another may have opened it meanwhile.
                    bet, starves = self.bet_on_check(candidate) or self.bet_on_new_check(candidate), False
                best = best.bet(bet)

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

    @property
    def _holds_fixed(self) -> bool:
        return self.began_granted and not self.was_withdrawn

    def _taken(self, side: Limit | None, scores: Any, fixed: Any) -> Any:
        """For one answer, or for arrays of them."""
        sure = scores >= ((side.threshold if side else self.threshold) or math.inf)
        taken = sure | fixed if self.uses_fixed else sure
        # What a fixed certificate proved of an option holds for no laxer rule.
        if side and self._holds_fixed and any(own.proven and own.option for own in self.book.over(side)):
            return taken & fixed
        return taken

    def _set_rule(self, book: Book) -> None:
        window = self.window()
        self.threshold = window.threshold(book)
        self.limits = tuple(
            own if own.on_misses else own._replace(threshold=window.threshold(book, side))
            for own, side in zip(self.limits, book.limits, strict=True)
        )
        # So that turning the checks on clears no less than before, until one finds an error.
        began = (book.main, *(limit.account for limit in book.limits if limit.proven))
        is_sound = all(account.wealth >= account.grant for account in began)
        self.uses_fixed = self._holds_fixed and (is_sound or not window.is_enough)
        if window.is_enough:
            self.coverage = int(np.count_nonzero(self.accepted(window))) / len(window.scores)

    def _take(self, book: Book) -> None:
        (_, _, self.wealth, self.bold, self.granted), self.limits = book


def draw_checks(walks: Iterable[Iterator[Candidate]], waiting: Callable[[], Iterable[int]], limit: int) -> None:
    """Let the walks open checks until `limit` decisions are `waiting`. They keep abreast, and so share decisions."""
    decisions: set[int] = set()
    for candidate in heapq.merge(*walks, key=lambda candidate: candidate.draw):
        decisions = decisions or set(waiting())
        if candidate.decision not in decisions and len(decisions) >= limit:
            return
        decisions.add(candidate.decision)


def coverage_to_reach(champion: LiveRule) -> float:
    return max(champion.coverage, SHARE_OF_BEST * champion.best_coverage) * champion.clears


def outranks(challenger: Mapping[str, LiveRule], champion: Mapping[str, LiveRule]) -> bool:
    """By question: the challenger is granted wherever the champion is, and clears as much in all."""
    shared = {name: own for name, own in champion.items() if name in challenger}
    held = {name: coverage_to_reach(own) for name, own in shared.items() if own.clears}
    earned = {name: _credited(own) for name, own in challenger.items() if own.clears}
    if not all(_has_outlived(challenger[name], shared[name]) for name in earned.keys() & shared.keys()):
        return False
    return bool(earned) and held.keys() <= earned.keys() and sum(earned.values()) >= sum(held.values())


def _credited(challenger: LiveRule) -> float:
    """No label can widen a rule that takes all that its guard passes, and two guards never hold back just the same."""
    scores = challenger.window().scores
    takes_all = len(scores) > 0 and challenger.coverage >= np.count_nonzero(scores) / len(scores)
    return challenger.coverage + GUARD_SLACK * takes_all


def _has_outlived(challenger: LiveRule, champion: LiveRule) -> bool:
    """After a withdrawal, a grant from before it is not enough: the challenger must have met the same traffic well."""
    if champion.clears or not champion.was_withdrawn:
        return True
    grant = Account(challenger.target, challenger.confidence).grant
    return challenger.scored >= champion.floor and challenger.wealth >= grant
