"""What a test set certifies of one question: a rule for each side, within its options' limits."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from deciderflow.core.formats.thresholds import (
    CANDIDATES,
    OWN,
    SERVED_DECIMALS,
    Limits,
    QuestionThresholds,
    Rule,
    Side,
    least_rows,
    option_of,
    rounded_up,
)
from deciderflow.core.questions import Question
from deciderflow.evaluation.options import tallies_of
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.stats.bootstrap import Flags, Values
from deciderflow.stats.risk_control import Answers, Certificate, Misses, certify


@dataclass(frozen=True)
class Labelled:
    """The decisions of one question."""

    validation: Outcomes
    test: Outcomes
    unguarded: Outcomes | None  # the test set, where the rules must also hold for a client with no guard
    trained: Counter[str]  # the training labels

    def certificate(
        self, asked: Question | None, target: float, confidence: float, limits: dict[str, Limits]
    ) -> QuestionThresholds:
        """One rule for a choice or a score, and one each for a noul's yes and no and for an option with a target."""
        types = {asked.type} if asked else set(self.test.type)
        targets = {name: min(own.target_error, target) for name, own in limits.items() if own.target_error}
        sides: list[Side] = ["any", *(OWN + name for name in targets)] if types != {"noul"} else []
        sides += ["true", "false"] if "noul" in types else []
        if asked and len(targets) == len(asked.names) and "any" in sides:
            sides.remove("any")
        question = QuestionThresholds(
            asked=asked,
            target_error=target,
            confidence=confidence,
            test_rows=len(set(self.test.group)),
            labelled_rows=self.trained.total() + len(self.validation) + len(self.test),
            rules=[self._untested(side, targets.get(option_of(side) or "", target), list(targets)) for side in sides],
            limits=limits,
        )
        return question.model_copy(update={"rules": [self._tested(rule, question) for rule in question.rules]})

    def _constant(self, side: Side) -> str:
        return option_of(side) or max(self.trained, key=self.trained.__getitem__, default="")

    def _share(self, option: str) -> float:
        return (self.trained[option] + 1) / (self.trained.total() + 2)

    def _untested(self, side: Side, target: float, apart: list[str]) -> Rule:
        return Rule(
            answer=side,
            field="noul" if side in ("true", "false") else "x_p_max",
            comparison="<=" if side == "false" else ">=",
            threshold=None,
            # To meet a target that one constant answer meets is no automation, so a rule must halve its errors.
            max_error=min(target, (1 - self._share(self._constant(side))) / 2),
            coverage=0,
            cleared=0,
            errors=0,
            missed=None,
            least_rows=0,
            rows_needed=None,
            apart=apart if side == "any" else [],
        )

    def _tested(self, rule: Rule, question: QuestionThresholds) -> Rule:
        test, risk, is_noul, limited = self.test, question.risk, rule.field == "noul", question.max_missed(rule)
        found, independent = Certificate(), test.one_for_each_group()
        if len(test):
            also = None if self.unguarded is None else _answers(rule, self.unguarded)
            misses = [_misses(self.unguarded or test, name, limit) for name, limit in limited.items()]
            candidates, validation = CANDIDATES[0.5 * is_noul < CANDIDATES], _answers(rule, self.validation)
            found = certify(candidates, validation, _answers(rule, test), rule.max_error, risk, also, misses)
        cleared = _clear(rule, test, found.threshold)

        # A test set that happens to hold few of the other labels would still let the constant answer pass.
        others = ((test.type == "noul") == is_noul) & (test.label != self._constant(rule.answer))
        missed = float((cleared & ~test.correct)[others].mean()) if others.any() else 1
        if withheld := bool(found.threshold and missed > 0.5):
            found = Certificate()
        least = [least_rows(rule.max_error, risk) / (self._share(rule.option) if rule.option else 1)]
        least += [least_rows(limit, risk) / self._share(name) for name, limit in limited.items()]
        clears = _clear(rule, independent, found.threshold).tolist()
        return rule.at(
            found.threshold,
            coverage=float(cleared.mean()) if found.threshold else 0.0,
            cleared=found.cleared,
            errors=found.errors,
            missed=missed if found.threshold and is_noul else None,
            least_rows=math.ceil(max(least)),
            rows_needed=rounded_up(found.rows_needed) if found.rows_needed else None,
            withheld=withheld,
            tallies=tallies_of(rule, question, zip(independent.answer, independent.label, clears, strict=True)),
        )


def _served(outcomes: Outcomes) -> Values:
    return np.round(outcomes.confidence, SERVED_DECIMALS)


def _on_side(rule: Rule, outcomes: Outcomes) -> Flags:
    covered = np.array(list(map(rule.covers, outcomes.answer)), bool)
    return np.asarray(covered & ((outcomes.type == "noul") == (rule.field == "noul")))


def _clear(rule: Rule, outcomes: Outcomes, threshold: float | None) -> Flags:
    return _on_side(rule, outcomes) & (_served(outcomes) >= (threshold or np.inf))


def _answers(rule: Rule, outcomes: Outcomes) -> Answers:
    independent = outcomes.one_for_each_group()
    chosen = independent[_on_side(rule, independent)]
    return Answers(_served(chosen), chosen.correct, len(independent))


def _misses(outcomes: Outcomes, option: str, limit: float) -> Misses:
    """On every side, so that the limit holds whichever rule has the laxest threshold."""
    independent = outcomes.one_for_each_group()
    true = independent[independent.label == option]
    return Misses(_served(true) * ~true.correct, limit)
