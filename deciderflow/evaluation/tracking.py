"""The test results, in the MLflow run of the training."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.files import write_text
from deciderflow.core.formats.evidence import METRICS_FILE, REPORT_FILE, Result
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE
from deciderflow.core.formats.versions import Index
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.tracking.store import takes_text
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.report import Report


def log_results(workspace: Workspace, report: Report, *, log_text: bool | None) -> None:
    """A release keeps its own files, so those of a later evaluation go in a folder."""
    run = report.training.mlflow_run
    released = any(version.mlflow_run == run for version in Index.of(workspace).versions)
    with tracked_run(workspace, run) as tracker, TemporaryDirectory() as scratch:
        tracker.log_metrics(dict(_metrics(report)))
        folder = Path(scratch, "latest")
        write_text(folder / REPORT_FILE, report.html(with_text=takes_text(workspace, log_text)))
        for name in (METRICS_FILE, THRESHOLDS_FILE):
            shutil.copyfile(workspace.eval / name, folder / name)
        for path in [folder] if released else folder.iterdir():
            tracker.log_artifact(path)


def _metrics(report: Report) -> Iterator[tuple[str, float | None]]:
    evidence = report.evidence
    yield from _result_metrics("test", evidence.pooled or next(iter(evidence.questions.values())))
    if evidence.retention:
        yield "retention/accuracy", evidence.retention.tuned
        yield "retention/untuned_accuracy", evidence.retention.base
    for name, result in evidence.questions.items():
        thresholds = report.thresholds.questions[name]
        yield from _result_metrics(f"test/{name}", result)
        yield f"test/{name}/coverage", thresholds.coverage
        yield f"test/{name}/target_error", thresholds.target_error
        # Options that differ by record are records' text, and may be countless.
        for option in result.classes if thresholds.asked else []:
            yield f"test/{name}/recall/{option.name}", option.recall


def _result_metrics(prefix: str, result: Result) -> Iterator[tuple[str, float]]:
    for metric, estimate in result.calibrated.items():
        yield f"{prefix}/{metric}", estimate.value
    for name, baseline in result.baselines.items():
        yield f"{prefix}/{name}_accuracy", baseline.accuracy.value
