"""An evaluation's record, in the MLflow run that trained the model. Several evaluations may share that run."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.formats.evidence import EVIDENCE_FILE, METRICS_FILE, REPORT_FILE, Evidence, Result
from deciderflow.core.formats.inputs import EvaluateInput
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import Release
from deciderflow.core.tracking.runs import Tracker
from deciderflow.core.workspace import Workspace

LATEST = "latest"


def report_artifact(workspace: Workspace, release: Release | None) -> str:
    """A path that no other evaluation or verdict writes to, so that a link to it stays true."""
    verdict = release and release.model_dump_json(include={"reasons", "version"})
    return f"reports/{text_hash(f'{file_hash(workspace.eval / REPORT_FILE)} {verdict}')[:12]}.html"


def log_evaluation(tracker: Tracker, workspace: Workspace, page: str, release: Release | None, place: str) -> None:
    """That in out/eval. With a `place`, all goes under that name, and the run's own results stay as they are."""
    params = {"evaluate": EvaluateInput.read(workspace.inputs("evaluate")).evaluate.model_dump()}
    if place:
        tracker.set_tags({place: params})
    else:
        tracker.log_params(params)
    tracker.log_metrics({f"{place}/{name}".lstrip("/"): value for name, value in _metrics(workspace.eval)})
    with TemporaryDirectory() as scratch:
        for path in (Path(scratch, place, REPORT_FILE), Path(scratch, report_artifact(workspace, release))):
            write_text(path, page)
        for name in (METRICS_FILE, THRESHOLDS_FILE):
            shutil.copyfile(workspace.eval / name, Path(scratch, place, name))
        for path in sorted(Path(scratch).iterdir()):
            tracker.log_artifact(path)


def _metrics(folder: Path) -> Iterator[tuple[str, float | None]]:
    evidence, questions = Evidence.read(folder / EVIDENCE_FILE), Thresholds.read(folder / THRESHOLDS_FILE).questions
    if overall := evidence.pooled or next(iter(evidence.questions.values()), None):
        yield from _result_metrics("test", overall)
    if evidence.retention:
        yield "retention/accuracy", evidence.retention.tuned
        yield "retention/untuned_accuracy", evidence.retention.base
    for name, result in evidence.questions.items():
        yield from _result_metrics(f"test/{name}", result)
        yield f"test/{name}/coverage", questions[name].coverage
        yield f"test/{name}/target_error", questions[name].target_error
        # Options that differ by record are records' text, and may be countless.
        for option in result.classes if questions[name].asked else []:
            yield f"test/{name}/recall/{option.name}", option.recall


def _result_metrics(prefix: str, result: Result) -> Iterator[tuple[str, float]]:
    for metric, estimate in result.calibrated.items():
        yield f"{prefix}/{metric}", estimate.value
    for name, baseline in result.baselines.items():
        yield f"{prefix}/{name}_accuracy", baseline.accuracy.value
