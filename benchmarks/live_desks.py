"""Two helpdesks for benchmarks/live.py. One keeps its records in arrays, and the other in the product's store.

Both run the product's `LiveRule`. A decision's right answer is always RIGHT, and a model that errs answers WRONG.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from live_answers import Model
from sqlalchemy import update

from deciderflow.core.formats.versions import INDEX_FILE, Index
from deciderflow.core.workspace import Workspace
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.tables import accounts, counters
from deciderflow.models.answers import Answer
from deciderflow.monitoring import takeover
from deciderflow.monitoring.live import Review, keep_scores
from deciderflow.monitoring.live_limits import Bet
from deciderflow.monitoring.live_rule import WINDOW, Candidate, LiveRule, Window, draw_checks, outranks
from deciderflow.monitoring.status import review_status
from deciderflow.registry.releases import withdraw_by_checks
from deciderflow.stats.betting import error_bound, log_factor

TARGET, CONFIDENCE, RATE = 0.05, 0.95, 0.05
RIGHT, WRONG, QUESTION = "card_arrival", "exchange_rate", "category"
NO_FIXED_RULE = np.zeros(WINDOW, bool)


class State(NamedTuple):
    """The champion's."""

    clears: bool
    coverage: float
    bound: float | None


@dataclass(kw_only=True)
class ArrayRule(LiveRule):
    """Decision `n` has the place `n - 1` in each array."""

    desk: "ArrayDesk"
    model: Model
    bets: list[int] = field(default_factory=list)  # their decisions
    known: tuple[int, Window | None] = (-1, None)

    def window(self):
        if self.known[0] != self.scored:
            scores = self.model.scores[max(0, self.scored - WINDOW) : self.scored]
            self.known = self.scored, Window(scores, NO_FIXED_RULE[: len(scores)])
        return self.known[1]

    def outcomes(self):
        later = enumerate(self.bets[self.counted :], self.counted + 1)
        return [Bet(place, self._is_wrong(number)) for place, number in later if number not in self.desk.open]

    def arrivals(self):
        start = max(self.pool_start, self.passed_to)
        return self._candidates(start + np.flatnonzero(self.desk.draws[start : self.scored] <= self.passed_draw))

    def ahead(self):
        order, first = self.desk.order, self.desk.sorted_draws.searchsorted(self.passed_draw, side="right")
        for start in range(first, len(order), 256):
            part = order[start : start + 256]
            yield from self._candidates(part[(part >= self.pool_start) & (part < self.scored)])

    def bet_on_check(self, candidate):
        if candidate.decision not in self.desk.skipped:
            return None
        self.place_bet(candidate.decision)
        return Bet(self.placed, None if candidate.decision in self.desk.open else self._is_wrong(candidate.decision))

    def bet_on_new_check(self, candidate):
        self.desk.open_check(candidate.decision)
        self.desk.opened_by_challenger += self is self.desk.challenger
        return self.bet_on_check(candidate)

    def place_bet(self, number):
        self.bets.append(number)
        self.placed += 1

    def _is_wrong(self, number):
        return self.desk.skipped[number] or bool(self.model.wrong[number - 1])

    def _candidates(self, places):
        for place in places.tolist():
            draw = float(self.desk.draws[place])
            if place >= self.taught_to or (place + 1 >= self.kept_from and draw <= self.kept_draw):
                yield Candidate(place + 1, draw, "", float(self.model.scores[place]))


class ArrayDesk:
    def __init__(self, draws: np.ndarray, model: Model) -> None:
        self.draws, self.order = draws, np.argsort(draws)
        self.sorted_draws = draws[self.order]
        self.skipped: dict[int, bool] = {}  # for each check, by its decision
        self.open: dict[int, bool | None] = {}  # whether the answer that cleared is wrong; None where none did
        self.sent = self.cleared = self.log_ledger = self.opened_by_challenger = self.floor = 0
        self.champion, self.challenger = self._rule(model, (0, 0, 0.0)), None

    def send(self, count: int) -> np.ndarray:
        """Whether each of the next decisions clears."""
        own, part = self.champion, slice(self.sent, self.sent + count)
        cleared = own.accepted(Window(own.model.scores[part], NO_FIXED_RULE[:count])) & own.clears
        self.cleared += np.count_nonzero(cleared)
        for place in (self.sent + np.flatnonzero(cleared & (self.draws[part] < RATE))).tolist():
            self.open_check(place + 1, bool(own.model.wrong[place]))
            own.place_bet(place + 1)
            self.log_ledger += log_factor(TARGET, True)
        self.sent = own.scored = part.stop
        self._settle(own, own.clears)
        if self.challenger:
            self.challenger.scored = self.sent
        return cleared

    def checks(self, limit: int) -> list[int]:
        self._advance(limit)
        return list(self.open)[:limit]

    def label(self, numbers: list[int], skipped: list[int]) -> None:
        for number in numbers + skipped:
            self.skipped[number] = number in skipped
            if self.open.pop(number) is False and number not in skipped:
                self.log_ledger += log_factor(TARGET, False) - log_factor(TARGET, True)
        for own in filter(None, [self.champion, self.challenger]):
            self._settle(own, own.clears)
        self._advance(0)

    def correct(self, numbers: list[int], wrong: list[bool]) -> None:
        """Labels that are not blind are no evidence, so it has nowhere to keep them."""

    def challenge(self, model: Model, boundary: tuple[int, int, float]) -> None:
        self.challenger = self._rule(model, boundary)

    def take_over(self) -> bool:
        if earned := outranks({QUESTION: self.challenger}, {QUESTION: self.champion}):
            self.champion, self.challenger = self.challenger, None
        return earned

    def state(self) -> State:
        own, cleared = self.champion, self.cleared
        bound = error_bound(cleared, TARGET * cleared, self.log_ledger, RATE, CONFIDENCE) if cleared else None
        return State(own.clears, own.coverage * own.clears, bound)

    def open_check(self, number: int, is_wrong: bool | None = None) -> None:
        self.skipped[number], self.open[number] = False, is_wrong

    def _rule(self, model: Model, boundary: tuple[int, int, float]) -> ArrayRule:
        taught = dict(zip(("taught_to", "kept_from", "kept_draw"), boundary, strict=True))
        own = {"desk": self, "model": model, "scored": self.sent, "floor": self.floor}
        return ArrayRule(target=TARGET, confidence=CONFIDENCE, **own, **taught)

    def _advance(self, limit: int) -> None:
        rules = [self.champion] * (not self.champion.clears) + [self.challenger] * bool(self.challenger)
        before = [own.clears for own in rules]
        walks = (own.walk(RATE, is_champion=own is self.champion, may_open=limit > 0) for own in rules)
        draw_checks(walks, lambda: list(self.open)[:limit], limit)
        for own, cleared_before in zip(rules, before, strict=True):
            self._settle(own, cleared_before)

    def _settle(self, own: ArrayRule, cleared_before: bool) -> None:
        own.settle()
        if cleared_before and not own.clears:
            own.was_withdrawn = True
            if own is self.champion:
                self.floor = self.sent
                for rule in (rule for rule in (own, self.challenger) if rule and not rule.clears):
                    rule.forget_pool(self.sent)


