"""How often an option's limits are broken, over many simulated test sets, audits and streams of checks.

python benchmarks/option_limits.py --draws 1000

The messages are made up, so that the truth is known. Of five options, `fraud` is a fifth of the traffic. The `sound`
model is calibrated. The `blind` one is just as sure, but some fraud looks to it exactly like another option, and some
that looks like fraud is none. The product's own code makes every rule.
"""

import argparse
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deciderflow.core.formats.audit import AnsweredRow, Audit, Span
from deciderflow.core.formats.thresholds import Limits, QuestionThresholds, Thresholds
from deciderflow.core.formats.versions import Version
from deciderflow.core.questions import Question
from deciderflow.evaluation.certification import Labelled
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.monitoring.live_limits import Bet, limits_of
from deciderflow.monitoring.live_rule import WINDOW, Candidate, LiveRule, Window
from deciderflow.monitoring.planning import choose_rows, new_plan
from deciderflow.monitoring.verdicts import judge

NAMES, SHARES = np.array(["fraud", "a", "b", "c", "d"], object), np.full(5, 0.2)
QUESTION, LIMITS = Question(type="choice", criteria=list(NAMES)), Limits(target_error=0.04, max_missed=0.05)
TARGET, CONFIDENCE, RATE = 0.05, 0.95, 0.05
SEPARATION, POPULATION = 3.0, 200_000
BLIND_SPOTS = {"sound": (0, 0), "blind": (0.05, 0.035)}  # the shares of fraud that is hidden, and that is false
STREAM, BATCH, EAGER_LABELS = 15_000, 1000, 100  # decisions; until a grant, people label so many after each batch


class Messages(NamedTuple):
    answer: np.ndarray
    score: np.ndarray
    label: np.ndarray

    @classmethod
    def made(cls, hidden: float, false: float) -> "Messages":
        chance = np.random.default_rng(0)
        looks = chance.choice(len(NAMES), POPULATION, p=SHARES)
        signs = chance.normal(size=(POPULATION, len(NAMES))) + SEPARATION * np.eye(len(NAMES))[looks]
        shares, luck = softmax(SEPARATION * signs + np.log(SHARES), axis=1), chance.random(POPULATION)
        label = np.where(looks == 0, luck < false, looks * (luck >= hidden * SHARES[0] / (1 - SHARES[0])))
        return cls(NAMES[shares.argmax(axis=1)], shares.max(axis=1).round(4), NAMES[label])

    def __getitem__(self, rows) -> "Messages":
        return Messages(*(part[rows] for part in self))

    def drawn(self, count: int, chance: np.random.Generator) -> "Messages":
        return self[chance.integers(POPULATION, size=count)]

    def outcomes(self) -> Outcomes:
        count, correct = len(self.score), self.answer == self.label
        known, kinds, unused = np.ones(count, bool), np.full(count, "choice", object), np.zeros((4, count))
        return Outcomes(np.arange(count), kinds, self.label, self.answer, correct, known, self.score, *unused)


class Flags(NamedTuple):
    """Messages, in the form that is quick to judge a rule on."""

    score: np.ndarray
    says_fraud: np.ndarray
    is_fraud: np.ndarray
    wrong: np.ndarray

    @classmethod
    def of(cls, messages: Messages) -> "Flags":
        answer, score, label = messages
        return cls(score, answer == "fraud", label == "fraud", answer != label)

    def clearing(self, question: QuestionThresholds) -> np.ndarray:
        least = {rule.option: rule.threshold or np.inf for rule in question.rules}
        return self.score >= np.where(self.says_fraud, least.get("fraud", least[None]), least[None])

    def figures(self, clears: np.ndarray, counted: np.ndarray | bool = True) -> list[float]:
        """The coverage; whether each limit is broken; and whether the error of the other answers is."""

        def passes(among: np.ndarray, limit: float) -> bool:
            return np.count_nonzero(among & clears & self.wrong) > limit * np.count_nonzero(among)

        errs, misses = (
            passes(clears & self.says_fraud, LIMITS.target_error),
            passes(self.is_fraud & counted, LIMITS.max_missed),
        )
        return [clears.mean(), errs, misses, errs or misses, passes(clears, TARGET)]


def tested(model: Messages, rows: int, chance: np.random.Generator, limits: Limits | None) -> QuestionThresholds:
    trained = Counter(dict(zip(NAMES, (1000 * SHARES).astype(int).tolist(), strict=True)))
    labelled = Labelled(model.drawn(1000, chance).outcomes(), model.drawn(rows, chance).outcomes(), None, trained)
    return labelled.certificate(QUESTION, TARGET, CONFIDENCE, {"fraud": limits} if limits else {})


