"""What an audit does to each rule, and what to tell the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from deciderflow.core.formats.audit import AnsweredRow, Audit, Look, RulePlan
from deciderflow.core.formats.thresholds import CANDIDATES, QuestionThresholds, Rule, RuleKey, Thresholds, rounded_up
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.options import tallies_of
from deciderflow.feedback.store import audit_rows, read_audit
from deciderflow.feedback.traffic import Released, answered_rows
from deciderflow.models.scorer import Scorer
from deciderflow.monitoring.certificate import Counts, ThresholdTest, any_clearing, clearing, rule_of, threshold_test
from deciderflow.monitoring.planning import labels_needed, true_messages_needed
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
            and (
                audit.aliases.meant(name, own[name]) <= audit.aliases.meant(name, asked[name])
                if own[name].type == "choice"
                else own[name].names == asked[name].names
            )
        }
        rules = thresholds.rules
        rules = {key: rule for key, rule in rules.items() if key[0] in comparable and rule.threshold is not None}
        if not rules or champion.manifest.state != audited.manifest.state:
            return None
        answered = champion.answered(row.state for row in rows if not row.erased)
        known = {rows[place].key for place in audit.all_labels}

        def as_wrong(row: AnsweredRow) -> AnsweredRow:
            """Erasing a labelled row must not hide an error of the champion's."""
            return row.model_copy(update={"answers": dict.fromkeys(own, ("", float(row.key in known)))})

        return cls(thresholds, rules, [as_wrong(row) if row.erased else next(answered) for row in rows])

    def clearing(self) -> Flags:
        """The rows that it must be checked on: all, if an option's true messages must be found."""
        if any(self.thresholds.questions[name].max_missed(rule) for (name, _), rule in self.rules.items()):
            return np.ones(len(self.rows), bool)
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
        stored = audit_rows(workspace, audit)
        answered = answered_rows(
            scorer, questions, before.min_familiarity, (row.state for row in stored if not row.erased)
        )
        rows = [row if row.erased else next(answered) for row in stored]
        for plan in audit.plans:
            rule = before.rules.get((plan.question, plan.side))
            if rule is None or rule.audit != number or rule.least_probability is None:
                continue
            test = threshold_test(audit, rows, plan, before)
            found = test.certified(plan.steps, rule.least_probability)
            coverage = float((test.confidence >= (found or 2)).mean())
            rules[plan.question, plan.side] = _audited_rule(audit, plan, test, before, found, coverage)
    return rules


def _judge_rule(audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, key: RuleKey) -> Verdict:
    """A rule of a version that the audit was not planned for, which its labels can refute and never widen."""
    rule = thresholds.rules[key]
    plan = RulePlan(question=key[0], side=key[1], discounts=rule.discounts, steps=[], cleared=[])
    test, threshold = threshold_test(audit, rows, plan, thresholds), rule.least_probability or np.inf
    counts, broken = test.counts(threshold), _refutation(test, threshold, rows, thresholds, plan)
    broken *= (rule.audit or 0) <= audit.number
    look = Look(
        question=key[0],
        side=key[1],
        threshold=None if broken else threshold,
        coverage=0 if broken else float((test.confidence >= threshold).mean()),
        labels=counts.labels,
        errors=counts.errors,
        tallies=tallies_of(rule, thresholds.questions[key[0]], test.decisions(threshold)),
    )
    if broken:
        return Verdict(rule.switched_off(audit.number), "withdrawn", look, broken)
    return Verdict(rule, None, look, _standing(counts, rule))


def _refutation(
    test: ThresholdTest, threshold: float, rows: Sequence[AnsweredRow], thresholds: Thresholds, plan: RulePlan
) -> str:
    """Why the rule in force must go, if it must."""
    if test.is_broken(threshold):
        return _withdrawn(test.counts(threshold))
    is_in_force = test.misses and rule_of(thresholds, plan).threshold is not None
    if not (found := is_in_force and test.overmissed(any_clearing(rows, plan.question, thresholds))):
        return ""
    name, missed = quoted(thresholds.questions[plan.question].worded(found[0])), found[1]
    skipped = " Rows left empty count as such. Fill them in, and check again." * bool(test.counts(threshold).skipped)
    return (
        f"The rule is withdrawn. Of {len(missed):,} true {name} messages, {missed.sum():,} cleared as something "
        f"else, which is past its max_missed.{skipped}"
    )


