"""A question's betting accounts: the main one, and where options have limits, one for each rule and each limit."""

from typing import NamedTuple

from deciderflow.core.formats.thresholds import QuestionThresholds
from deciderflow.stats.betting import Account

FIRST_SHARE = 0.2  # of an option's limit: the predicted error of the first and laxest rule that is tried for it


class Bet(NamedTuple):
    place: int
    wrong: bool | None  # None while its check is open
    answer: str = ""
    label: str | None = None  # of a wrong answer; None where the check was skipped
    held: bool = False  # the rule did not take the answer, which is checked only to find an option's true messages


class Limit(NamedTuple):
    """On the error of some answers, which are then a *side*, or on the misses of an option."""

    option: str | None  # None: the answers that have no side of their own
    on_misses: bool
    account: Account
    proven: bool = False  # by the fixed certificate, so it started granted
    threshold: float | None = None  # a side's, of the moment
    low: float = 1.0  # the least wealth that it has had

    def anew(self, *, granted: bool = False) -> "Limit":
        account = Account(self.account.target, self.account.confidence)
        return self._replace(account=account.just_granted() if granted else account, low=1.0)

    def outcome(self, bet: Bet, side: "Limit | None") -> bool | None:
        """Whether it loses, or None where the bet is not about it. A skipped check may hide a miss, so it is one."""
        if not self.on_misses:
            return bool(bet.wrong) if side is self and not bet.held else None
        label, is_other = bet.label if bet.wrong else bet.answer, not bet.held and bet.answer != self.option
        return is_other if label == self.option or (label is None and is_other) else None


def limits_of(question: QuestionThresholds | None) -> tuple[Limit, ...]:
    """Where options have limits: an account for each of the fixed rules, and for each limit on what is missed."""
    if not (question and question.limits and question.asked):
        return ()
    errors = [(rule.option, False, rule.max_error, rule.threshold is not None) for rule in question.rules]
    missed = {name: own.max_missed for name, own in question.limits.items() if own.max_missed}
    misses = [(name, True, limit, question.misses_are_proven(name)) for name, limit in missed.items()]
    return tuple(
        Limit(name and question.asked.label_of(name), on_misses, Account(target, question.confidence), proven)
        for name, on_misses, target, proven in (*errors, *misses)
    )


class Book(NamedTuple):
    main: Account
    limits: tuple[Limit, ...] = ()

    @property
    def sides(self) -> list[Limit]:
        return [limit for limit in self.limits if not limit.on_misses]

    @property
    def checks_all(self) -> bool:
        """An option's true messages are also among the answers that the rule does not take."""
        return any(limit.on_misses for limit in self.limits)

    @property
    def clears(self) -> bool:
        return self.main.granted and (not self.limits or any(map(self.is_open, self.sides)))

    def side_of(self, answer: str) -> Limit | None:
        sides = {side.option: side for side in self.sides}
        return sides.get(answer) or sides.get(None)

    def over(self, side: Limit) -> list[Limit]:
        """The limits that its answers can break."""
        return [side, *(limit for limit in self.limits if limit.on_misses and limit.option != side.option)]

    def is_open(self, side: Limit) -> bool:
        return all(limit.account.granted for limit in self.over(side))

    def allowed_error(self, side: Limit) -> float:
        """An option's labels would be late to correct a wider rule, so its rule never widens.

        It is then at least as strict as every rule that won its grant, and that grant is a proof of the rule itself.
        """
        limits = self.over(side)
        now = min(self.main.allowed_error, *(limit.account.allowed_error for limit in limits))
        if not any(limit.option for limit in limits):
            return now
        tried = FIRST_SHARE * min(limit.account.target * limit.low for limit in limits)
        return min(tried, now) if self.is_open(side) else tried

    def bet(self, bet: Bet) -> "Book":
        """An open check counts as right. One account that loses its grant takes all the others with it."""
        main = self.main if bet.held else self.main.bet(bool(bet.wrong))
        if not self.limits:
            return Book(main)
        side, limits, is_lost = self.side_of(bet.answer), [], self.main.granted and not main.granted
        for limit in self.limits:
            account = limit.account if (wrong := limit.outcome(bet, side)) is None else limit.account.bet(wrong)
            is_lost |= limit.account.granted and not account.granted
            limits.append(
                limit if wrong is None else limit._replace(account=account, low=min(limit.low, account.wealth))
            )
        if is_lost:
            return Book(Account(main.target, main.confidence), tuple(limit.anew() for limit in limits))
        return Book(main, tuple(limits))

    def after_right(self, count: int) -> "Book":
        return Book(self.main.after_right(count), self.limits) if count else self

    def at_most(self, other: "Book") -> "Book":
        """With no more wealth in any account than the `other` has."""

        def poorer(own: Account, theirs: Account) -> Account:
            return own._replace(wealth=min(own.wealth, theirs.wealth))

        pairs = zip(self.limits, other.limits, strict=True)
        limits = tuple(own._replace(account=poorer(own.account, theirs.account)) for own, theirs in pairs)
        return Book(poorer(self.main, other.main), limits)
