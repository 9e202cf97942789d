from dataclasses import dataclass, field

import numpy as np
import pytest

from deciderflow.monitoring.live_limits import Bet, Book, Limit
from deciderflow.monitoring.live_rule import Candidate, LiveRule, Window, draw_checks, outranks
from deciderflow.stats.betting import Account

DRAWS = np.random.default_rng(0).random(1000)
SCORES = np.linspace(1, 0.7, 1000)


@dataclass(kw_only=True)
class Listed(LiveRule):
    """`labels` has each check's decision, and whether the answer is wrong, or None while it is open."""

    scores: np.ndarray
    labels: dict = field(default_factory=dict)
    bets: list = field(default_factory=list)

    def window(self):
        return Window(self.scores, np.zeros(len(self.scores), bool))

    def outcomes(self):
        found = enumerate(map(self.labels.get, self.bets), 1)
        return [Bet(place, wrong) for place, wrong in found if place > self.counted and wrong is not None]

    def arrivals(self):
        return []

    def ahead(self):
        return [Candidate(n, DRAWS[n], "", self.scores[n]) for n in np.argsort(DRAWS) if DRAWS[n] > self.passed_draw]

    def bet_on_check(self, candidate):
        if candidate.decision not in self.labels:
            return None
        self.bets.append(candidate.decision)
        self.placed += 1
        return Bet(self.placed, self.labels[candidate.decision])

    def bet_on_new_check(self, candidate):
        assert candidate.decision not in self.labels
        self.labels[candidate.decision] = None
        return self.bet_on_check(candidate)


def rule(scores=SCORES, **fields):
    untaught = {"floor": 0, "taught_to": 0, "kept_from": 0, "kept_draw": 0}
    return Listed(target=0.05, confidence=0.95, scores=scores, scored=len(scores), **untaught | fields)


def after(own, *outcomes):
    for wrong in outcomes:
        own.labels[own.placed] = wrong
        own.bet_on_check(Candidate(own.placed, 0, "", 1))
        own.settle()
    return own


def draw(rules, limit):
    walks = [own.walk(0.05, is_champion=True, may_open=True) for own in rules]
    draw_checks(walks, lambda: [decision for own in rules for decision in own.labels], limit)


def test_questions_share_a_sheet_and_open_no_check_beyond_it():
    rules = [rule(), rule(SCORES[::-1]), rule()]
    draw(rules, 40)
    assert len({decision for own in rules for decision in own.labels}) == 40
    assert rules[0].bets == rules[2].bets and min(own.placed for own in rules) > 12


def test_two_versions_share_each_check():
    first = rule()
    draw([first, second := rule(labels=first.labels)], 10)
    assert first.bets == second.bets == list(first.labels) and first.placed == 10


@pytest.mark.parametrize(("doubt", "takes_over"), [(1.5, False), (0.9, True)])
def test_a_worse_challenger_gains_nothing_from_a_dip_of_the_champion(doubt, takes_over):
    champion, challenger = (
        after(rule(), *[False] * 150, True, True),
        after(rule(1 - doubt * (1 - SCORES)), *[False] * 150),
    )
    assert challenger.coverage > champion.coverage > 0
    assert outranks({"team": challenger}, {"team": champion}) == takes_over


def test_after_a_withdrawal_a_challenger_needs_the_wealth_of_a_grant():
    withdrawn = {"team": rule(was_withdrawn=True, floor=1000)}
    challenger = after(rule(), *[False] * 150, True)
    assert outranks({"team": challenger}, withdrawn)
    assert after(challenger, True).clears and not outranks({"team": challenger}, withdrawn)


def test_the_coverage_of_a_test_set_is_no_best_for_a_challenger_to_reach():
    champion = rule(SCORES[:0], began_granted=True, coverage=0.96)
    champion.start_over()
    champion.settle()
    champion.scores = SCORES
    champion.settle()
    assert outranks({"team": after(rule(), *[False] * 150)}, {"team": champion})


def test_a_rule_that_an_options_limit_governs_is_never_laxer_than_those_that_won_its_grant():
    account = Account(0.05, 0.95)
    book, allowed = Book(account, (Limit(None, False, account), Limit("fraud", True, account))), []
    caught, missed, skipped = Bet(0, False, "fraud"), Bet(0, True, "other", "fraud"), Bet(0, True, "other")
    for bet in [caught] * 5 + [missed] + [caught] * 200:
        allowed.append((book := book.bet(bet)).allowed_error(book.sides[0]))
    assert book.clears and allowed == sorted(allowed, reverse=True) and allowed[-1] < allowed[0]
    assert book.bet(skipped) == book.bet(missed) and book.bet(skipped._replace(held=True)) == book
