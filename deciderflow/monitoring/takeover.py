"""What an audit means for the versions: which are released, and which is the champion. It writes nothing.

The champion, on the rows of another version's audit. It is still in use, so those labels must check it too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from deciderflow.core.formats.audit import AUDITS, AnsweredRow, Audit
from deciderflow.core.formats.evidence import REPORT_FILE
from deciderflow.core.formats.thresholds import SIDE_NAMES, Rule, RuleKey, Thresholds
from deciderflow.core.formats.versions import Index, Version, Withdrawal, without_refuted, wording
from deciderflow.core.text import listed
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.traffic import Released
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.certificate import clearing
from deciderflow.monitoring.verdicts import Verdict, judge, judge_rule
from deciderflow.registry import succession
from deciderflow.registry.releases import next_version
from deciderflow.stats.sequential import Flags


@dataclass(frozen=True)
class Rival:
    thresholds: Thresholds
    rules: dict[RuleKey, Rule]  # those in force that the audit's labels speak of
    rows: Sequence[AnsweredRow]  # as the champion answers them

    @classmethod
    def of(
        cls, workspace: Workspace, champion: Released, thresholds: Thresholds, audit: Audit, rows: Sequence[AnsweredRow]
    ) -> "Rival | None":
        """None where the champion reads other columns, or has no rule to check."""
        if audit.version.fault(workspace):
            return None
        audited = Released(audit.version, ModelFolder(workspace.root / audit.version.path))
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
        return [judge_rule(audit, self.rows, self.thresholds, key) for key in self.rules]


MOST_TOLD = 12
COVERAGE_MARGIN = 0.05  # by which a challenger may clear less of the traffic than an audited champion


class Judged(NamedTuple):
    """One version, against the audit's labels."""

    model: Released
    before: Thresholds
    reopened: list[Withdrawal]
    verdicts: list[Verdict]

    @property
    def after(self) -> Thresholds:
        return self.before.with_rules({found.key: found.rule for found in self.verdicts if found.change})


@dataclass
class Ruling:
    index: Index
    version: Version  # the audited model, or the champion if that is no longer in use
    thresholds: Thresholds  # its own
    verdicts: list[Verdict]
    lines: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    releases: list[tuple[Version, Version, Thresholds]] = field(default_factory=list)  # from, to, and with


def rule_on(
    workspace: Workspace, index: Index, audit: Audit, champion: Released, challenger: Released | None
) -> Ruling:
    """`challenger` is given if the audit is of it. The champion is in use, so every audit checks it."""
    rows = audit.rows(workspace)
    before, reopened = _before_this_audit(workspace, index, audit, champion, index.withdrawn(champion.version))
    if challenger is None and audit.is_of(champion.version, before):
        verdicts = judge(audit, rows, before)
    else:
        rival = Rival.of(workspace, champion, before, audit, rows)
        verdicts = rival.judge(audit) if rival else []
    held = Judged(champion, before, reopened, verdicts)
    ruling = Ruling(index, champion.version, held.after, verdicts)
    ruling.version = _enter(workspace, ruling, audit, held, held.after, "champion")
    heir = _contest(workspace, ruling, audit, rows, held, challenger) if challenger else champion.version
    now, source = ruling.index.require("champion"), heir or champion.version
    weights = f", with the weights of {source.name}" * (now != source)
    ruling.lines.append(f"The champion {'stays' if now == champion.version else 'is now'} {now.name}{weights}.")
    return ruling


def _contest(
    workspace: Workspace, ruling: Ruling, audit: Audit, rows: Sequence[AnsweredRow], held: Judged, challenger: Released
) -> Version | None:
    """Returns the challenger's version if it takes over."""
    binding = ruling.index.binding(challenger.version)
    before, reopened = _before_this_audit(workspace, ruling.index, audit, challenger, binding)
    own = Judged(challenger, before, reopened, judge(audit, rows, before))
    proven = without_refuted(own.after, [gone for gone in binding if gone not in reopened])
    # A rule that this audit withdrew still sets the bar, since corrected labels may bring it back.
    weaker = succession.weaker(held.before, proven, challenger.folder.questions)
    behind = [f"it is not certified for {listed(weaker)}"] if weaker else list(_clears_less(held, proven, rows))
    ruling.thresholds, ruling.verdicts = own.after if behind else proven, own.verdicts
    ruling.version = _enter(workspace, ruling, audit, own, ruling.thresholds, "challenger")
    if behind:
        ruling.lines.append(f"{ruling.version.name} waits as the challenger, since {' and '.join(behind[:MOST_TOLD])}.")
        return None
    ruling.index = ruling.index.model_copy(update={"champion": ruling.version.number, "challenger": None})
    return challenger.version


