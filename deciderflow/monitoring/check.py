"""`audit check`: with a sheet's labels, certify or withdraw rules, and promote a challenger that has earned it."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.formats.audit import AUDITS, Audit, Check
from deciderflow.core.formats.evidence import REPORT_FILE
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Version, Withdrawal, without_refuted
from deciderflow.core.lease import holding_lease
from deciderflow.core.text import counted, listed
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.options import KEY, audited_options, describe_options
from deciderflow.feedback.sheets import read_audit_sheet
from deciderflow.feedback.store import audit_rows, keep_audit
from deciderflow.feedback.traffic import Released
from deciderflow.monitoring.certificate import clearing
from deciderflow.monitoring.report import audit_report, record_check, rests_on
from deciderflow.monitoring.verdicts import Rival, Verdict, judge
from deciderflow.registry import succession
from deciderflow.registry.releases import Releases

log = logging.getLogger(__name__)

MOST_TOLD = 12
COVERAGE_MARGIN = 0.05  # by which a challenger may clear less of the traffic than an audited champion


@dataclass(frozen=True)
class AuditResult:
    version: str
    """The champion after the check."""
    changed: bool
    """Whether the check changed the champion."""
    withdrawn: list[str]
    """The questions of which a rule was withdrawn."""
    coverage: dict[str, float]
    """The share of the audited traffic that clears with the audited model, by question id."""
    report: Path
    challenger: str | None
    """The version that still waits to take over."""


def check_audit(workspace: Workspace, file: Path) -> AuditResult:
    with holding_lease(workspace):
        releases = Releases(workspace)
        before = releases.index
        challenger = Released.of(workspace, "challenger") if before.challenger else None
        champion = Released.of(workspace)
        audit, sheet, labels = read_audit_sheet(workspace, file, (challenger or champion).folder)
        # An empty sheet is no mistake where the labels that its audit has may be enough.
        if not (labels or audit.reused or (audit.labels and challenger)):
            raise sheet.unfilled(file)
        audit = audit.with_labels(labels)
        contender = challenger if challenger and audit.is_of(challenger.version, challenger.thresholds) else None
        ruling = _Ruling(releases, audit)
        audited = ruling.rule_on(champion, contender)
        in_use = contender or audit.is_of(champion.version, champion.thresholds)
        if not in_use and releases.index == before and not ruling.withdrawn:
            keep_audit(workspace, audit)
            raise UserError(
                f"{file} was drawn for {audit.version.name}, which is neither the champion nor the challenger now. "
                "Its labels are kept, and a new draw reuses them: "
                f"{audit.traffic.command} --out new.xlsx"
            )
        now, looks = releases.index.require("champion"), [verdict.look for verdict in audited.verdicts]
        audit = audit.with_check(Check(time=datetime.now(UTC), version=now.number, looks=looks))
        page = audit_report(workspace, audit, audited.version.name, audited.thresholds, ruling.lines)
        write_text(report := workspace.root / AUDITS / REPORT_FILE, page)
        keep_audit(workspace, record_check(workspace, audit, report))
        releases.publish(page)
    _tell(audit, file, ruling.lines, audited.thresholds)
    coverage = dict.fromkeys((look.question for look in looks), 0.0)
    for look in looks:
        coverage[look.question] += look.coverage
    waiting = version.name if (version := releases.index.get("challenger")) else None
    return AuditResult(now.name, now != champion.version, ruling.withdrawn, coverage, report, waiting)


class _Judged(NamedTuple):
    """One version, against the audit's labels."""

    model: Released
    before: Thresholds
    reopened: list[Withdrawal]
    verdicts: list[Verdict]

    @property
    def after(self) -> Thresholds:
        return self.before.with_rules({verdict.key: verdict.rule for verdict in self.verdicts if verdict.change})


class _Entered(NamedTuple):
    """A judged model, as the version that it is from now on."""

    version: Version
    thresholds: Thresholds
    verdicts: list[Verdict]