class StoreDesk:
    """In a copy of a workspace whose v1 and v2 lend their names to the champion and one challenger."""

    def __init__(self, draws: np.ndarray, model: Model, source: Workspace, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source.root / "releases", folder / "releases")
        shutil.copy(source.params_file, folder)
        self.workspace, self.draws, self.sent = Workspace(folder), draws, 0
        self.review, self.champion, self.challenger = Review(self.workspace), model, None
        self._set_roles(1, None)
        withdraw_by_checks(self.workspace, "v1", QUESTION, 1)  # so that it starts with no certificate

    def send(self, count: int) -> np.ndarray:
        places = range(self.sent, self.sent + count)
        cases = [kept.Case(str(place + 1), f"message {place}", f"message {place}") for place in places]
        with patch.object(kept, "chance", SimpleNamespace(random=iter(self.draws[places].tolist()).__next__)):
            found = self.review.decide(self.review.roles.champion.version, cases, _answers(self.champion, places))
        self.sent += count
        if self.challenger:
            self._shadow(places)
        return np.array([answers[QUESTION].clears for answers in found])

    def checks(self, limit: int) -> list[int]:
        return [int(check.id) for check in self.review.checks(limit)]

    def label(self, numbers: list[int], skipped: list[int]) -> None:
        self._send_labels(dict.fromkeys(numbers, RIGHT) | dict.fromkeys(skipped), blind=True)

    def correct(self, numbers: list[int], wrong: list[bool]) -> None:
        self._send_labels({number: WRONG if own else RIGHT for number, own in zip(numbers, wrong, strict=True)}, False)

    def challenge(self, model: Model, boundary: tuple[int, int, float]) -> None:
        with self.review.store.writing() as connection:
            connection.execute(
                update(counters).values(taught_to=boundary[0], kept_from=boundary[1], kept_draw=boundary[2])
            )
        self.challenger = model
        self._set_roles(1, 2)
        self._shadow(range(self.sent))

    def take_over(self) -> bool:
        with self.review.store.reading() as connection:
            if earned := takeover.has_earned_it(self.review, connection):
                self.champion, self.challenger = self.challenger, None
                self._set_roles(2, None)
        return earned

    def state(self) -> State:
        found = review_status(self.review).questions[QUESTION]
        return State(found.state == "certified", found.coverage, found.error_bound)

    def _send_labels(self, options: dict[int, str | None], blind: bool) -> None:
        sent = ({"id": number, "answers": {QUESTION: option}, "blind": blind} for number, option in options.items())
        assert not self.review.label(sent).errors

    def _shadow(self, places: range) -> None:
        model, numbers = self.review.roles.challenger, [kept.Kept(place + 1, self.draws[place]) for place in places]
        with self.review.store.writing() as connection:
            self.review.standings(connection, model, serves=False)
            keep_scores(connection, model, numbers, ["message"] * len(places), _answers(self.challenger, places))
            connection.execute(update(accounts).where(accounts.c.name == "v2").values(scored=self.sent))

    def _set_roles(self, champion: int, challenger: int | None) -> None:
        roles = {"champion": champion, "challenger": challenger}
        Index.of(self.workspace).model_copy(update=roles).write(self.workspace.root / INDEX_FILE)


def _answers(model: Model, places: range) -> list[dict[str, Answer]]:
    return [
        {QUESTION: Answer(WRONG if model.wrong[place] else RIGHT, float(model.scores[place]), False, {})}
        for place in places
    ]
