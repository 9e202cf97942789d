"""What an audit does to each rule, and what to tell the user."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from deciderflow.core.artifacts.audit import AnsweredRow, Audit, Look, RulePlan
from deciderflow.core.artifacts.thresholds import AUDITED_PROMISE, CANDIDATES, Rule, Side, Thresholds, rounded_up
from deciderflow.core.data.questions import Question
from deciderflow.core.data.text import counted
from deciderflow.core.workspace import Workspace
from deciderflow.flows.traffic.certifying import Trial, clearing, rule_of, trial_of
from deciderflow.flows.traffic.planning import labels_needed
from deciderflow.flows.traffic.reading import answered_rows
from deciderflow.models.scorer import Scorer


class Verdict(NamedTuple):
    plan: RulePlan
    rule: Rule  # in force from now on
    change: Literal["certified", "withdrawn"] | None
    look: Look
    sentence: str


def judge(audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds) -> list[Verdict]:
    return [
        _verdict(audit, rows, plan, trial_of(audit, rows, plan, thresholds), rule_of(thresholds, plan))
        for plan in audit.plans
    ]


def with_rules(thresholds: Thresholds, rules: Mapping[tuple[str, Side], Rule]) -> Thresholds:
    questions = {
        name: each.model_copy(update={"rules": [rules.get((name, rule.answer), rule) for rule in each.rules]})
        for name, each in thresholds.questions.items()
    }
    return thresholds.model_copy(update={"questions": questions, "promise": AUDITED_PROMISE})


def audited_rule(
    audit: Audit, plan: RulePlan, trial: Trial, rule: Rule, threshold: float | None, coverage: float
) -> Rule:
    labels, errors, _ = trial.counts(threshold or np.inf)
    figures = {"cleared": labels, "errors": errors, "missed": None, "rows_needed": None, "withheld": False}
    return rule.at(
        threshold, audit=audit.number, coverage=coverage, discounts=plan.discounts if threshold else {}, **figures
    )


def _verdict(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, trial: Trial, before: Rule) -> Verdict:
    old, found = before.least_probability, trial.certified(plan.steps)
    # The rule in force may have other discounts, so the two are compared by the rows that they clear.
    was, now = clearing(rows, plan.question, before), trial.confidence >= (found or np.inf)
    in_force = replace(trial, confidence=was.astype(float))
    broken = in_force.is_broken(1)
    if broken and now[was].all():
        found = None
    # An earlier audit's rule stands until it is disproved or bettered. This audit's own follows its corrected labels.
    replaces = found is not None and (old is None or before.audit is None or now.sum() > was.sum())
    if before.audit is not None and before.audit > audit.number:
        broken = replaces = False
    rule = before
    if broken or replaces or (before.audit == audit.number and found != old):
        rule = audited_rule(audit, plan, trial, before, found, _coverage(audit, plan, found))
    labels, errors, _ = in_force.counts(1) if old else trial.counts(found or plan.steps[1].threshold)
    # All the traffic was counted under this audit's discounts alone.
    uncounted = rule is before and before.discounts != plan.discounts
    coverage = float(was.mean()) if uncounted else _coverage(audit, plan, rule.least_probability)
    look = Look(
        question=plan.question,
        side=plan.side,
        threshold=rule.least_probability,
        coverage=coverage,
        labels=labels,
        errors=errors,
    )
    seen = f"{errors:,} of {counted(labels, 'labelled answer')}"
    if broken or (rule != before and found is None):
        return Verdict(
            plan, rule, "withdrawn", look, f"The rule is withdrawn. Of those that cleared it, {seen} were wrong."
        )
    if rule != before:
        return Verdict(plan, rule, "certified", look, "")
    if old is None:
        return Verdict(plan, rule, None, look, f"Nothing is certified yet. {seen} were wrong. {_remedy(trial, plan)}")
    doubt = " That is over the target, but may be chance: label more." if errors > trial.max_error * labels else ""
    return Verdict(plan, rule, None, look, f"The rule stands. Of those that clear it, {seen} were wrong.{doubt}")


def _coverage(audit: Audit, plan: RulePlan, threshold: float | None) -> float:
    """On all the traffic."""
    return plan.cleared[int(np.abs(CANDIDATES - threshold).argmin())] / audit.traffic.rows if threshold else 0.0


def _remedy(trial: Trial, plan: RulePlan) -> str:
    if skipped := trial.counts(plan.steps[1].threshold).skipped:
        return f"Fill in the rows that were skipped: {skipped:,} of them count as wrong until then."
    if (needed := labels_needed(trial, plan.steps)) is None:
        return "The model is too weak for more labels to certify it. Train on these with `deciderflow add`."
    start, more = needed
    if more > (left := int((~trial.labelled & (trial.confidence >= start)).sum())):
        return (
            f"It would take about {rounded_up(more):,} more labels, and this traffic has only {left:,} "
            "confident rows left. Draw again when there is more of it."
        )
    # Only some of the rows drawn reach the threshold that is tested first.
    share = (trial.labelled & (trial.confidence >= start)).sum() / max(1, trial.labelled.sum())
    return f"About {rounded_up(max(10, more / max(share, 0.1))):,} more labels would do."


def audited_again(
    workspace: Workspace, scorer: Scorer, questions: Mapping[str, Question], before: Thresholds
) -> dict[tuple[str, Side], Rule]:
    """The rules that rest on audits, as a converted model earns them from the same labels. None is ever laxer."""
    rules = {}
    for number in {rule.audit for each in before.questions.values() for rule in each.rules if rule.audit}:
        audit = Audit.of(workspace, number)
        rows = list(
            answered_rows(scorer, questions, before.min_familiarity, (row.state for row in audit.rows(workspace)))
        )
        for plan in (each for each in audit.plans if rule_of(before, each).audit == number):
            trial, rule = trial_of(audit, rows, plan, before), rule_of(before, plan)
            found = trial.certified(plan.steps, rule.least_probability) if rule.least_probability else None
            rules[plan.question, plan.side] = audited_rule(
                audit, plan, trial, rule, found, float((trial.confidence >= (found or 2)).mean())
            )
    return rules
