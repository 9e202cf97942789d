"""Keep an audit in the workspace and in MLflow."""

import logging
from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.dvc import track_data
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, sweep_drafts, write_text
from deciderflow.core.formats.audit import AUDIT_FILE, ROWS_FILE, AnsweredRow, Audit
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)


def save_audit(workspace: Workspace, audit: Audit, rows: Sequence[AnsweredRow] | None = None) -> None:
    """With `rows` for a new one."""
    folder = audit.folder(workspace)
    if rows is None:
        sweep_drafts(folder)
        audit.write(folder / AUDIT_FILE)
    else:
        with building(folder) as draft:
            write_text(draft / ROWS_FILE, "".join(row.model_dump_json() + "\n" for row in rows))
            audit.write(draft / AUDIT_FILE)
    if (workspace.root / ".dvc").is_dir():
        track_data(workspace.root, [folder])


def record_check(workspace: Workspace, audit: Audit, report: Path) -> Audit:
    """In an MLflow run of the audit's own, with a step for each number of labels."""
    try:
        with tracked_run(workspace, audit.mlflow_run) as tracker:
            check, version = audit.checks[-1], audit.version
            tags = {"audit": audit.number, "audited_version": version.name, "trained_in": version.mlflow_run}
            tracker.set_tags(
                {"mlflow.runName": f"audit {audit.number} of {version.name}", "version": f"v{check.version}", **tags}
            )
            tracker.log_params({"traffic_rows": audit.traffic.rows, "learnt_rows": audit.learnt_rows})
            for look in check.looks:
                name = f"audit/{look.question}" + ("" if look.side == "any" else f"/{look.side}")
                figures = {
                    "coverage": look.coverage,
                    "labels": look.labels,
                    "error": look.errors / look.labels if look.labels else None,
                }
                tracker.log_metrics({f"{name}/{key}": each for key, each in figures.items()}, len(audit.labels))
            tracker.log_artifact(report)
    except UserError as error:  # a broken rule must be withdrawn all the same
        log.warning("%s The audit goes on without it.", error)
        return audit
    return audit.model_copy(update={"mlflow_run": tracker.run_id})
