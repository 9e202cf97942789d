"""Score the test set, and write the evidence: metrics, baselines, thresholds and the report."""

from deciderflow.core.files import building, write_text
from deciderflow.core.formats import evidence
from deciderflow.core.formats.inputs import EvaluateInput
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE
from deciderflow.core.formats.versions import Index
from deciderflow.core.params import Params
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.tracking.store import takes_text
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation import listings
from deciderflow.evaluation.evidence import gather_evidence
from deciderflow.evaluation.summary import summary_text
from deciderflow.evaluation.tracking import LATEST, log_evaluation


def run(workspace: Workspace) -> None:
    inputs, params = EvaluateInput.read(workspace.inputs("evaluate")), Params.read(workspace.resolved_params)
    report = gather_evidence(workspace, inputs.evaluate, inputs.encoder, params.hardware.device)
    with building(workspace.eval) as folder:
        report.metrics.write(folder / evidence.METRICS_FILE)
        report.evidence.write(folder / evidence.EVIDENCE_FILE)
        report.thresholds.write(folder / THRESHOLDS_FILE)
        listings.write_predictions(folder / evidence.PREDICTIONS_FILE, report.test)
        listings.write_disagreements(folder / listings.DISAGREEMENTS_FILE, report.worst)
        listings.write_disagreements(folder / listings.SUSPECTS_FILE, report.suspects)
        write_text(folder / evidence.REPORT_FILE, report.html())
        write_text(folder / evidence.TEXTLESS_REPORT_FILE, report.html(with_text=False))
        write_text(folder / evidence.SUMMARY_FILE, summary_text(report))
    page = report.html(with_text=takes_text(workspace, params.tracking.log_text))
    released = any(version.mlflow_run == report.training.mlflow_run for version in Index.of(workspace).versions)
    with tracked_run(workspace, report.training.mlflow_run) as tracker:
        log_evaluation(tracker, workspace, page, None, LATEST if released else "")