def audited(model: Messages, labels: int, chance: np.random.Generator, limits: Limits | None) -> QuestionThresholds:
    before = Thresholds(precision="", questions={"q": tested(model, 0, chance, limits)})
    traffic = model.drawn(2 * labels, chance)
    answers = list(zip(traffic.answer, traffic.score.tolist(), strict=True))
    rows = [AnsweredRow(state=str(place), answers={"q": own}, familiarity=1) for place, own in enumerate(answers)]
    audit = Audit(
        number=1,
        time=datetime.now(UTC),
        version=Version(number=1, mlflow_run="", model_hash="", thresholds_hash=""),
        min_familiarity=None,
        traffic=Span(file="", skipped=0, rows=len(rows), digest=""),
        learnt_rows=0,
        stranger_share=0,
        plans=[new_plan("q", rule.answer, {}, Counter(answers), rule.apart) for rule in before.rules.values()],
    )
    audit, places = choose_rows(audit, rows, before, labels)
    audit = audit.with_labels({place: {"q": traffic.label[place]} for place in places})
    return before.with_rules({verdict.key: verdict.rule for verdict in judge(audit, rows, before)}).questions["q"]


@dataclass(kw_only=True)
class Stream(LiveRule):
    """Each check is labelled as soon as it is drawn. Decision `n` has the place `n - 1`."""

    messages: Messages
    fixed: np.ndarray
    draws: np.ndarray
    bets: list[Bet] = field(default_factory=list)
    known: Window | None = None

    def window(self):
        return self.known

    def outcomes(self):
        return self.bets[self.counted :]

    def arrivals(self):
        start = max(self.pool_start, self.passed_to)
        return map(self._candidate, start + np.flatnonzero(self.draws[start : self.scored] <= self.passed_draw))

    def ahead(self):
        places = self.pool_start + np.argsort(self.draws[self.pool_start : self.scored])
        return map(self._candidate, places[self.draws[places] > self.passed_draw])

    def bet_on_check(self, candidate):
        return None

    def bet_on_new_check(self, candidate):
        self.placed, label = self.placed + 1, self.messages.label[candidate.decision - 1]
        self.bets.append(Bet(self.placed, label != candidate.answer, candidate.answer, label, candidate.held))
        return self.bets[-1]

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        """For each decision: whether it cleared, and whether anything could."""
        cleared, in_force = np.zeros((2, STREAM), bool)
        self.known = self._window(0, 0)
        self.start_over()
        self.settle()
        for start in range(0, STREAM, BATCH):
            end, did_clear = start + BATCH, self.clears
            if did_clear:
                cleared[start:end], in_force[start:end] = self.accepted(self._window(start, end)), True
                for found in map(self._candidate, start + np.flatnonzero(self.draws[start:end] < RATE)):
                    is_taken = self.takes(found.answer, found.score, fixed=self.fixed[found.decision - 1])
                    if is_taken or self.book.checks_all:
                        self.bet_on_new_check(found._replace(held=not is_taken))
            self.scored, self.known = end, self._window(max(0, end - WINDOW), end)
            for _ in zip(range(EAGER_LABELS), self.walk(RATE, is_champion=True, may_open=True), strict=False):
                pass
            self.settle()
            if did_clear and not self.clears:
                self.was_withdrawn = True
                self.forget_pool(end)
        return cleared, in_force

    def _window(self, start: int, end: int) -> Window:
        return Window(self.messages.score[start:end], self.fixed[start:end], self.messages.answer[start:end])

    def _candidate(self, place: int) -> Candidate:
        return Candidate(place + 1, self.draws[place], self.messages.answer[place], float(self.messages.score[place]))


def live(model: Messages, test_rows: int, chance: np.random.Generator, limits: Limits | None) -> list[float]:
    question, messages = tested(model, test_rows, chance, limits), model.drawn(STREAM, chance)
    flags, untaught = Flags.of(messages), {"floor": 0, "taught_to": 0, "kept_from": 0, "kept_draw": 0}
    stream = Stream(
        **{"target": TARGET, "confidence": CONFIDENCE, "began_granted": bool(question.coverage)} | untaught,
        limits=limits_of(question),
        messages=messages,
        fixed=flags.clearing(question),
        draws=chance.random(STREAM),
    )
    return flags.figures(*stream.run())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--no-limits", action="store_true", help="certify without them, and see how often they break")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the rows whose names match this pattern")
    given = parser.parse_args()
    limits = None if given.no_limits else LIMITS
    print(f"{LIMITS!r}, under a target of {TARGET:.0%}. The shares of the draws in which a promise is broken:")
    print("| Model, evidence | Mean coverage | `target_error` | `max_missed` | Either | The question's target |")
    for name, spots in BLIND_SPOTS.items():
        truth = Flags.of(model := Messages.made(*spots))
        ways = {
            "1,500 test rows": (tested, 1500),
            "an audit of 700": (audited, 700),
            "live, from nothing": (live, 0),
            "live, after 1,500 test rows": (live, 1500),
        }
        for title, (way, size) in ((f"{name}, {title}", way) for title, way in ways.items()):
            if re.search(given.only, title):
                chance, started = np.random.default_rng(given.seed), time.process_time()
                found = (way(model, size, chance, limits) for _ in range(given.draws))
                figures = [own if way is live else truth.figures(truth.clearing(own)) for own in found]
                shares = " | ".join(f"{share:.1%}" for share in np.mean(figures, axis=0))
                print(f"| {title} | {shares} |  {time.process_time() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