def _before_this_audit(
    workspace: Workspace, index: Index, audit: Audit, model: Released, withdrawals: Sequence[Withdrawal]
) -> tuple[Thresholds, list[Withdrawal]]:
    """With the rules that this audit withdrew put back, so that labels which were corrected or filled in count."""
    now, rules, reopened = model.thresholds.rules, {}, []
    for gone in (gone for gone in index.withdrawn(model.version) if gone.audit == audit.number and gone.key in now):
        source = index.get(str(gone.source))
        if source is None or source.fault(workspace) or now[gone.key].audit != audit.number:
            continue
        then = source.thresholds(workspace)
        # Labels that pass a laxer target, or another guard, say nothing for the rule that they refuted.
        same_guard = then.min_familiarity == model.thresholds.min_familiarity
        if same_guard and then.rules[gone.key].max_error == now[gone.key].max_error:
            rules[gone.key] = then.rules[gone.key]
            reopened.append(gone)
    earlier = without_refuted(model.thresholds, [gone for gone in withdrawals if gone.audit != audit.number])
    return earlier.with_rules(rules), reopened


def _enter(
    workspace: Workspace, ruling: Ruling, audit: Audit, judged: Judged, thresholds: Thresholds, role: str
) -> Version:
    """Record the verdicts, and the new holder of `role` if its rules have changed."""
    source = judged.model.version
    ruling.lines += _lines(judged, f", in the {role} {source.name}" * bool(ruling.index.challenger))
    refuted = [found.key for found in judged.verdicts if found.change == "withdrawn"]
    ruling.withdrawn = list(dict.fromkeys([*ruling.withdrawn, *(name for name, _ in refuted)]))
    upheld = {found.key for found in judged.verdicts} - set(refuted)
    standing = [gone for gone in ruling.index.withdrawals if gone not in judged.reopened or gone.key not in upheld]
    ruling.index = ruling.index.model_copy(update={"withdrawals": standing})
    if thresholds.rules == judged.model.thresholds.rules:
        return source
    version = next_version(workspace, ruling.index, source, thresholds)
    withdrawals = [
        Withdrawal(
            model_hash=source.model_hash,
            question=name,
            wording=wording(thresholds.questions[name]),
            side=side,
            audit=audit.number,
            source=source.number,
            version=version.number,
            of_champion=role == "champion",
        )
        for name, side in refuted
        if (name, side) not in {gone.key for gone in judged.reopened}
    ]
    ruling.index = ruling.index.adding(version, withdrawals, **{role: version.number})
    ruling.releases.append((source, version, thresholds))
    return version


def _clears_less(held: Judged, thresholds: Thresholds, rows: Sequence[AnsweredRow]) -> Iterator[str]:
    """On the same rows, where the champion can answer them. A test set's rule gives way to an audit's in any case."""
    measured, rules = {found.key: found.look.coverage for found in held.verdicts}, thresholds.rules
    for name, question in held.after.questions.items():
        audited = [rule for rule in question.rules if rule.audit and (name, rule.answer) in rules]
        theirs = sum(measured.get((name, rule.answer), rule.coverage) for rule in audited)
        own = sum(clearing(rows, name, rules[name, rule.answer]).mean() for rule in audited)
        if own < theirs - COVERAGE_MARGIN:
            yield f"it clears {own:.0%} of {name} where the champion clears {theirs:.0%}"


def _lines(judged: Judged, whose: str) -> list[str]:
    lines = []
    for found in sorted(judged.verdicts, key=lambda found: (found.change != "withdrawn", not found.change))[:MOST_TOLD]:
        name, side = found.key
        is_new = found.change and found.rule.threshold is not None
        now = judged.before.questions[name].describe_rule(found.rule) if is_new else ""
        lines.append(f"{name}{whose}: {SIDE_NAMES[side]}{' '.join(filter(None, [found.sentence, now]))}")
    return lines + [f"{AUDITS}/{REPORT_FILE} has the other rules."] * (len(judged.verdicts) > MOST_TOLD)
