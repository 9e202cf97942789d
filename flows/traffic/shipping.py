"""An audit's thresholds, as a new version of the same weights."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.artifacts.audit import Audit
from deciderflow.core.artifacts.evidence import REPORT_FILE
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.artifacts.versions import MANIFEST_FILE, RELEASES, Index, file_sizes, link_or_copy
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, file_hash, write_text
from deciderflow.core.prompts import CONFIG_FILE
from deciderflow.core.tracking.registry import mirror_versions
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.flows.traffic.reading import Champion
from deciderflow.flows.traffic.report import rests_on
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, ModelFolder
from deciderflow.stages.register.shipping import track_versions

log = logging.getLogger(__name__)

TEST_REPORT_FILE = "test_report.html"


def ship_thresholds(
    workspace: Workspace, champion: Champion, number: int, thresholds: Thresholds, audits: Sequence[Audit], report: Path
) -> None:
    index, source = Index.of(workspace), champion.folder.path
    with building(workspace.root / RELEASES / f"v{number}") as folder:
        shutil.copytree(source, folder, copy_function=link_or_copy, dirs_exist_ok=True)
        (folder / MANIFEST_FILE).unlink()
        if (folder / REPORT_FILE).exists() and not (folder / TEST_REPORT_FILE).exists():
            (folder / REPORT_FILE).rename(folder / TEST_REPORT_FILE)
        write_text(folder / REPORT_FILE, report.read_text(encoding="utf-8"))
        thresholds.write(folder / THRESHOLDS_FILE)
        version = champion.version.model_copy(
            update={"number": number, "thresholds_hash": file_hash(folder / THRESHOLDS_FILE)}
        )
        model, manifest = ModelFolder(folder), champion.manifest
        model.write_json(CONFIG_FILE, {**(model.config or {}), "version": version.name})
        notes = [
            f"It has the weights of {champion.version.name}. metrics.json has their results on the test set.",
            *rests_on(thresholds, audits),
        ]
        write_text(folder / CARD_FILE, render_card(model, ".", manifest.state, thresholds=thresholds, notes=notes))
        manifest.model_copy(update={"version": version, "sizes": file_sizes(folder)}).write(folder / MANIFEST_FILE)
    index = Index(name=index.name, champion=number, versions=[*index.versions, version])
    index.save(workspace)
    track_versions(workspace, index.versions)
    mirror_versions(workspace, index)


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
