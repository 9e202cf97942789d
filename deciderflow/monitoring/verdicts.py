"""What an audit does to each rule, and what to tell the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from deciderflow.core.formats.audit import AnsweredRow, Audit, Look, RulePlan
from deciderflow.core.formats.thresholds import CANDIDATES, Rule, RuleKey, Thresholds, rounded_up
from deciderflow.core.questions import Question
from deciderflow.core.text import counted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.store import audit_rows, read_audit
from deciderflow.feedback.traffic import Released, answered_rows
from deciderflow.models.scorer import Scorer
from deciderflow.monitoring.certificate import Counts, ThresholdTest, clearing, rule_of, threshold_test
from deciderflow.monitoring.planning import labels_needed
from deciderflow.stats.bootstrap import Flags


class Verdict(NamedTuple):
    rule: Rule  # in force from now on
    change: Literal["certified", "withdrawn"] | None
    look: Look
    sentence: str

    @property
    def key(self) -> RuleKey:
        return self.look.question, self.look.side


@dataclass(frozen=True)
class Rival:
    """The champion, on the rows of another version's audit. It is still in use, so those labels must check it too."""

    thresholds: Thresholds
    rules: dict[RuleKey, Rule]  # those in force that the audit's labels speak of
    rows: Sequence[AnsweredRow]  # as the champion answers them

    @classmethod
    def of(
        cls, workspace: Workspace, champion: Released, thresholds: Thresholds, audit: Audit, rows: Sequence[AnsweredRow]
    ) -> "Rival | None":
        """None where the champion reads other columns, or has no rule to check."""
        if (audited := Released.audited(workspace, audit)) is None:
            return None
        own, asked = champion.folder.questions, audited.folder.questions
        # A choice may have gained options: the champion is then wrong on their rows.
        comparable = {
            name
            for name in own.keys() & asked.keys()
            if own[name].type == asked[name].type
            and (set(own[name].names) <= set(asked[name].names))
            and (own[name].type == "choice" or own[name].names == asked[name].names)
        }
        rules = thresholds.rules
        rules = {key: rule for key, rule in rules.items() if key[0] in comparable and rule.threshold is not None}
        if not rules or champion.manifest.state != audited.manifest.state:
            return None
        return cls(thresholds, rules, list(champion.answered(row.state for row in rows)))

    def clearing(self) -> Flags:
        return np.asarray(np.any([clearing(self.rows, key[0], rule) for key, rule in self.rules.items()], axis=0))

    def judge(self, audit: Audit) -> list[Verdict]:
        return [_judge_rule(audit, self.rows, self.thresholds, key) for key in self.rules]


def judge(audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds) -> list[Verdict]:
    return [_verdict(audit, rows, plan, thresholds) for plan in audit.plans]


def audited_again(
    workspace: Workspace, scorer: Scorer, questions: Mapping[str, Question], before: Thresholds
) -> dict[RuleKey, Rule]:
    """The rules that rest on audits, as a converted model earns them from the same labels. None is ever laxer."""
    # The test set must not bring back a rule that the version has lost.
    rules = {key: rule for key, rule in before.rules.items() if rule.threshold is None}
    for number in {rule.audit for rule in before.rules.values() if rule.audit and rule.threshold is not None}:
        audit = read_audit(workspace, number)
        states = (row.state for row in audit_rows(workspace, audit))
        rows = list(answered_rows(scorer, questions, before.min_familiarity, states))
        for plan in audit.plans:
            if (rule := rule_of(before, plan)).audit != number or rule.least_probability is None:
                continue
            test = threshold_test(audit, rows, plan, before)
            found = test.certified(plan.steps, rule.least_probability)
            rules[plan.question, plan.side] = _audited_rule(
                audit, plan, test, rule, found, float((test.confidence >= (found or 2)).mean())
            )
    return rules


def _judge_rule(audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, key: RuleKey) -> Verdict:
    """A rule of a version that the audit was not planned for, which its labels can refute and never widen."""
    rule = thresholds.rules[key]
    plan = RulePlan(question=key[0], side=key[1], discounts=rule.discounts, steps=[], cleared=[])
    test, threshold = threshold_test(audit, rows, plan, thresholds), rule.least_probability or np.inf
    counts, broken = test.counts(threshold), (rule.audit or 0) <= audit.number and test.is_broken(threshold)
    look = Look(
        question=key[0],
        side=key[1],
        threshold=None if broken else threshold,
        coverage=0 if broken else float((test.confidence >= threshold).mean()),
        labels=counts.labels,
        errors=counts.errors,
    )
    if broken:
        return Verdict(rule.switched_off(audit.number), "withdrawn", look, _withdrawn(counts))
    return Verdict(rule, None, look, _standing(counts, rule))


