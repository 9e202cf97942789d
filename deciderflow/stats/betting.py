"""The live certificate's arithmetic: a betting account that sets a threshold, and a bound on the error so far.

A bet multiplies the wealth by `1 + stake * (target - wrong)`. While the error is above the target the wealth is a
supermartingale, so by Ville's inequality its chance of ever reaching `1 / risk` is at most `risk`.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

STAKE = 0.5
BOLD_STAKE, BOLD_SHARE = 0.9, 0.7  # until a grant, this share of the wealth bets more
CAP = 2.5  # times the wealth that grants; a larger hoard would delay a withdrawal
LEAST_SHARE = 0.2  # of the decisions, so that there is always something to check


class Account(NamedTuple):
    target: float
    confidence: float
    wealth: float = 1.0
    bold: float = BOLD_SHARE
    granted: bool = False

    @property
    def grant(self) -> float:
        return 1 / (1 - self.confidence)

    @property
    def cap(self) -> float:
        return CAP * self.grant

    def just_granted(self) -> "Account":
        return self._replace(wealth=self.grant, granted=True)

    def bet(self, wrong: bool) -> "Account":
        target, confidence, wealth, bold, granted = self
        gain = target - wrong
        if granted:
            wealth = min(wealth * (1 + STAKE * gain), self.cap)
            return Account(target, confidence, wealth, BOLD_SHARE, wealth > 1)
        won = bold * (1 + BOLD_STAKE * gain)
        growth = won + (1 - bold) * (1 + STAKE * gain)
        return Account(target, confidence, wealth * growth, won / growth, wealth * growth >= self.grant)

    def after(self, outcomes: Iterable[bool]) -> "Account":
        account = self
        for wrong in outcomes:
            account = account.bet(wrong)
        return account

    def after_right(self, count: int) -> "Account":
        account = self
        while count and account.wealth < self.cap:
            account, count = account.bet(False), count - 1
        return account

    def bets_to_reach(self, wealth: float) -> int:
        """If all are right."""
        account, count = self, 0
        while account.wealth < wealth:
            account, count = account.bet(False), count + 1
        return count

    @property
    def bets_to_grant(self) -> int:
        return 0 if self.granted else self.bets_to_reach(self.grant)

    @property
    def allowed_error(self) -> float:
        """The mean error that the model may predict for the answers that it accepts."""
        return self.target * self.wealth / self.cap


def cost_of_an_error(target: float, *, granted: bool) -> int:
    """The right checks that make up for a wrong or a skipped one. Before a grant the stakes are higher."""
    account = Account(target, 0.95).just_granted() if granted else Account(target, 0.95)
    return account.bet(True).bets_to_reach(account.wealth)


class Scores:
    """A sample of a model's largest probabilities, with 0 where the guard held the answer back."""

    def __init__(self, scores: ArrayLike) -> None:
        found = np.sort(np.asarray(scores, np.float64))[::-1]
        self._fewest, self._passed = math.ceil(LEAST_SHARE * len(found)), found[found > 0]
        self._errors = np.cumsum(1 - self._passed) / np.arange(1, len(self._passed) + 1)

    def threshold(self, allowed_error: float) -> float | None:
        """The least score of the most confident answers whose mean predicted error is allowed."""
        count = max(int(self._errors.searchsorted(allowed_error, side="right")), self._fewest)
        return float(self._passed[min(count, len(self._passed)) - 1]) if len(self._passed) else None


def log_factor(target: float, wrong: bool) -> float:
    """What one check of a cleared decision adds to the logarithm of a ledger."""
    return math.log1p(STAKE * (target - wrong))


def error_bound(cleared: int, allowed: float, log_ledger: float, rate: float, confidence: float) -> float:
    """On the share of errors among `cleared` decisions, each checked with the chance `rate`. It holds at all times.

    `allowed` is the sum of their targets. Whatever a decision's outcome, its factor's mean over the draw is at most
    `exp(STAKE * rate * (target - wrong))`, so the ledger over the product of those is a supermartingale.
    """
    errors = allowed - (math.log1p(-confidence) + log_ledger) / (STAKE * rate)
    return min(max(errors / cleared, 0.0), 1.0)
