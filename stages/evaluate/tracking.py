"""The test results, in the MLflow run of the training."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.artifacts.evidence import METRICS_FILE, REPORT_FILE, Result
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE
from deciderflow.core.files import write_text
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.stages.evaluate.report import Report


def log_results(workspace: Workspace, report: Report, *, log_text: bool) -> None:
    with tracked_run(workspace, report.training.mlflow_run) as tracker, TemporaryDirectory() as scratch:
        tracker.log_metrics(dict(_metrics(report)))
        write_text(Path(scratch) / REPORT_FILE, report.html(with_text=log_text))
        for path in (Path(scratch) / REPORT_FILE, workspace.eval / METRICS_FILE, workspace.eval / THRESHOLDS_FILE):
            tracker.log_artifact(path)


def _metrics(report: Report) -> Iterator[tuple[str, float | None]]:
    evidence = report.evidence
    yield from _result_metrics("test", evidence.pooled or next(iter(evidence.questions.values())))
    for name, result in evidence.questions.items():
        thresholds = report.thresholds.questions[name]
        yield from _result_metrics(f"test/{name}", result)
        yield f"test/{name}/coverage", thresholds.coverage
        yield f"test/{name}/target_error", thresholds.target_error
        # Options that differ by record are records' text, and may be countless.
        for each in result.classes if thresholds.asked else []:
            yield f"test/{name}/recall/{each.name}", each.recall


def _result_metrics(prefix: str, result: Result) -> Iterator[tuple[str, float]]:
    for metric, estimate in result.calibrated.items():
        yield f"{prefix}/{metric}", estimate.value
    for name, baseline in result.baselines.items():
        yield f"{prefix}/{name}_accuracy", baseline.accuracy.value