def _audited_rule(
    audit: Audit, plan: RulePlan, test: ThresholdTest, rule: Rule, threshold: float | None, coverage: float
) -> Rule:
    labels, errors, _ = test.counts(threshold or np.inf)
    figures = {"cleared": labels, "errors": errors, "missed": None, "rows_needed": None, "withheld": False}
    return rule.at(
        threshold, audit=audit.number, coverage=coverage, discounts=plan.discounts if threshold else {}, **figures
    )


def _verdict(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> Verdict:
    test, before = threshold_test(audit, rows, plan, thresholds), rule_of(thresholds, plan)
    old, found = before.least_probability, test.certified(plan.steps)
    # The rule in force may have other discounts, so the two are compared by the rows that they clear.
    was, now = clearing(rows, plan.question, before), test.confidence >= (found or np.inf)
    in_force = replace(test, confidence=was.astype(float))
    broken = in_force.is_broken(1)
    if broken and now[was].all():
        found = None
    # An earlier audit's rule stands until it is disproved or bettered. This audit's own follows its corrected labels.
    replaces = found is not None and (old is None or before.audit is None or now.sum() > was.sum())
    if outdated := (before.audit or 0) > audit.number:
        broken = replaces = False
    rule = before
    if broken or replaces or (before.audit == audit.number and found != old):
        rule = _audited_rule(audit, plan, test, before, found, _coverage(audit, plan, found))
    counts = in_force.counts(1) if old else test.counts(found or plan.steps[1].threshold)
    # All the traffic was counted under this audit's discounts alone.
    uncounted = rule is before and before.discounts != plan.discounts
    coverage = float(was.mean()) if uncounted else _coverage(audit, plan, rule.least_probability)
    look = Look(
        question=plan.question,
        side=plan.side,
        threshold=rule.least_probability,
        coverage=coverage,
        labels=counts.labels,
        errors=counts.errors,
    )
    if broken or (rule != before and found is None):
        return Verdict(rule, "withdrawn", look, _withdrawn(counts))
    if rule != before:
        return Verdict(rule, "certified", look, "")
    if outdated:
        return Verdict(rule, None, look, f"Audit {before.audit} is newer, so this one changes nothing.")
    if old is not None:
        unproven = before.audit is None and counts.labels and not counts.skipped
        remedy = f" It rests on the test set, and this traffic has not certified it yet. {_remedy(test, plan)}"
        return Verdict(rule, None, look, _standing(counts, rule) + (remedy if unproven else ""))
    if not test.labelled.any():
        return Verdict(rule, None, look, "Nothing is certified, and it was not checked: no row has a label for it.")
    return Verdict(rule, None, look, f"Nothing is certified yet. {_errors(counts)} {_remedy(test, plan)}")


def _errors(counts: Counts) -> str:
    return f"{counts.errors:,} of {counted(counts.labels, 'labelled answer')} were wrong."


def _withdrawn(counts: Counts) -> str:
    skipped = (
        f" Rows left empty are not checked, and {counts.skipped:,} counted as wrong. Fill them in, and check again."
    )
    return f"The rule is withdrawn. Of those that cleared it, {_errors(counts)}{skipped * bool(counts.skipped)}"


def _standing(counts: Counts, rule: Rule) -> str:
    if not counts.labels:
        return "The rule was not checked: no answer that clears it has a label."
    if counts.skipped:
        return (
            f"The rule was not checked, since {counted(counts.skipped, 'row')} that it clears had no label. "
            f"Fill those in, and check again. Of the others, {_errors(counts)}"
        )
    doubt = " That is over the target, but may be chance: label more." * (
        counts.errors > rule.max_error * counts.labels
    )
    return f"The rule stands. Of those that clear it, {_errors(counts)}{doubt}"


def _coverage(audit: Audit, plan: RulePlan, threshold: float | None) -> float:
    """On all the traffic."""
    return plan.cleared[int(np.abs(CANDIDATES - threshold).argmin())] / audit.traffic.rows if threshold else 0.0


def _remedy(test: ThresholdTest, plan: RulePlan) -> str:
    if skipped := test.counts(plan.steps[1].threshold).skipped:
        return f"Fill in the rows that were skipped: {skipped:,} of them count as wrong until then."
    if (needed := labels_needed(test, plan.steps)) is None:
        return "The model is too weak for more labels to certify it. Train on these with `deciderflow add`."
    start, more = needed
    if more > (left := int((~test.labelled & (test.confidence >= start)).sum())):
        return (
            f"It would take about {rounded_up(more):,} more labels, and this traffic has only {left:,} "
            "confident rows left. Draw again when there is more of it."
        )
    # Only some of the rows drawn reach the threshold that is tested first.
    share = (test.labelled & (test.confidence >= start)).sum() / max(1, test.labelled.sum())
    return f"About {rounded_up(max(10, more / max(share, 0.1))):,} more labels would do."