def _audited_rule(
    audit: Audit, plan: RulePlan, test: ThresholdTest, thresholds: Thresholds, threshold: float | None, coverage: float
) -> Rule:
    rule, (labels, errors, _) = rule_of(thresholds, plan), test.counts(threshold or np.inf)
    figures = {"cleared": labels, "errors": errors, "missed": None, "rows_needed": None, "withheld": False}
    rule = rule.model_copy(
        update={"tallies": tallies_of(rule, thresholds.questions[plan.question], test.decisions(threshold or np.inf))}
    )
    return rule.at(
        threshold, audit=audit.number, coverage=coverage, discounts=plan.discounts if threshold else {}, **figures
    )


def _verdict(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> Verdict:
    test, before = threshold_test(audit, rows, plan, thresholds), rule_of(thresholds, plan)
    old, found = before.least_probability, test.certified(plan.steps)
    # The rule in force may have other discounts, so the two are compared by the rows that they clear.
    was, now = clearing(rows, plan.question, before), test.confidence >= (found or np.inf)
    in_force = replace(test, confidence=was.astype(float))
    question, broken = thresholds.questions[plan.question], _refutation(in_force, 1, rows, thresholds, plan)
    if broken and now[was].all():
        found = None
    # An earlier audit's rule stands until it is disproved or bettered. This audit's own follows its corrected labels.
    replaces = found is not None and (old is None or before.audit is None or now.sum() > was.sum())
    if outdated := (before.audit or 0) > audit.number:
        broken, replaces = "", False
    rule = before
    if broken or replaces or (before.audit == audit.number and found != old):
        rule = _audited_rule(audit, plan, test, thresholds, found, _coverage(audit, plan, found))
    shown, tried = (in_force, 1) if old else (test, found or plan.steps[1].threshold)
    counts, remedy = shown.counts(tried), partial(_remedy, test, plan, question)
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
        tallies=tallies_of(before, question, shown.decisions(tried)),
    )
    if broken or (rule != before and found is None):
        return Verdict(rule, "withdrawn", look, broken or _withdrawn(counts))
    if rule != before:
        return Verdict(rule, "certified", look, "")
    if outdated:
        return Verdict(rule, None, look, f"Audit {before.audit} is newer, so this one changes nothing.")
    if old is not None:
        unproven = before.audit is None and counts.labels and not counts.skipped
        more = f" It rests on the test set, and this traffic has not certified it yet. {remedy()}" if unproven else ""
        return Verdict(rule, None, look, _standing(counts, rule) + more)
    if not test.labelled.any():
        return Verdict(rule, None, look, "Nothing is certified, and it was not checked: no row has a label for it.")
    return Verdict(rule, None, look, f"Nothing is certified yet. {_errors(counts)} {remedy()}")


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


def _remedy(test: ThresholdTest, plan: RulePlan, question: QuestionThresholds) -> str:
    if skipped := test.counts(plan.steps[1].threshold).skipped:
        return f"Fill in the rows that were skipped: {skipped:,} of them count as wrong until then."
    for own, lacking in true_messages_needed(test, plan.steps[1]):
        name, true = quoted(question.worded(own.option)), int(own.is_true.sum())
        if lacking is None:
            return f"It misses too many of the {true:,} true {name} messages. Train on these with `deciderflow add`."
        labels = rounded_up(lacking * (test.labelled.sum() + 1) / (true + 1))
        return (
            f"The max_missed of {name} takes {lacking:,} more of its true messages than the {true:,} here, or about "
            f"{labels:,} more labels."
        )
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
    return f"About {rounded_up(max(10, more / (share or 0.1))):,} more labels would do."
