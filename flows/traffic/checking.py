"""`audit check`: read a sheet's labels back, and certify or withdraw the champion's rules."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.artifacts.audit import AUDITS, Audit, Check
from deciderflow.core.artifacts.evidence import REPORT_FILE
from deciderflow.core.artifacts.thresholds import SIDE_NAMES, Thresholds
from deciderflow.core.artifacts.versions import Index
from deciderflow.core.data.text import counted, listed
from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import holding_lease
from deciderflow.flows.traffic.reading import Champion
from deciderflow.flows.traffic.records import DrawnRows, audit_number, save_audit
from deciderflow.flows.traffic.report import audit_report
from deciderflow.flows.traffic.sheets import FilledRow, Sheet
from deciderflow.flows.traffic.shipping import record_check, ship_thresholds
from deciderflow.flows.traffic.verdicts import Verdict, judge, with_rules
from deciderflow.stages.validate_params.loading import given_params

log = logging.getLogger(__name__)

MOST_TOLD = 12


@dataclass(frozen=True)
class AuditResult:
    version: str
    """The champion after the check."""
    changed: bool
    """Whether that is a new version."""
    withdrawn: list[str]
    """The questions of which a rule was withdrawn."""
    coverage: dict[str, float]
    """The share of the audited traffic that clears, by question id."""
    report: Path


def check_audit(workspace: Workspace, file: Path) -> AuditResult:
    with holding_lease(workspace):
        champion = Champion.of(workspace)
        sheet = Sheet.of(workspace, given_params(workspace).data, champion.manifest.state, champion.folder.questions)
        if not (filled := list(sheet.read(file))):
            raise UserError(
                f"{file} has no labels yet. Fill in {listed(each.name for each in sheet.columns)}, and save it."
            )
        audit = _audit_of(workspace, champion, filled, file)
        rows = audit.rows(workspace)
        audit = _with_labels(audit, DrawnRows(audit, rows, sheet), sheet, filled)
        verdicts = judge(audit, rows, champion.thresholds)
        changes = {(each.plan.question, each.plan.side): each.rule for each in verdicts if each.change}
        thresholds = with_rules(champion.thresholds, changes) if changes else champion.thresholds
        number = Index.of(workspace).next_number(workspace) if changes else champion.version.number
        check = Check(time=datetime.now(UTC), version=number, looks=[each.look for each in verdicts])
        if changes or not audit.checks or audit.checks[-1].looks != check.looks:
            audit = audit.model_copy(update={"checks": [*audit.checks, check]})
        audits = [audit if each.number == audit.number else each for each in Audit.all(workspace)]
        report, lines = workspace.root / AUDITS / REPORT_FILE, _lines(verdicts, thresholds)
        write_text(report, audit_report(audits, audit, thresholds, lines))
        audit = record_check(workspace, audit, report)
        save_audit(workspace, audit)
        if changes:
            ship_thresholds(workspace, champion, number, thresholds, audits, report)
    log.info(
        "Audit %d has %s.\n%s",
        audit.number,
        counted(len(audit.labels), "labelled row"),
        "\n".join(f"  - {line}" for line in lines),
    )
    _say_next(audit, champion, number, file)
    coverage = {
        each.plan.question: sum(other.look.coverage for other in verdicts if other.plan.question == each.plan.question)
        for each in verdicts
    }
    withdrawn = list(dict.fromkeys(each.plan.question for each in verdicts if each.change == "withdrawn"))
    return AuditResult(f"v{number}", bool(changes), withdrawn, coverage, report)


def _audit_of(workspace: Workspace, champion: Champion, filled: Sequence[FilledRow], file: Path) -> Audit:
    audits, number = {each.number: each for each in Audit.all(workspace)}, audit_number(filled, file)
    audit = audits.get(max(audits, default=0) if number is None else number)
    if audit is None or any(row.id.startswith("line-") for row in filled):
        raise UserError(
            f"{file} is from no `deciderflow audit draw` of this workspace, and only a random draw can certify. "
            "`deciderflow add` can still train on it."
        )
    if (audit.version.model_hash, audit.min_familiarity) != (
        champion.version.model_hash,
        champion.thresholds.min_familiarity,
    ):
        raise UserError(
            f"{file} was drawn for {audit.version.name}, and the champion, {champion.version.name}, answers otherwise. "
            f"Draw again, or `deciderflow promote {audit.version.name}`. `deciderflow add` can still train on it."
        )
    return audit


def _with_labels(audit: Audit, drawn: DrawnRows, sheet: Sheet, filled: Sequence[FilledRow]) -> Audit:
    """A sheet's label replaces an earlier one, and an empty cell leaves it."""
    labels: dict[int, dict[str, str]] = {}
    first: dict[int, str] = {}
    for row in filled:
        if (place := drawn.place_of(row)) is None:
            raise UserError(f"{row.place}: audit {audit.number} did not draw this row. Remove it.")
        given, known = sheet.labels(row), labels.setdefault(place, {})
        if any(known.get(id, label) != label for id, label in given.items()):
            raise UserError(f"{row.place} has the row of {first[place]} again, with another label. Keep one.")
        known |= given
        first[place] = row.place
    merged = {place: audit.labels.get(place, {}) | labels.get(place, {}) for place in sorted({*audit.labels, *labels})}
    return audit.model_copy(update={"labels": merged})


def _lines(verdicts: Sequence[Verdict], thresholds: Thresholds) -> list[str]:
    lines = []
    for each in sorted(verdicts, key=lambda each: (each.change != "withdrawn", each.change is None))[:MOST_TOLD]:
        question = thresholds.questions[each.plan.question]
        now = question.describe_rule(each.rule) if each.change and each.rule.threshold is not None else ""
        lines.append(
            f"{each.plan.question}: {SIDE_NAMES[each.plan.side]}{' '.join(filter(None, [each.sentence, now]))}"
        )
    return lines + [f"{AUDITS}/{REPORT_FILE} has the other rules."] * (len(verdicts) > MOST_TOLD)


def _say_next(audit: Audit, champion: Champion, number: int, file: Path) -> None:
    if number == champion.version.number:
        log.info("The champion stays %s. Report: %s/%s", champion.version.name, AUDITS, REPORT_FILE)
    else:
        log.info(
            "The champion is now v%d, with the weights of %s. Report: %s/%s",
            number,
            champion.version.name,
            AUDITS,
            REPORT_FILE,
        )
    log.info(
        "\nTo label more:    deciderflow audit draw %s --rows 100 --out more.xlsx\n"
        "To train on them: deciderflow add %s",
        *(shlex.quote(each) for each in (audit.traffic.file, str(file))),
    )