class _Ruling:
    """What an audit means for the versions. It changes `releases`, and leaves it to the caller to publish that."""

    def __init__(self, releases: Releases, audit: Audit) -> None:
        self.lines: list[str] = []
        self.withdrawn: list[str] = []  # the questions that have lost a rule
        self._releases, self._workspace, self._audit = releases, releases.workspace, audit
        self._rows = audit_rows(releases.workspace, audit)

    def rule_on(self, champion: Released, challenger: Released | None) -> _Entered:
        """`challenger` is given if the audit is of it. The champion is in use, so every audit checks it.

        Returns that challenger, or else the champion.
        """
        audit = self._audit
        before, reopened = self._before_this_audit(champion, self._releases.index.withdrawn(champion.version))
        if challenger is None and audit.is_of(champion.version, before):
            verdicts = judge(audit, self._rows, before)
        else:
            rival = Rival.of(self._workspace, champion, before, audit, self._rows)
            verdicts = rival.judge(audit) if rival else []
        held = _Judged(champion, before, reopened, verdicts)
        audited = self._enter(held, held.after, "champion")
        if challenger:
            audited = self._contest(held, challenger)
        now = self._releases.index.require("champion")
        source = challenger.version if challenger and now == audited.version else champion.version
        weights = f", with the weights of {source.name}" * (now != source)
        self.lines.append(f"The champion {'stays' if now == champion.version else 'is now'} {now.name}{weights}.")
        return audited

    def _contest(self, held: _Judged, challenger: Released) -> _Entered:
        binding = succession.binding(self._releases.index, challenger.version)
        before, reopened = self._before_this_audit(challenger, binding)
        own = _Judged(challenger, before, reopened, judge(self._audit, self._rows, before))
        proven = without_refuted(own.after, [gone for gone in binding if gone not in reopened])
        # A rule that this audit withdrew still sets the bar, since corrected labels may bring it back.
        weaker = succession.weaker(held.before, proven, challenger.folder.questions)
        behind = [f"it is not certified for {listed(weaker)}"] if weaker else list(self._clears_less(held, proven))
        entered = self._enter(own, own.after if behind else proven, "challenger")
        if behind:
            reasons = " and ".join(behind[:MOST_TOLD])
            self.lines.append(f"{entered.version.name} waits as the challenger, since {reasons}.")
        else:
            self._releases.set_champion(entered.version)
        return entered

    def _before_this_audit(
        self, model: Released, withdrawals: Sequence[Withdrawal]
    ) -> tuple[Thresholds, list[Withdrawal]]:
        """With the rules that this audit withdrew put back, so that labels which were corrected or filled in count."""
        index, number = self._releases.index, self._audit.number
        now, rules, reopened = model.thresholds.rules, {}, []
        for gone in (gone for gone in index.withdrawn(model.version) if gone.audit == number and gone.key in now):
            source = index.get(str(gone.source))
            if source is None or source.fault(self._workspace) or now[gone.key].audit != number:
                continue
            then = source.thresholds(self._workspace)
            # Labels that pass a laxer target, or another guard, say nothing for the rule that they refuted.
            same_guard = then.min_familiarity == model.thresholds.min_familiarity
            if same_guard and then.rules[gone.key].max_error == now[gone.key].max_error:
                rules[gone.key] = then.rules[gone.key]
                reopened.append(gone)
        earlier = without_refuted(
            model.thresholds, [gone for gone in withdrawals if gone.audit != number or gone.by_checks]
        )
        return earlier.with_rules(rules), reopened

    def _enter(self, judged: _Judged, thresholds: Thresholds, role: str) -> _Entered:
        """Record the verdicts, and give `role` to a new version if its rules have changed."""
        releases, source = self._releases, judged.model.version
        self.lines += _lines(judged, f", in the {role} {source.name}" * bool(releases.index.challenger))
        refuted = [verdict.key for verdict in judged.verdicts if verdict.change == "withdrawn"]
        self.withdrawn = list(dict.fromkeys([*self.withdrawn, *(name for name, _ in refuted)]))
        upheld = {verdict.key for verdict in judged.verdicts} - set(refuted)
        releases.reinstate([gone for gone in judged.reopened if gone.key in upheld])
        if thresholds.rules == judged.model.thresholds.rules:
            return _Entered(source, thresholds, judged.verdicts)
        version = releases.amend(source, thresholds, rests_on(self._workspace, self._audit, thresholds))
        releases.withdraw(
            Withdrawal.of(key, self._audit.number, source.number, version, thresholds, of_champion=role == "champion")
            for key in refuted
            if key not in {gone.key for gone in judged.reopened}
        )
        return _Entered(version, thresholds, judged.verdicts)

    def _clears_less(self, held: _Judged, thresholds: Thresholds) -> Iterator[str]:
        """On the same rows, where the champion can answer them. A test set's rule gives way to an audit's anyway."""
        measured, rules = {verdict.key: verdict.look.coverage for verdict in held.verdicts}, thresholds.rules
        for name, question in held.after.questions.items():
            audited = [rule for rule in question.rules if rule.audit and (name, rule.answer) in rules]
            theirs = sum(measured.get((name, rule.answer), rule.coverage) for rule in audited)
            own = sum(clearing(self._rows, name, rules[name, rule.answer]).mean() for rule in audited)
            if own < theirs - COVERAGE_MARGIN:
                yield f"it clears {own:.0%} of {name} where the champion clears {theirs:.0%}"


def _lines(judged: _Judged, whose: str) -> list[str]:
    lines = []
    for found in sorted(judged.verdicts, key=lambda found: (found.change != "withdrawn", not found.change))[:MOST_TOLD]:
        name, side = found.key
        is_new = found.change and found.rule.threshold is not None
        question = judged.before.questions[name]
        now = question.describe_rule(found.rule) if is_new else ""
        lines.append(f"{name}{whose}: {question.side_name(side)}{' '.join(filter(None, [found.sentence, now]))}")
    return lines + [f"{AUDITS}/{REPORT_FILE} has the other rules."] * (len(judged.verdicts) > MOST_TOLD)


def _tell(audit: Audit, file: Path, lines: Sequence[str], thresholds: Thresholds) -> None:
    reused = f", and {len(audit.reused):,} from an earlier audit" * bool(audit.reused)
    items = "\n".join(f"  - {line}" for line in lines)
    log.info("Audit %d has %s%s.\n%s", audit.number, counted(len(audit.labels), "labelled row"), reused, items)
    by_question = audited_options(audit, thresholds).items()
    if options := [f"  - {name}, {line}" for name, results in by_question for line in describe_options(results)]:
        log.info("Single options, with 95%% intervals. %s\n%s", KEY, "\n".join(options[:MOST_TOLD]))
    log.info(
        "Report: %s/%s\n\nTo label more:        %s --rows 100 --out more.xlsx\n"
        "To improve the model: deciderflow suggest OTHER_TRAFFIC\n"
        "You can also train on this sheet, with `deciderflow add %s`. The next audit then cannot reuse its labels.",
        *(AUDITS, REPORT_FILE, audit.traffic.command, shlex.quote(str(file))),
    )
