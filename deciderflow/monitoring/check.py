"""`audit check`: read a sheet's labels back, certify or withdraw rules, and promote a challenger that has earned it."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import sweep_drafts, write_text
from deciderflow.core.formats.audit import AUDITS, Audit, Check
from deciderflow.core.formats.evidence import REPORT_FILE
from deciderflow.core.formats.versions import MANIFEST_FILE, RELEASES, Index, Manifest
from deciderflow.core.lease import holding_lease
from deciderflow.core.text import counted, listed
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.table import open_table
from deciderflow.feedback.row_ids import RowFinder, audit_numbers, drawn_rows
from deciderflow.feedback.sheets import ID_COLUMN, FilledRow, Sheet
from deciderflow.feedback.traffic import Released
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.audit_log import record_check, save_audit
from deciderflow.monitoring.report import audit_report, rests_on
from deciderflow.monitoring.takeover import rule_on
from deciderflow.registry.candidate import write_amended
from deciderflow.registry.releases import publish
from deciderflow.training.config.loading import given_params

log = logging.getLogger(__name__)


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
        sweep_drafts(workspace.root / RELEASES)
        before = Index.of(workspace)
        in_use = [Released.of(workspace, role) for role in ["challenger"] * bool(before.challenger) + ["champion"]]
        audit = _read_labels(workspace, in_use, file)
        model = next((own for own in in_use if audit.is_of(own.version, own.thresholds)), None)
        ruling = rule_on(workspace, before, audit, in_use[-1], None if model is in_use[-1] else model)
        if model is None and ruling.index == before and not ruling.withdrawn:
            save_audit(workspace, audit)
            raise UserError(
                f"{file} was drawn for {audit.version.name}, which is neither the champion nor the challenger now. "
                "Its labels are kept, and a new draw reuses them: "
                f"deciderflow audit draw {shlex.quote(audit.traffic.file)} --out new.xlsx"
            )
        champion = ruling.index.require("champion")
        check = Check(time=datetime.now(UTC), version=champion.number, looks=[found.look for found in ruling.verdicts])
        if not audit.checks or (audit.checks[-1].version, audit.checks[-1].looks) != (check.version, check.looks):
            audit = audit.model_copy(update={"checks": [*audit.checks, check]})
        audits = [audit if other.number == audit.number else other for other in Audit.all(workspace)]
        page = audit_report(audits, audit, ruling.version.name, ruling.thresholds, ruling.lines)
        write_text(report := workspace.root / AUDITS / REPORT_FILE, page)
        save_audit(workspace, audit := record_check(workspace, audit, report))
        for source, version, thresholds in ruling.releases:
            write_amended(workspace, source, version, thresholds, list(rests_on(thresholds, audits)), page)
        publish(workspace, ruling.index)
    reused = f", and {len(audit.reused):,} from an earlier audit" * bool(audit.reused)
    lines = "\n".join(f"  - {line}" for line in ruling.lines)
    log.info("Audit %d has %s%s.\n%s", audit.number, counted(len(audit.labels), "labelled row"), reused, lines)
    log.info(
        "Report: %s/%s\n\nTo label more:    deciderflow audit draw %s --rows 100 --out more.xlsx\n"
        "To train on them: deciderflow add %s",
        *(AUDITS, REPORT_FILE, shlex.quote(audit.traffic.file), shlex.quote(str(file))),
    )
    coverage = dict.fromkeys((look.question for look in check.looks), 0.0)
    for look in check.looks:
        coverage[look.question] += look.coverage
    challenger = waiting.name if (waiting := ruling.index.get("challenger")) else None
    return AuditResult(
        champion.name, champion.number != before.champion, ruling.withdrawn, coverage, report, challenger
    )


def _read_labels(workspace: Workspace, in_use: Sequence[Released], file: Path) -> Audit:
    """The newest audit that drew the file's rows, with their labels. A sheet may have lost its ids."""
    data, read = given_params(workspace).data, dict[str, tuple[Sheet, list[FilledRow]]]()
    for audit in reversed(Audit.all(workspace)):
        folder = (
            in_use[0].folder if audit.version.fault(workspace) else ModelFolder(workspace.root / audit.version.path)
        )
        if folder.run not in read:
            state = Manifest.read(folder.path / MANIFEST_FILE).state
            sheet = Sheet.of(workspace, data, state, folder.questions)
            read[folder.run] = sheet, list(sheet.read(file))
        sheet, filled = read[folder.run]
        if not filled:
            if ID_COLUMN in open_table(file, [ID_COLUMN]).columns and (audit.reused or (audit.labels and in_use[1:])):
                return audit  # the labels that it has may be enough
            columns = listed(column.name for column in sheet.columns)
            raise UserError(f"{file} has no labels yet. Fill in {columns}, and save it.")
        if len(numbers := audit_numbers(filled)) > 1:
            raise UserError(f"{file} mixes the rows of audits {numbers[0]} and {numbers[1]}. Give each its own file.")
        if numbers == [audit.number] or not any(row.id for row in filled):
            drawn = drawn_rows(audit, audit.rows(workspace), sheet)
            if drawn.recognises(filled) and (numbers or all(drawn.find(row) is not None for row in filled)):
                return _with_labels(audit, drawn, sheet, filled)
    raise UserError(
        f"{file} is from no `deciderflow audit draw` of this workspace, and only a random draw can certify. "
        "`deciderflow add` can still train on it."
    )


def _with_labels(audit: Audit, drawn: RowFinder[int], sheet: Sheet, filled: Sequence[FilledRow]) -> Audit:
    """A sheet's label replaces an earlier one, and an empty cell leaves it."""
    labels: dict[int, dict[str, str]] = {}
    first: dict[int, str] = {}
    for row in filled:
        if (place := drawn.find(row)) is None:
            raise UserError(f"{row.place}: audit {audit.number} did not draw this row. Remove it.")
        given, known = sheet.labels(row), labels.setdefault(place, {})
        if any(known.get(id, label) != label for id, label in given.items()):
            raise UserError(f"{row.place} has the row of {first[place]} again, with another label. Keep one.")
        known |= given
        first[place] = row.place
    merged = {place: audit.labels.get(place, {}) | labels.get(place, {}) for place in sorted({*audit.labels, *labels})}
    return audit.model_copy(update={"labels": merged})
